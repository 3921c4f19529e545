package provider

import (
	"context"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// The methods here and in blocks.go are ethclient's. They send the same
// requests and give the same results, without the round trip through its codec.

var pending = big.NewInt(int64(rpc.PendingBlockNumber))

func hashArg(block common.Hash) rpc.BlockNumberOrHash {
	return rpc.BlockNumberOrHashWithHash(block, false)
}

func readAmount(ctx context.Context, c *Client, method string, args ...any) (*big.Int, error) {
	result := new(hexutil.Big)
	return result.ToInt(), c.CallContext(ctx, result, method, args...)
}

func readPrice(ctx context.Context, c *Client, method string) (*big.Int, error) {
	price, err := readAmount(ctx, c, method)
	if err != nil {
		return nil, err
	}
	return price, nil
}

func readNumber(ctx context.Context, c *Client, method string, args ...any) (uint64, error) {
	var result hexutil.Uint64
	err := c.CallContext(ctx, &result, method, args...)
	return uint64(result), err
}

func readBytes(ctx context.Context, c *Client, method string, args ...any) ([]byte, error) {
	var result hexutil.Bytes
	err := c.CallContext(ctx, &result, method, args...)
	return result, err
}

// ChainID returns the chain that the client serves. Once that is known, it sends nothing.
func (c *Client) ChainID(ctx context.Context) (*big.Int, error) {
	if id := c.pipeline.identity.ID(); id != 0 && !c.pipeline.group.Stopped() && ctx.Err() == nil {
		return new(big.Int).SetUint64(id), nil
	}
	return readPrice(ctx, c, "eth_chainId")
}

// BlockNumber returns the number of the newest block.
func (c *Client) BlockNumber(ctx context.Context) (uint64, error) {
	return readNumber(ctx, c, "eth_blockNumber")
}

// PeerCount returns the number of one node's peers.
func (c *Client) PeerCount(ctx context.Context) (uint64, error) {
	return readNumber(ctx, c, "net_peerCount")
}

// BalanceAt returns an account's wei at a block; nil means the newest.
func (c *Client) BalanceAt(ctx context.Context, account common.Address, number *big.Int) (*big.Int, error) {
	return readAmount(ctx, c, "eth_getBalance", account, call.BlockArg(number))
}

// BalanceAtHash is BalanceAt for a block hash.
func (c *Client) BalanceAtHash(ctx context.Context, account common.Address, block common.Hash) (*big.Int, error) {
	return readAmount(ctx, c, "eth_getBalance", account, hashArg(block))
}

// PendingBalanceAt is BalanceAt in the pending state.
func (c *Client) PendingBalanceAt(ctx context.Context, account common.Address) (*big.Int, error) {
	return c.BalanceAt(ctx, account, pending)
}

// StorageAt returns a slot of an account's storage at a block; nil means the newest.
func (c *Client) StorageAt(ctx context.Context, account common.Address, key common.Hash, number *big.Int) ([]byte, error) {
	return readBytes(ctx, c, "eth_getStorageAt", account, key, call.BlockArg(number))
}

// StorageAtHash is StorageAt for a block hash.
func (c *Client) StorageAtHash(ctx context.Context, account common.Address, key common.Hash, block common.Hash) ([]byte, error) {
	return readBytes(ctx, c, "eth_getStorageAt", account, key, hashArg(block))
}

// PendingStorageAt is StorageAt in the pending state.
func (c *Client) PendingStorageAt(ctx context.Context, account common.Address, key common.Hash) ([]byte, error) {
	return c.StorageAt(ctx, account, key, pending)
}

// CodeAt returns an account's code at a block; nil means the newest.
func (c *Client) CodeAt(ctx context.Context, account common.Address, number *big.Int) ([]byte, error) {
	return readBytes(ctx, c, "eth_getCode", account, call.BlockArg(number))
}

// CodeAtHash is CodeAt for a block hash.
func (c *Client) CodeAtHash(ctx context.Context, account common.Address, block common.Hash) ([]byte, error) {
	return readBytes(ctx, c, "eth_getCode", account, hashArg(block))
}

// PendingCodeAt is CodeAt in the pending state.
func (c *Client) PendingCodeAt(ctx context.Context, account common.Address) ([]byte, error) {
	return c.CodeAt(ctx, account, pending)
}

// NonceAt returns an account's next nonce at a block; nil means the newest.
func (c *Client) NonceAt(ctx context.Context, account common.Address, number *big.Int) (uint64, error) {
	return readNumber(ctx, c, "eth_getTransactionCount", account, call.BlockArg(number))
}

// NonceAtHash is NonceAt for a block hash.
func (c *Client) NonceAtHash(ctx context.Context, account common.Address, block common.Hash) (uint64, error) {
	return readNumber(ctx, c, "eth_getTransactionCount", account, hashArg(block))
}

// PendingNonceAt is NonceAt in the pending state.
func (c *Client) PendingNonceAt(ctx context.Context, account common.Address) (uint64, error) {
	return c.NonceAt(ctx, account, pending)
}

// CallContract runs a message at a block, without a transaction; nil means the newest.
func (c *Client) CallContract(ctx context.Context, msg ethereum.CallMsg, number *big.Int) ([]byte, error) {
	return readBytes(ctx, c, "eth_call", dialect.MessageOf(msg), call.BlockArg(number))
}

// CallContractAtHash is CallContract for a block hash.
func (c *Client) CallContractAtHash(ctx context.Context, msg ethereum.CallMsg, block common.Hash) ([]byte, error) {
	return readBytes(ctx, c, "eth_call", dialect.MessageOf(msg), hashArg(block))
}

// PendingCallContract is CallContract in the pending state.
func (c *Client) PendingCallContract(ctx context.Context, msg ethereum.CallMsg) ([]byte, error) {
	return c.CallContract(ctx, msg, pending)
}

// EstimateGas returns the gas that a message needs.
func (c *Client) EstimateGas(ctx context.Context, msg ethereum.CallMsg) (uint64, error) {
	return readNumber(ctx, c, "eth_estimateGas", dialect.MessageOf(msg))
}

// EstimateGasAtBlock is EstimateGas at a block.
func (c *Client) EstimateGasAtBlock(ctx context.Context, msg ethereum.CallMsg, number *big.Int) (uint64, error) {
	return readNumber(ctx, c, "eth_estimateGas", dialect.MessageOf(msg), call.BlockArg(number))
}

// EstimateGasAtBlockHash is EstimateGas for a block hash.
func (c *Client) EstimateGasAtBlockHash(ctx context.Context, msg ethereum.CallMsg, block common.Hash) (uint64, error) {
	return readNumber(ctx, c, "eth_estimateGas", dialect.MessageOf(msg), hashArg(block))
}

// SuggestGasPrice returns a node's price for a legacy transaction.
func (c *Client) SuggestGasPrice(ctx context.Context) (*big.Int, error) {
	return readPrice(ctx, c, "eth_gasPrice")
}

// SuggestGasTipCap returns a node's suggested tip.
func (c *Client) SuggestGasTipCap(ctx context.Context) (*big.Int, error) {
	return readPrice(ctx, c, "eth_maxPriorityFeePerGas")
}

// BlobBaseFee returns the price of blob gas.
func (c *Client) BlobBaseFee(ctx context.Context) (*big.Int, error) {
	return readPrice(ctx, c, "eth_blobBaseFee")
}
