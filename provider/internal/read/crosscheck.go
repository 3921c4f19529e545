package read

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// A reply counts as large from so many logs, or so many blocks.
	largeCount, largeSpan = 200, 1000
	// A comparison may take four times as long as the read itself, and this much more.
	comparisonSlack = 5 * time.Second
)

// CrossCheck is the stage that compares lists of logs with a second source, as a list with logs
// missing looks whole. node.LogTrust says which are due. It makes its own reads through Next.
type CrossCheck struct {
	Next   call.Handler
	Router Router
}

// Handle implements call.Handler.
func (s *CrossCheck) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if b.Endpoint != "" || !b.Any(canCompare) {
		return s.Next.Handle(ctx, b)
	}
	floor, start := s.Router.Heads.Floor(), time.Now()
	replies := s.Next.Handle(ctx, b)
	patience := 4*time.Since(start) + comparisonSlack
	for i, r := range b.Requests {
		if !canCompare(r) || replies[i].Class != rotation.OK {
			continue
		}
		next := call.HandlerFunc(s.sendChecks)
		c := &comparison{next: next, router: s.Router, blocks: chain.Blocks{Reads: next}, request: r, splittable: b.Splittable && !b.Array}
		replies[i] = c.run(ctx, replies[i], floor, patience)
	}
	return replies
}

// sendChecks passes on reads that are the client's own.
func (s *CrossCheck) sendChecks(ctx context.Context, b call.Batch) []call.Reply {
	return s.Next.Handle(ctx, rewrite(b, func(r call.Request) call.Request {
		r.Check = true
		return r
	}))
}

// canCompare reports a read of logs that starts at the same block on every endpoint.
func canCompare(r *call.Request) bool {
	fixed := r.Target.Numbered || r.Target.Hash != (common.Hash{})
	return r.Method.Shape == dialect.ShapeLogs && fixed && r.Confirm != call.ConfirmNever && !r.ReadsPool()
}

// comparison is the checking of one list of logs.
type comparison struct {
	next       call.Handler
	router     Router
	blocks     chain.Blocks
	request    *call.Request
	splittable bool

	kind node.RangeKind
	// last is the highest block that every sound answer covers. A range that ends at a tag may go further on one endpoint than on another.
	last  uint64
	calls int // that the comparison has made
}

// answer is one endpoint's list of logs.
type answer struct {
	reply call.Reply
	from  *node.Node
	logs  []types.Log // not to be changed
}

// answerIn returns false unless the reply is a list of logs from an endpoint that is still on the list.
func (c *comparison) answerIn(reply call.Reply) (a answer, ok bool) {
	a = answer{reply: reply, from: c.router.Pool.Named(reply.Endpoint)}
	if reply.Class != rotation.OK || a.from == nil {
		return a, false
	}
	if a.logs, ok = reply.Decoded.Peek().([]types.Log); ok {
		return a, true
	}
	logs, err := decode.LogsFormat.Decode(call.Success(reply.Result))
	a.logs = logs
	return a, err == nil
}

func (c *comparison) run(ctx context.Context, reply call.Reply, floor uint64, patience time.Duration) call.Reply {
	first, ok := c.answerIn(reply)
	if !ok {
		return reply
	}
	c.measure(first, floor)
	due := c.request.Confirm == call.ConfirmAlways || first.from.LogTrust.Due(c.kind)
	checkCtx := ctx
	if due {
		var cancel context.CancelFunc
		checkCtx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
		var err error
		if first, err = c.confirm(checkCtx, first); err != nil {
			return call.Failure(err)
		}
	}
	reply = c.checkCap(checkCtx, first)
	if due && ctx.Err() != nil { // the caller's time ran out before anything confirmed it
		return call.Failure(fmt.Errorf("confirming the logs from %s: %w", first.from.Name, ctx.Err()))
	}
	return reply
}

// measure sets kind and last. Floor is what the client had seen when the read began.
func (c *comparison) measure(first answer, floor uint64) {
	target, tip := c.request.Target, c.router.Heads.Tip()
	switch {
	case target.At == dialect.AtNumber:
		c.last = target.Number
	case target.Hash != (common.Hash{}):
		c.last = ^uint64(0)
	case target.At == dialect.AtLatest:
		c.last = max(floor, first.reply.Block)
	default:
		c.last = first.reply.Block
	}
	switch {
	case len(first.logs) >= largeCount || target.Numbered && max(c.last, target.First)-target.First >= largeSpan:
		c.kind = node.LargeRange
	case target.Numbered && target.First+recentState < tip:
		c.kind = node.OldRange
	default:
		c.kind = node.RecentRange
	}
}

// covered returns the logs up to block last.
func (c *comparison) covered(logs []types.Log) []types.Log {
	end := slices.IndexFunc(logs, func(log types.Log) bool { return log.BlockNumber > c.last })
	if end < 0 {
		return logs
	}
	return logs[:end]
}

// confirm returns the answer that the caller should get, which may be another endpoint's.
func (c *comparison) confirm(ctx context.Context, first answer) (answer, error) {
	if len(c.router.Pool.Nodes()) == 1 {
		return c.confirmAlone(ctx, first)
	}
	r := *c.request
	r.Span = 0 // a refusal here should not shrink the pieces of later reads
	b := call.One(&r)
	b.Except = first.from.Name
	c.calls++
	second, ok := c.answerIn(c.next.Handle(ctx, b)[0])
	if !ok {
		return c.confirmAlone(ctx, first)
	}
	onlyFirst := verify.FirstExtra(c.covered(first.logs), c.covered(second.logs))
	onlySecond := verify.FirstExtra(c.covered(second.logs), c.covered(first.logs))
	if onlyFirst == nil && onlySecond == nil {
		// An endpoint that has been caught is no witness for another.
		strong := len(c.covered(first.logs)) > 0
		first.from.LogTrust.Confirmed(c.kind, strong && !second.from.LogTrust.OnProbation(c.kind), c.calls)
		second.from.LogTrust.Confirmed(c.kind, strong, c.calls)
		if len(second.logs) > len(first.logs) { // it is further along the chain
			return second, nil
		}
		return first, nil
	}
	wrong := []*node.Node{c.settle(ctx, onlyFirst, first, second), c.settle(ctx, onlySecond, second, first)}
	switch {
	case !slices.Contains(wrong, first.from):
		return first, nil
	case !slices.Contains(wrong, second.from):
		return second, nil
	}
	return c.rebuild(ctx, first)
}

// settle decides about a log that only one answer has, and returns the endpoint that is wrong. It returns nil for no log.
func (c *comparison) settle(ctx context.Context, log *types.Log, has, lacks answer) *node.Node {
	if log == nil {
		return nil
	}
	receipt, err := decode.ReceiptFormat.Decode(c.blocks.Receipt(ctx, log.TxHash))
	if err == nil && receipt.BlockHash == log.BlockHash {
		id := verify.IDOf(log)
		times := 0
		for i := range has.logs {
			if verify.IDOf(&has.logs[i]) == id {
				times++
			}
		}
		if len(slices.DeleteFunc(receipt.Logs, func(l *types.Log) bool { return verify.IDOf(l) != id })) < times {
			c.catch(has.from, verify.FalseLogs, "it gave a log that the receipt of %s does not have", log.TxHash)
			return has.from
		}
	} else if block, err := c.blocks.At(ctx, hexutil.EncodeUint64(log.BlockNumber)); err == nil && block.Hash != log.BlockHash && c.request.Target.Hash != log.BlockHash {
		if log.BlockNumber+recentState < c.router.Heads.Tip() { // a newer block may have been replaced between the two reads
			c.catch(has.from, verify.FalseLogs, "it gave a log of block %s, which is not on the chain", log.BlockHash)
		}
		return has.from
	}
	if !onOtherBranch(lacks.logs, log) {
		c.catch(lacks.from, verify.MissingLogs, "it left out a log of transaction %s, in block %d", log.TxHash, log.BlockNumber)
	}
	return lacks.from
}

// onOtherBranch reports logs that were read on the other side of a reorg from log.
func onOtherBranch(logs []types.Log, log *types.Log) bool {
	return slices.ContainsFunc(logs, func(other types.Log) bool {
		return other.BlockHash != log.BlockHash && (other.BlockNumber == log.BlockNumber || other.TxHash == log.TxHash)
	})
}

func (c *comparison) catch(n *node.Node, check verify.Check, format string, args ...any) {
	n.LogTrust.Caught(c.kind)
	n.Catches.Add(dialect.ShapeLogs, check, fmt.Sprintf(format, args...))
}

// end returns the number of the range's last block, and reads it if the range ends at a tag.
func (c *comparison) end(ctx context.Context) (uint64, error) {
	target := c.request.Target
	if target.At == dialect.AtNumber {
		return target.Number, nil
	}
	c.calls++
	block, err := c.blocks.At(ctx, cmp.Or(target.Tag, "latest"))
	if err != nil {
		return 0, err
	}
	return max(block.Number, target.First), nil
}
