package provider

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/multicall"
)

// Snapshot reads the state of one block, which it names by its hash, so its answers agree with each other whatever the chain does.
//
// It is a bind.ContractCaller and an ethereum.ChainStateReader. Contract reads and balances that are made at
// the same moment share few calls, and each still gets its own result or revert. It is safe for concurrent use, and needs no closing.
type Snapshot struct {
	block   dialect.Target
	chainID uint64
	reads   call.Handler
}

// Snapshot returns a Snapshot of a block, which is a number or a tag as in ethclient; nil means the newest.
// Nodes that are not archives keep a block's state for about 128 blocks, and some drop it at a reorg.
func (c *Client) Snapshot(ctx context.Context, number *big.Int) (*Snapshot, error) {
	if number != nil && number.Cmp(pending) == 0 {
		return nil, errors.New("the pending block has no hash, so it can have no Snapshot")
	}
	p := c.pipeline
	block, err := chain.Blocks{Reads: p.reads}.At(ctx, call.BlockArg(number))
	if err != nil {
		return nil, err
	}
	target := dialect.AtBlock(block.Number) // so that reads go to an endpoint which has that height
	target.Hash = block.Hash
	return &Snapshot{block: target, chainID: p.identity.ID(), reads: p.outerChain(multicall.New(p.fetch, c.multicall, target))}, nil
}

// Number returns the number of the block.
func (s *Snapshot) Number() uint64 { return s.block.Number }

// Hash returns the hash of the block.
func (s *Snapshot) Hash() common.Hash { return s.block.Hash }

// ChainID returns the id of the block's chain.
func (s *Snapshot) ChainID() uint64 { return s.chainID }

// read calls a method whose last parameter is the block. Number is what the caller gave for that.
func (s *Snapshot) read(ctx context.Context, number *big.Int, packable *call.Packable, result any, method string, args ...any) error {
	if number != nil && (!number.IsUint64() || number.Uint64() != s.block.Number) {
		return fmt.Errorf("a Snapshot of block %d cannot read block %s: pass nil", s.block.Number, call.BlockArg(number))
	}
	r, err := call.Encode(dialect.Ethereum, method, append(args, hashArg(s.block.Hash))...)
	if err != nil {
		return err
	}
	r.Target, r.Packable = s.block, packable
	return storeResult(r, s.reads.Handle(ctx, call.One(r))[0], result)
}

// CallContract runs a message. Number must be nil, or that of the Snapshot, here and in the other methods.
// A message that has anything but To and Data, such as a sender, a value or gas, is not packed with others.
func (s *Snapshot) CallContract(ctx context.Context, msg ethereum.CallMsg, number *big.Int) ([]byte, error) {
	var (
		packable *call.Packable
		result   hexutil.Bytes
	)
	if msg.To != nil && reflect.DeepEqual(msg, ethereum.CallMsg{To: msg.To, Data: msg.Data}) {
		packable = &call.Packable{Address: *msg.To, Input: slices.Clone(msg.Data)} // a pack can outlive its caller
	}
	err := s.read(ctx, number, packable, &result, "eth_call", dialect.MessageOf(msg))
	return result, err
}

// BalanceAt returns an account's wei.
func (s *Snapshot) BalanceAt(ctx context.Context, account common.Address, number *big.Int) (*big.Int, error) {
	result := new(hexutil.Big)
	if err := s.read(ctx, number, &call.Packable{Address: account, Balance: true}, result, "eth_getBalance", account); err != nil {
		return nil, err
	}
	return result.ToInt(), nil
}

// CodeAt returns an account's code.
func (s *Snapshot) CodeAt(ctx context.Context, account common.Address, number *big.Int) ([]byte, error) {
	var result hexutil.Bytes
	err := s.read(ctx, number, nil, &result, "eth_getCode", account)
	return result, err
}

// StorageAt returns a slot of an account's storage.
func (s *Snapshot) StorageAt(ctx context.Context, account common.Address, key common.Hash, number *big.Int) ([]byte, error) {
	var result hexutil.Bytes
	err := s.read(ctx, number, nil, &result, "eth_getStorageAt", account, key)
	return result, err
}

// NonceAt returns an account's next nonce.
func (s *Snapshot) NonceAt(ctx context.Context, account common.Address, number *big.Int) (uint64, error) {
	var result hexutil.Uint64
	err := s.read(ctx, number, nil, &result, "eth_getTransactionCount", account)
	return uint64(result), err
}
