package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// A reply counts as large from so many logs, or so many blocks.
	largeCount, largeSpan = 200, 1000
	// A comparison may take four times as long as the read itself, and this much more.
	comparisonSlack = 5 * time.Second
	// witnessWait is how long a read that must be confirmed fails for want of a second endpoint, before it is confirmed without one.
	witnessWait = time.Minute
)

// CrossCheck is the stage that compares lists of logs with a second source, as a list with logs
// missing looks whole. node.LogTrust says which are due. It makes its own reads through Next.
type CrossCheck struct {
	Next   call.Handler
	Router Router

	witnessLostAt atomic.Int64 // since when no second endpoint has answered, in Unix nanoseconds; 0 if the last did
}

// Handle implements call.Handler.
func (s *CrossCheck) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if b.Endpoint != "" || !b.Any(canCompare) {
		return s.Next.Handle(ctx, b)
	}
	start := time.Now()
	replies := s.Next.Handle(ctx, b)
	patience := 4*time.Since(start) + comparisonSlack
	for i, r := range b.Requests {
		if !canCompare(r) || replies[i].Class != rotation.OK {
			continue
		}
		next := call.HandlerFunc(s.sendChecks)
		c := &comparison{
			next: next, router: s.Router, blocks: chain.Blocks{Reads: next}, witnessLostAt: &s.witnessLostAt,
			request: r, splittable: b.Splittable && !b.Array, patience: patience,
		}
		replies[i] = c.run(ctx, replies[i])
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

func canCompare(r *call.Request) bool {
	return r.Method.Shape == dialect.ShapeLogs && r.Confirm != call.ConfirmNever && !r.ReadsPool()
}

// comparison is the checking of one list of logs.
type comparison struct {
	next          call.Handler
	router        Router
	blocks        chain.Blocks
	witnessLostAt *atomic.Int64
	request       *call.Request // once it is pinned, it names a block's hash or two numbers
	splittable    bool
	patience      time.Duration // for each source

	kind  node.RangeKind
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

func (c *comparison) run(ctx context.Context, reply call.Reply) call.Reply {
	a, ok := c.answerIn(reply)
	if !ok {
		return reply
	}
	c.kind = c.kindOf(a)
	due := c.request.Confirm.Always() || a.from.LogTrust.Due(c.kind)
	suspected := c.mayBeCut(a)
	if !due && !suspected {
		return reply
	}
	checked, err := c.pin(ctx, a)
	if err == nil && due {
		checked, err = c.confirm(ctx, checked)
	}
	if err == nil && ctx.Err() != nil {
		err = fmt.Errorf("confirming the logs from %s: %w", a.from.Name, ctx.Err())
	}
	if errors.Is(err, errNothingToCompare) {
		return reply
	}
	if err != nil {
		return call.Failure(err)
	}
	if checked.from != a.from || len(checked.logs) != len(a.logs) {
		suspected = c.mayBeCut(checked)
	}
	if known := checked.from.LogTrust.CutsAt(len(checked.logs)); suspected || known {
		return c.checkCap(ctx, checked, known)
	}
	return checked.reply
}

func (c *comparison) kindOf(a answer) node.RangeKind {
	target, tip := c.request.Target, c.router.Heads.Tip()
	last := tip
	if target.At == dialect.AtNumber {
		last = target.Number
	}
	switch {
	case len(a.logs) >= largeCount || target.Numbered && max(last, target.First)-target.First >= largeSpan:
		return node.LargeRange
	case target.Numbered && target.First+recentState < tip:
		return node.OldRange
	}
	return node.RecentRange
}

// pin gives numbers to the ends of a range that names a tag, and reads it again. A tag moves, and
// differs between endpoints, so lists that were read by one cannot be compared.
func (c *comparison) pin(ctx context.Context, a answer) (answer, error) {
	r := *c.request
	if r.Target.Hash != (common.Hash{}) || r.Target.Numbered && r.Target.At == dialect.AtNumber {
		return a, nil
	}
	scan := Scan{Reads: c.next, Request: &r}
	if err := scan.resolveEnds(ctx); errors.Is(err, errReversed) || call.IsRefusal(err) {
		return a, errNothingToCompare
	} else if err != nil {
		return a, err
	}
	r.Params, _ = r.Method.WithRange(r.Params, scan.First, scan.Last) // the filter has been read before
	r.Target = r.Method.Target(r.Params)
	c.request = &r
	c.calls += 2
	reply := c.next.Handle(ctx, call.One(&r))[0]
	pinned, ok := c.answerIn(reply)
	if !ok {
		return a, cmp.Or(reply.Err, errNothingToCompare)
	}
	return pinned, nil
}

var errNothingToCompare = errors.New("nothing to compare")

// confirm returns the answer that the caller should get, which may be another endpoint's.
func (c *comparison) confirm(ctx context.Context, first answer) (answer, error) {
	if len(c.router.Pool.Nodes()) == 1 {
		return c.confirmAlone(ctx, first)
	}
	reply := c.askAnother(ctx, first.from)
	second, ok := c.answerIn(reply)
	if !ok && (c.request.Confirm == call.ConfirmOrFail || c.worthWaitingFor(reply)) {
		return first, fmt.Errorf("no second endpoint has confirmed the logs from %s: %w", first.from.Name, cmp.Or(reply.Err, errNothingToCompare))
	}
	if !ok {
		return c.confirmAlone(ctx, first)
	}
	c.witnessLostAt.Store(0)
	onlyFirst, onlySecond := verify.FirstExtra(first.logs, second.logs), verify.FirstExtra(second.logs, first.logs)
	if onlyFirst == nil && onlySecond == nil {
		// An endpoint that has been caught is no witness for another.
		strong := len(first.logs) > 0
		first.from.LogTrust.Confirmed(c.kind, strong && !second.from.LogTrust.OnProbation(c.kind), c.calls)
		second.from.LogTrust.Confirmed(c.kind, strong, c.calls)
		first.reply.Proven = true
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

func (c *comparison) askAnother(ctx context.Context, except *node.Node) call.Reply {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	r := *c.request
	r.Span = 0 // a refusal here should not shrink the pieces of later reads
	b := call.One(&r)
	b.Except = except.Name
	c.calls++
	return c.next.Handle(ctx, b)[0]
}

// worthWaitingFor reports a passing failure of the second source, for a range that a stream reads. The stream will
// try again, and the sample of blocks that stands in for a second endpoint is much weaker.
func (c *comparison) worthWaitingFor(failure call.Reply) bool {
	target := c.request.Target
	long := target.Hash == (common.Hash{}) && target.Number-target.First >= sampledBlocks
	if c.request.Confirm != call.ConfirmAlways || !long || failure.Err == nil || call.IsRefusal(failure.Err) || c.router.Pool.Witnesses() < 2 {
		return false
	}
	c.witnessLostAt.CompareAndSwap(0, time.Now().UnixNano())
	return time.Since(time.Unix(0, c.witnessLostAt.Load())) < witnessWait
}

// settle decides about a log that only one answer has, and returns the endpoint that is wrong. It returns nil for no log.
func (c *comparison) settle(ctx context.Context, log *types.Log, has, lacks answer) *node.Node {
	if log == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	block, err := blockOf(ctx, c.blocks, c.blockOfLog(log))
	if err == nil && block.Hash != log.BlockHash {
		if log.BlockNumber+recentState < c.router.Heads.Tip() { // a newer block may have been replaced between the two reads
			c.catch(has.from, verify.FalseLogs, "it gave a log of block %s, which is not on the chain", log.BlockHash)
		}
		return has.from
	}
	if err == nil && c.isFalse(ctx, block, log, has, lacks) {
		c.catch(has.from, verify.FalseLogs, "it gave a log of transaction %s that block %d does not have", log.TxHash, block.Number)
		return has.from
	}
	if !onOtherBranch(lacks.logs, log) {
		c.catch(lacks.from, verify.MissingLogs, "it left out a log of transaction %s, in block %d", log.TxHash, log.BlockNumber)
	}
	return lacks.from
}

func (c *comparison) blockOfLog(log *types.Log) dialect.Target {
	if c.request.Target.Hash != (common.Hash{}) {
		return c.request.Target
	}
	return dialect.AtBlock(log.BlockNumber)
}

// isFalse reports proof that the block lacks the log, or has it less often. The word of the endpoint that left it out is no proof.
func (c *comparison) isFalse(ctx context.Context, block *follow.Block, log *types.Log, has, lacks answer) bool {
	receipts, _ := c.blocks.Receipts(ctx, block, maxSingly)
	if !receipts.Proven {
		reply := c.blocks.Receipt(ctx, log.TxHash)
		receipt, err := decode.ReceiptFormat.Decode(reply)
		switch {
		case errors.Is(err, ethereum.NotFound):
			return len(block.Transactions) > 0 && !slices.Contains(block.Transactions, log.TxHash)
		case err != nil || receipt.BlockHash != log.BlockHash || reply.Endpoint == lacks.from.Name:
			return false
		}
		receipts.List = []*types.Receipt{receipt}
	}
	id := verify.IDOf(log)
	claimed := slices.DeleteFunc(slices.Clone(has.logs), func(other types.Log) bool { return verify.IDOf(&other) != id })
	return verify.FirstExtra(claimed, receipts.Select(verify.Filter{})) != nil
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
