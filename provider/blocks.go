package provider

import (
	"context"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

// BlockByHash returns a block with its transactions.
func (c *Client) BlockByHash(ctx context.Context, hash common.Hash) (*types.Block, error) {
	return blockShape.get(ctx, c, "eth_getBlockByHash", hash, true)
}

// BlockByNumber returns a block with its transactions; nil means the newest.
// On a chain with transaction types of its own, use [Client.AnyBlockByNumber].
func (c *Client) BlockByNumber(ctx context.Context, number *big.Int) (*types.Block, error) {
	return blockShape.get(ctx, c, "eth_getBlockByNumber", blockArg(number), true)
}

// HeaderByHash returns a block's header.
func (c *Client) HeaderByHash(ctx context.Context, hash common.Hash) (*types.Header, error) {
	return headerShape.get(ctx, c, "eth_getBlockByHash", hash, false)
}

// HeaderByNumber returns a block's header; nil means the newest.
func (c *Client) HeaderByNumber(ctx context.Context, number *big.Int) (*types.Header, error) {
	return headerShape.get(ctx, c, "eth_getBlockByNumber", blockArg(number), false)
}

// BlockReceipts returns the receipts of a block.
func (c *Client) BlockReceipts(ctx context.Context, block rpc.BlockNumberOrHash) ([]*types.Receipt, error) {
	return receiptsShape.get(ctx, c, "eth_getBlockReceipts", block)
}

// TransactionReceipt returns the receipt of a mined transaction. It gives
// ethereum.NotFound only after a second endpoint, if one is at hand, has none either.
func (c *Client) TransactionReceipt(ctx context.Context, hash common.Hash) (*types.Receipt, error) {
	return receiptShape.get(ctx, c, "eth_getTransactionReceipt", hash)
}

// TransactionByHash returns a transaction, and whether it has yet to be mined.
func (c *Client) TransactionByHash(ctx context.Context, hash common.Hash) (tx *types.Transaction, isPending bool, err error) {
	placed, err := transactionShape.get(ctx, c, "eth_getTransactionByHash", hash)
	return placed.Tx, placed.Pending, err
}

// TransactionInBlock returns the transaction at an index of a block.
func (c *Client) TransactionInBlock(ctx context.Context, block common.Hash, index uint) (*types.Transaction, error) {
	placed, err := transactionShape.get(ctx, c, "eth_getTransactionByBlockHashAndIndex", block, hexutil.Uint(index))
	return placed.Tx, err
}

// TransactionSender returns who sent a mined transaction. It makes no call for one that this client read.
func (c *Client) TransactionSender(ctx context.Context, tx *types.Transaction, block common.Hash, index uint) (common.Address, error) {
	if from, ok := decode.Sender(tx, block); ok {
		return from, nil
	}
	return bare(c.ethClient.TransactionSender(ctx, tx, block, index))
}

// TransactionCount returns how many transactions a block has.
func (c *Client) TransactionCount(ctx context.Context, block common.Hash) (uint, error) {
	return bare(c.ethClient.TransactionCount(ctx, block))
}

// PendingTransactionCount returns how many transactions one node's pending block has.
func (c *Client) PendingTransactionCount(ctx context.Context) (uint, error) {
	return bare(c.ethClient.PendingTransactionCount(ctx))
}

// FeeHistory returns the fees of the blocks up to last.
func (c *Client) FeeHistory(ctx context.Context, blocks uint64, last *big.Int, percentiles []float64) (*ethereum.FeeHistory, error) {
	return bare(c.ethClient.FeeHistory(ctx, blocks, last, percentiles))
}

// NetworkID returns the id of the peer-to-peer network.
func (c *Client) NetworkID(ctx context.Context) (*big.Int, error) {
	return bare(c.ethClient.NetworkID(ctx))
}

// SyncProgress returns how far one node has synced, or nil if it is not syncing.
func (c *Client) SyncProgress(ctx context.Context) (*ethereum.SyncProgress, error) {
	return bare(c.ethClient.SyncProgress(ctx))
}

// SimulateV1 runs blocks of messages on top of a block.
func (c *Client) SimulateV1(ctx context.Context, opts ethclient.SimulateOptions, block *rpc.BlockNumberOrHash) ([]ethclient.SimulateBlockResult, error) {
	return bare(c.ethClient.SimulateV1(ctx, opts, block))
}
