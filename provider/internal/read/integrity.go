package read

import (
	"context"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxWitnesses is the most endpoints that must share a violation before it counts as the chain's quirk.
const maxWitnesses = 3

// Integrity is the stage that checks each result against its request and against
// itself. One that fails becomes a failure of class Invalid, so that another endpoint is tried.
type Integrity struct {
	next     call.Handler
	node     *node.Node
	pool     *node.Pool
	quirks   *verify.Quirks
	receipts receiptCounter
}

// NewIntegrity returns the stage for one endpoint. All endpoints of a client share the quirks.
func NewIntegrity(next call.Handler, n *node.Node, pool *node.Pool, quirks *verify.Quirks) *Integrity {
	return &Integrity{next: next, node: n, pool: pool, quirks: quirks, receipts: newReceiptCounter(n)}
}

// Handle implements call.Handler.
func (s *Integrity) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if b.Endpoint == "" && !b.Array && b.Requests[0].Method.Shape == dialect.ShapeReceipts {
		return s.handleReceipts(ctx, b)
	}
	replies := s.next.Handle(ctx, b)
	s.checkAll(ctx, b, replies)
	return replies
}

// handleReceipts reads the block that the receipts are counted against beside them, to save a round trip.
func (s *Integrity) handleReceipts(ctx context.Context, b call.Batch) []call.Reply {
	var (
		prefetch sync.WaitGroup
		block    *follow.Block
	)
	prefetch.Go(func() { block = s.receipts.prefetch(ctx, b.Requests[0]) })
	replies := s.next.Handle(ctx, b)
	prefetch.Wait()
	// An empty list for a tag does not say which block it is of, so it is asked for again by hash.
	if string(replies[0].Result) == "[]" && isTag(b.Requests[0].Target) && block != nil && len(block.Transactions) > 0 {
		b = rewrite(b, func(r call.Request) call.Request {
			r.Params, r.Target = []byte(`["`+block.Hash.Hex()+`"]`), byHash(block.Hash)
			return r
		})
		replies = s.next.Handle(ctx, b)
	}
	s.checkAll(ctx, b, replies)
	return replies
}

func (s *Integrity) checkAll(ctx context.Context, b call.Batch, replies []call.Reply) {
	for i, r := range b.Requests {
		if replies[i].Class == rotation.OK && r.Method.Shape != dialect.ShapeUnknown {
			replies[i] = s.check(ctx, b, r, replies[i])
		}
	}
}

func (s *Integrity) check(ctx context.Context, b call.Batch, r *call.Request, reply call.Reply) call.Reply {
	before := reply.Decoded.Peek()
	report, decoded := verify.Result(r, reply.Result, before)
	if before == nil {
		reply.Decoded = call.NewDecoded(decoded)
	}
	// The caller of one endpoint's own answer compares it with others itself.
	strict := b.Endpoint == ""
	switch shape := r.Method.Shape; {
	case shape == dialect.ShapeBlock && len(report.Violations) == 0:
		s.receipts.remember(reply, &report)
	case !strict || slices.ContainsFunc(report.Violations, func(v verify.Violation) bool { return !v.Excusable }):
	case shape == dialect.ShapeBlock && !s.quirks.Waived(shape, verify.Transactions):
		s.receipts.checkBlock(ctx, &report)
	case shape == dialect.ShapeReceipts:
		s.receipts.check(ctx, r, reply.Result, &report)
	}
	for _, v := range report.Violations {
		if !v.Excusable {
			s.node.Catches.Add(r.Method.Shape, v.Check, v.Detail)
			return call.Reply{Class: rotation.Invalid, Err: v, Balanced: true}
		}
	}
	for _, v := range report.Violations {
		if strict && !s.isQuirk(r, &report, v) {
			// Nobody is blamed until another endpoint passes the check.
			return call.Reply{Class: rotation.Invalid, Err: v, OfRequest: true, Balanced: true}
		}
	}
	for _, failure := range s.quirks.Passed(r, &report) {
		if n := s.pool.Named(failure.Endpoint); n != nil {
			n.Catches.Add(r.Method.Shape, failure.Check, failure.Detail)
		}
	}
	if report.Repaired != nil {
		reply.Result, reply.Decoded = report.Repaired, nil
	}
	reply.Excused = len(report.Violations) > 0
	reply.Proven = report.Passed(verify.ReceiptsRoot) || report.Passed(verify.Transactions)
	if logs, ok := reply.Decoded.Peek().([]types.Log); ok && len(logs) > 0 && !r.ReadsPool() {
		if last := &logs[len(logs)-1]; last.BlockHash != (common.Hash{}) && r.Target.Hash == (common.Hash{}) {
			reply.Block = last.BlockNumber
		}
	}
	return reply
}

func (s *Integrity) isQuirk(r *call.Request, report *verify.Report, v verify.Violation) bool {
	if s.quirks.Waived(r.Method.Shape, v.Check) {
		return true
	}
	need := min(s.pool.Witnesses(), s.pool.Rotor.Attempts(), maxWitnesses)
	if r.Method.Shape == dialect.ShapeReceipts && v.Check == verify.Transactions {
		need = min(need, 2) // the block's list of transactions came from one endpoint, which two outvote
	}
	return s.quirks.Failed(r, report, v, s.node.Name, need)
}
