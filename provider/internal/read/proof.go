package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ErrUnprovable is provider.ErrUnprovable.
var ErrUnprovable = errors.New("the receipts root cannot be recomputed")

var errLongRange = errors.New("the range is too long")

// A range is proved in pieces of provedPiece blocks. One that cannot be split may have maxProved.
const provedPiece, maxProved = 64, 1024

// Proof is the stage that applies WithProofs. It answers reads of logs and receipts from
// the receipts of whole blocks, which it has checked against the roots in their headers.
type Proof struct {
	Next call.Handler
}

// Handle implements call.Handler.
func (s *Proof) Handle(ctx context.Context, b call.Batch) []call.Reply {
	replies := make([]call.Reply, len(b.Requests))
	var proved, plain []int
	for i, r := range b.Requests {
		if needsRoot(r) {
			proved = append(proved, i)
		} else {
			plain = append(plain, i)
		}
	}
	if len(plain) > 0 {
		for i, reply := range s.Next.Handle(ctx, b.Pick(plain)) {
			replies[plain[i]] = reply
		}
	}
	// Under a quorum, each endpoint must prove its own answer.
	blocks := chain.Blocks{Reads: call.HandlerFunc(func(ctx context.Context, own call.Batch) []call.Reply {
		own.Endpoint = b.Endpoint
		return s.Next.Handle(ctx, own)
	})}
	_, _ = background.Map(ctx, proved, func(ctx context.Context, i int) (struct{}, error) {
		replies[i] = prove(ctx, blocks, b.Requests[i], b.Splittable && !b.Array)
		return struct{}{}, nil // failures are in the replies
	})
	return replies
}

// needsRoot leaves out the reads that streams make, whose results they hold against the root themselves.
func needsRoot(r *call.Request) bool {
	shape := r.Method.Shape
	proves := shape == dialect.ShapeLogs || shape == dialect.ShapeReceipt || shape == dialect.ShapeReceipts
	return proves && r.Block == nil && r.Confirm != call.ConfirmNever
}

func prove(ctx context.Context, blocks chain.Blocks, r *call.Request, splittable bool) call.Reply {
	var (
		result []byte
		err    error
	)
	switch {
	case r.ReadsPool():
		err = fmt.Errorf("%w for the pending block", ErrUnprovable)
	case r.Method.Shape == dialect.ShapeLogs:
		result, err = proveLogs(ctx, blocks, r, splittable)
	case r.Method.Shape == dialect.ShapeReceipt:
		result, err = proveReceipt(ctx, blocks, r)
	default:
		result, err = proveReceipts(ctx, blocks, r.Target)
	}
	switch {
	case err == nil:
		return call.Success(result)
	case errors.Is(err, ethereum.NotFound) && r.Method.Null == dialect.NullIsMissing:
		return call.Reply{Class: rotation.Missing, Result: []byte("null")}
	}
	reply := call.Failure(err)
	reply.Oversize = splittable && errors.Is(err, errLongRange)
	return reply
}

func proveLogs(ctx context.Context, blocks chain.Blocks, r *call.Request, splittable bool) ([]byte, error) {
	filter, ok := verify.ParseFilter(r.Params)
	if !ok {
		return nil, errors.New("the filter has an invalid address or topic")
	}
	target := r.Target
	if from, _ := r.Method.Ends(r.Params); !from.Numbered && target.Hash == (common.Hash{}) {
		first, err := blockOf(ctx, blocks, from)
		if err != nil {
			return nil, err
		}
		target.First, target.Numbered = first.Number, true
	}
	most := uint64(maxProved)
	if splittable {
		most = provedPiece
	}
	list, err := blocksOf(ctx, blocks, target, most)
	if err != nil {
		return nil, err
	}
	return logsFromReceipts(ctx, blocks, list, filter, true)
}

func proveReceipts(ctx context.Context, blocks chain.Blocks, target dialect.Target) ([]byte, error) {
	block, err := blockOf(ctx, blocks, target)
	if err != nil {
		return nil, err
	}
	receipts, err := receiptsOf(ctx, blocks, block, true)
	return receipts.JSON, err
}

// proveReceipt takes only the place of a transaction from its own receipt, and returns the one among its block's.
func proveReceipt(ctx context.Context, blocks chain.Blocks, r *call.Request) ([]byte, error) {
	reply := blocks.Reads.Handle(ctx, call.One(r))[0]
	if reply.Err != nil {
		return nil, reply.Err
	}
	hash, _ := dialect.Hash(jsonrpc.Field(reply.Result, "blockHash"))
	if hash == (common.Hash{}) { // it has no receipt, or only a preconfirmed one
		return nil, ethereum.NotFound
	}
	result, err := proveReceipts(ctx, blocks, byHash(hash))
	if err != nil {
		return nil, err
	}
	receipts, _ := jsonrpc.Elements(result)
	for _, receipt := range receipts {
		if tx, _ := dialect.Hash(jsonrpc.Field(receipt, "transactionHash")); tx == txHashIn(r) {
			return receipt, nil
		}
	}
	return nil, fmt.Errorf("%w: block %s does not commit to the receipt of %s", ErrUnprovable, hash, txHashIn(r))
}

// blockOf reads the block that a target names. For a range, that is its last.
func blockOf(ctx context.Context, blocks chain.Blocks, target dialect.Target) (*follow.Block, error) {
	switch {
	case target.Hash != (common.Hash{}):
		return blocks.ByHash(ctx, target.Hash)
	case target.At == dialect.AtNumber, target.At == dialect.AtOther && target.Numbered:
		return blocks.At(ctx, hexutil.EncodeUint64(target.Number))
	case target.At == dialect.AtOther:
		return nil, errors.New("the block is not a number, a tag or a hash")
	}
	return blocks.At(ctx, cmp.Or(target.Tag, "latest"))
}

// blocksOf reads the blocks of a read of logs. It fails with errLongRange if they are more than most.
func blocksOf(ctx context.Context, blocks chain.Blocks, target dialect.Target, most uint64) ([]*follow.Block, error) {
	last := target.Number
	if target.At != dialect.AtNumber || target.Hash != (common.Hash{}) {
		block, err := blockOf(ctx, blocks, target)
		if err != nil || target.Hash != (common.Hash{}) {
			return []*follow.Block{block}, err
		}
		last = block.Number
	}
	switch {
	case last < target.First:
		return nil, fmt.Errorf("invalid block range: it is from %d to %d", target.First, last)
	case last-target.First >= most:
		return nil, fmt.Errorf("%w: it has over %d blocks", errLongRange, most)
	}
	return blocks.Linked(ctx, target.First, last)
}

// logsFromReceipts returns the result of eth_getLogs for the blocks, made from their receipts.
func logsFromReceipts(ctx context.Context, blocks chain.Blocks, list []*follow.Block, filter verify.Filter, mustProve bool) ([]byte, error) {
	byBlock, err := background.Map(ctx, list, func(ctx context.Context, block *follow.Block) ([][]byte, error) {
		receipts, err := receiptsOf(ctx, blocks, block, mustProve)
		return receipts.Logs(filter), err
	})
	return jsonrpc.List(slices.Concat(byBlock...)), err
}

func receiptsOf(ctx context.Context, blocks chain.Blocks, block *follow.Block, mustProve bool) (chain.Receipts, error) {
	var err error
	if mustProve {
		if block, err = Provable(ctx, blocks, block); err != nil {
			return chain.Receipts{}, err
		}
	}
	receipts, err := blocks.Receipts(ctx, block, math.MaxInt)
	if err != nil {
		return chain.Receipts{}, err
	}
	if mustProve && (!receipts.Proven || !verify.InOrderOf(block.Transactions, receipts.List)) {
		return chain.Receipts{}, Unprovable(block)
	}
	return receipts, nil
}

// Provable returns a block whose header matches its hash, with a list of transactions that was checked against that header.
func Provable(ctx context.Context, blocks chain.Blocks, block *follow.Block) (*follow.Block, error) {
	if !verify.HeaderHashes(block.JSON) {
		return nil, fmt.Errorf("%w: the header of block %d does not match its hash", ErrUnprovable, block.Number)
	}
	if block.Empty() {
		return block, nil
	}
	whole, _, err := blocks.Whole(ctx, block)
	return whole, err
}

// Unprovable returns the error for a block whose receipts do not match its root.
func Unprovable(block *follow.Block) error {
	return fmt.Errorf("%w: no endpoint's receipts of block %d match its header, so this chain may commit to receipts "+
		"that go-ethereum cannot encode, or that its nodes do not list; WithProofs cannot be used on such a chain", ErrUnprovable, block.Number)
}
