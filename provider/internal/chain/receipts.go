package chain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Receipts is the receipts of one block.
type Receipts struct {
	List []*types.Receipt
	JSON []byte
	// Proven says that they match the root in the block's header, and so are all there and unchanged.
	Proven bool
}

// Select returns the logs that the filter selects, in order. They share their topics and data with the receipts.
func (r Receipts) Select(filter verify.Filter) []types.Log {
	var selected []types.Log
	for _, receipt := range r.List {
		for _, log := range receipt.Logs {
			if filter.Selects(log) {
				selected = append(selected, *log)
			}
		}
	}
	return selected
}

// Logs returns the logs that the filter selects, in order, as a JSON value each.
func (r Receipts) Logs(filter verify.Filter) [][]byte {
	var selected [][]byte
	receipts, _ := jsonrpc.Elements(r.JSON)
	for i, receipt := range r.List {
		var logs [][]byte
		for j, log := range receipt.Logs {
			if !filter.Selects(log) {
				continue
			}
			if logs == nil {
				logs, _ = jsonrpc.Elements(jsonrpc.Field(receipts[i], "logs"))
			}
			if j < len(logs) { // it is not if the member's name is spelt in another way
				selected = append(selected, logs[j])
			}
		}
	}
	return selected
}

// Receipts reads a block's receipts in one call. If no endpoint gives that, and
// the block has at most maxSingly transactions, it reads them one at a time.
func (b Blocks) Receipts(ctx context.Context, block *follow.Block, maxSingly int) (Receipts, error) {
	if block.Empty() {
		return Receipts{JSON: []byte("[]"), Proven: true}, nil
	}
	r, _ := call.Encode(dialect.Ethereum, "eth_getBlockReceipts", block.Hash) // a hash always encodes
	r.Block, r.Optional = block, true
	reply := b.Reads.Handle(ctx, call.One(decode.ReceiptsFormat.Request(aboutBlock(r, block))))[0]
	list, err := decode.ReceiptsFormat.Decode(reply)
	if err == nil {
		return Receipts{List: list, JSON: reply.Result, Proven: reply.Proven}, nil
	}
	if maxSingly == 0 || ctx.Err() != nil || call.ClassOf(err) == rotation.RateLimit || call.ClassOf(err) == rotation.Connection {
		return Receipts{}, err
	}
	if block.Transactions == nil {
		listed, failure := b.ByHash(ctx, block.Hash)
		if failure != nil {
			return Receipts{}, failure
		}
		block = listed
	}
	if len(block.Transactions) > maxSingly {
		return Receipts{}, err
	}
	return b.ReceiptsOf(ctx, block, block.Transactions)
}

// ReceiptsOf reads the receipts of some of a block's transactions, one at a time.
func (b Blocks) ReceiptsOf(ctx context.Context, block *follow.Block, txs []common.Hash) (Receipts, error) {
	results, err := background.Map(ctx, txs, func(ctx context.Context, tx common.Hash) ([]byte, error) {
		reply := b.Receipt(ctx, tx)
		if hash, _ := dialect.Hash(jsonrpc.Field(reply.Result, "blockHash")); reply.Err == nil && hash != block.Hash {
			return nil, fmt.Errorf("the receipt of %s in block %d: %w", tx, block.Number, ethereum.NotFound)
		}
		return reply.Result, reply.Err
	})
	if err != nil {
		return Receipts{}, err
	}
	// Nothing proves the order of a block's list of hashes.
	slices.SortStableFunc(results, func(a, b []byte) int { return cmp.Compare(indexOf(a), indexOf(b)) })
	receipts := Receipts{JSON: jsonrpc.List(results)}
	receipts.List, err = decode.ReceiptsFormat.Decode(call.Success(receipts.JSON))
	receipts.Proven = err == nil && verify.MatchesRoot(block, receipts.List, receipts.JSON)
	return receipts, err
}

func indexOf(receipt []byte) uint64 {
	index, _ := dialect.Quantity(jsonrpc.Field(receipt, "transactionIndex"))
	return index
}

// Receipt reads the receipt of one transaction.
func (b Blocks) Receipt(ctx context.Context, tx common.Hash) call.Reply {
	r, _ := call.Encode(dialect.Ethereum, "eth_getTransactionReceipt", tx) // a hash always encodes
	return b.Reads.Handle(ctx, call.One(r))[0]
}
