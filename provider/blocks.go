package provider

import (
	"context"
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/roundtrip"
)

// readAs calls a method, and decodes its result in the same pass as the envelope. A null result is ethereum.NotFound.
func readAs[T any](ctx context.Context, c *Client, format decode.Format[T], method string, args ...any) (value T, err error) {
	r, err := call.Encode(c.pipeline.dialect, method, args...)
	if err != nil {
		return value, err
	}
	return format.Decode(c.pipeline.reads.Handle(ctx, call.One(format.Request(r)))[0])
}

// blockFormat falls back on ethclient, which also fetches a block's uncles.
func blockFormat(ctx context.Context, c *Client) decode.Format[*types.Block] {
	format := decode.BlockFormat
	format.Fallback = func(result []byte) (*types.Block, error) {
		block, err := roundtrip.Unwrap(c.ethClient.BlockByNumber(roundtrip.WithReplay(ctx, result), nil))
		return block, suggest("AnyBlockByNumber or AnyBlockByHash", err)
	}
	return format
}

func transactionFormat(ctx context.Context, c *Client) decode.Format[decode.Placed] {
	format := decode.TransactionFormat
	format.Fallback = func(result []byte) (placed decode.Placed, err error) {
		placed.Tx, placed.Pending, err = c.ethClient.TransactionByHash(roundtrip.WithReplay(ctx, result), common.Hash{})
		return placed, suggest("AnyTransactionByHash", err)
	}
	return format
}

// suggest names the method that can read a type of transaction which go-ethereum cannot.
func suggest(method string, err error) error {
	if errors.Is(err, types.ErrTxTypeNotSupported) {
		return fmt.Errorf("%w: go-ethereum does not know this chain's own types; read it with %s", err, method)
	}
	return err
}

// BlockByHash returns a block with its transactions.
func (c *Client) BlockByHash(ctx context.Context, hash common.Hash) (*types.Block, error) {
	return readAs(ctx, c, blockFormat(ctx, c), "eth_getBlockByHash", hash, true)
}

// BlockByNumber returns a block with its transactions; nil means the newest.
// On a chain with transaction types of its own, use [Client.AnyBlockByNumber].
func (c *Client) BlockByNumber(ctx context.Context, number *big.Int) (*types.Block, error) {
	return readAs(ctx, c, blockFormat(ctx, c), "eth_getBlockByNumber", call.BlockArg(number), true)
}

// HeaderByHash returns a block's header.
func (c *Client) HeaderByHash(ctx context.Context, hash common.Hash) (*types.Header, error) {
	return readAs(ctx, c, decode.HeaderFormat, "eth_getBlockByHash", hash, false)
}

// HeaderByNumber returns a block's header; nil means the newest.
func (c *Client) HeaderByNumber(ctx context.Context, number *big.Int) (*types.Header, error) {
	return readAs(ctx, c, decode.HeaderFormat, "eth_getBlockByNumber", call.BlockArg(number), false)
}

// BlockReceipts returns the receipts of a block.
func (c *Client) BlockReceipts(ctx context.Context, block rpc.BlockNumberOrHash) ([]*types.Receipt, error) {
	return readAs(ctx, c, decode.ReceiptsFormat, "eth_getBlockReceipts", block)
}

// TransactionReceipt returns the receipt of a mined transaction. It gives
// ethereum.NotFound only after the other endpoints that are at hand have none either.
func (c *Client) TransactionReceipt(ctx context.Context, hash common.Hash) (*types.Receipt, error) {
	return readAs(ctx, c, decode.ReceiptFormat, "eth_getTransactionReceipt", hash)
}

// TransactionByHash returns a transaction, and whether it has yet to be mined.
func (c *Client) TransactionByHash(ctx context.Context, hash common.Hash) (tx *types.Transaction, isPending bool, err error) {
	placed, err := readAs(ctx, c, transactionFormat(ctx, c), "eth_getTransactionByHash", hash)
	return placed.Tx, placed.Pending, err
}

// TransactionInBlock returns the transaction at an index of a block.
func (c *Client) TransactionInBlock(ctx context.Context, block common.Hash, index uint) (*types.Transaction, error) {
	placed, err := readAs(ctx, c, transactionFormat(ctx, c), "eth_getTransactionByBlockHashAndIndex", block, hexutil.Uint(index))
	return placed.Tx, err
}

// TransactionSender returns who sent a mined transaction. It makes no call for one that this client read.
func (c *Client) TransactionSender(ctx context.Context, tx *types.Transaction, block common.Hash, index uint) (common.Address, error) {
	if from, ok := decode.Sender(tx, block); ok {
		return from, nil
	}
	return roundtrip.Unwrap(c.ethClient.TransactionSender(ctx, tx, block, index))
}

// TransactionCount returns how many transactions a block has.
func (c *Client) TransactionCount(ctx context.Context, block common.Hash) (uint, error) {
	return roundtrip.Unwrap(c.ethClient.TransactionCount(ctx, block))
}

// PendingTransactionCount returns how many transactions one node's pending block has.
func (c *Client) PendingTransactionCount(ctx context.Context) (uint, error) {
	return roundtrip.Unwrap(c.ethClient.PendingTransactionCount(ctx))
}

// FeeHistory returns the fees of the blocks up to last.
func (c *Client) FeeHistory(ctx context.Context, blocks uint64, last *big.Int, percentiles []float64) (*ethereum.FeeHistory, error) {
	return roundtrip.Unwrap(c.ethClient.FeeHistory(ctx, blocks, last, percentiles))
}

// NetworkID returns the id of the peer-to-peer network.
func (c *Client) NetworkID(ctx context.Context) (*big.Int, error) {
	return roundtrip.Unwrap(c.ethClient.NetworkID(ctx))
}

// SyncProgress returns how far one node has synced, or nil if it is not syncing.
func (c *Client) SyncProgress(ctx context.Context) (*ethereum.SyncProgress, error) {
	return roundtrip.Unwrap(c.ethClient.SyncProgress(ctx))
}

// SimulateV1 runs blocks of messages on top of a block.
func (c *Client) SimulateV1(ctx context.Context, opts ethclient.SimulateOptions, block *rpc.BlockNumberOrHash) ([]ethclient.SimulateBlockResult, error) {
	return roundtrip.Unwrap(c.ethClient.SimulateV1(ctx, opts, block))
}
