package chain

import (
	"context"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	jsonv2 "github.com/go-json-experiment/json"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

// Blocks reads Ethereum blocks with the hashes of their transactions. A block that no endpoint has is ethereum.NotFound.
type Blocks struct {
	Reads call.Handler
}

// At returns the block of a tag, or of a number in hexadecimal.
func (b Blocks) At(ctx context.Context, tagOrNumber string) (*follow.Block, error) {
	return b.fetch(ctx, "eth_getBlockByNumber", tagOrNumber)
}

// Latest returns the newest block.
func (b Blocks) Latest(ctx context.Context) (*follow.Block, error) { return b.At(ctx, "latest") }

// ByHash returns the block of a hash, on whichever branch.
func (b Blocks) ByHash(ctx context.Context, hash common.Hash) (*follow.Block, error) {
	block, err := b.fetch(ctx, "eth_getBlockByHash", hash.Hex())
	if err == nil && block.Hash != hash {
		return nil, fmt.Errorf("block %s came in place of %s", block.Hash, hash)
	}
	return block, err
}

// ByNumber returns the blocks of a short range. It does not use a batch, which
// a node may refuse in words that no rule knows.
func (b Blocks) ByNumber(ctx context.Context, from, to uint64) ([]*follow.Block, error) {
	var numbers []uint64
	for offset := range to - from + 1 {
		numbers = append(numbers, from+offset)
	}
	return background.Map(ctx, numbers, func(ctx context.Context, number uint64) (*follow.Block, error) {
		block, err := b.At(ctx, hexutil.EncodeUint64(number))
		if err == nil && block.Number != number {
			return nil, fmt.Errorf("block %d came in place of %d", block.Number, number)
		}
		return block, err
	})
}

func (b Blocks) fetch(ctx context.Context, method, which string) (*follow.Block, error) {
	r, err := call.Encode(dialect.Ethereum, method, which, false)
	if err != nil {
		return nil, err
	}
	reply := b.Reads.Handle(ctx, call.One(r))[0]
	if reply.Err != nil {
		return nil, reply.Err
	}
	return parseBlock(reply.Result)
}

func parseBlock(result []byte) (*follow.Block, error) {
	if jsonrpc.IsNull(result) {
		return nil, ethereum.NotFound
	}
	var b struct {
		Number       hexutil.Uint64 `json:"number"`
		Hash         common.Hash    `json:"hash"`
		Parent       common.Hash    `json:"parentHash"`
		Transactions []common.Hash  `json:"transactions"`
	}
	if err := jsonv2.Unmarshal(result, &b, decode.NullAsZero); err != nil || b.Hash == (common.Hash{}) {
		return nil, errors.New("a block has no valid number, hash or list of transactions")
	}
	return &follow.Block{Number: uint64(b.Number), Hash: b.Hash, Parent: b.Parent, Transactions: b.Transactions, JSON: result}, nil
}
