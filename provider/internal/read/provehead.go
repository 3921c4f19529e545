package read

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// proofsAfterNews is how many replies in a row must prove their head once the caller has seen a new receipt.
	// A balancer that sends a third of its requests to a node which lags passes that once in 650 times.
	proofsAfterNews = 16
	// A new block costs as many proofs, until the endpoint has given trustedProofs. It then costs one.
	trustedProofs = 64
	// readsPerSample is how often a lone endpoint proves its head without cause. Where there are several, rounds do that.
	readsPerSample = 32
)

// ProveHead is the stage that keeps a load balancer from answering with an older state than the caller has
// seen. What is known of a URL says nothing of the node that gets the next request. So while there is
// reason to doubt, a read of the newest block names its block, and asks for the head in the same request.
type ProveHead struct {
	Next    call.Handler
	Node    *node.Node
	Heads   *heads.Tracker
	Pool    *node.Pool
	Dialect *dialect.Dialect
	// Mined holds the transactions that any endpoint has lately shown to be mined.
	Mined *lru.Cache[common.Hash, struct{}]

	block, receipt atomic.Uint64 // what the caller had seen when owed was last set
	owed, proofs   atomic.Int64  // replies that have yet to prove their head, and that have
	reads          atomic.Int64
	proving        atomic.Int64 // requests under way that ask for the head
}

// Handle implements call.Handler.
func (s *ProveHead) Handle(ctx context.Context, b call.Batch) []call.Reply {
	var replies []call.Reply
	if b.Any(needsProof) && s.inDoubt() {
		replies = s.prove(ctx, b)
	} else {
		replies = s.Next.Handle(ctx, b)
	}
	for i, r := range b.Requests {
		reply := &replies[i]
		if reply.Class == rotation.Missing && !reply.HasHead && s.knownToExist(r, b.Baseline.Floor) && !s.Node.HidesHead() {
			// Either the chain has dropped it, or this node is behind.
			lone := b.Pick([]int{i})
			lone.Array, lone.Splittable = false, false
			*reply = s.send(ctx, rewrite(lone, withHead))[0]
		}
		switch {
		case reply.Class == rotation.OK && r.Method.ByHash && reply.ShowsBlock:
			s.Mined.Add(txHashIn(r), struct{}{})
		case reply.Class == rotation.Behind && !reply.HasHead && r.Target.At == dialect.AtNumber && r.Target.Number <= s.Node.Head.Head():
			s.Heads.RecordLacks(&s.Node.Head)
		}
	}
	return replies
}

// needsProof reports a read whose result depends on the node's head, and does not show it.
func needsProof(r *call.Request) bool {
	return r.FollowsHead() && r.Method.Block > 0 && !namesHead(r) || endsAtNumber(r)
}

func txHashIn(r *call.Request) common.Hash {
	hash, _ := dialect.Hash(jsonrpc.Param(r.Params, 0))
	return hash
}

func (s *ProveHead) knownToExist(r *call.Request, floor uint64) bool {
	if r.Method.ByHash {
		return s.Mined.Contains(txHashIn(r))
	}
	return r.Target.At == dialect.AtNumber && r.Target.Number <= min(floor, s.Node.Head.Head())
}

func (s *ProveHead) inDoubt() bool {
	block, receipt := s.Heads.Seen()
	if receipt != s.receipt.Load() || block != s.block.Load() && s.proofs.Load() < trustedProofs {
		s.owed.Store(proofsAfterNews)
	} else if block != s.block.Load() {
		s.owed.Store(max(s.owed.Load(), 1))
	}
	if receipt != s.receipt.Load() || block != s.block.Load() { // after owed, so that a concurrent read sees one or the other
		s.block.Store(block)
		s.receipt.Store(receipt)
	}
	source := &s.Node.Head
	sampled := len(s.Pool.Nodes()) == 1 && s.reads.Add(1)%readsPerSample == 0
	return !s.Node.HidesHead() && (s.owed.Load() > 0 || sampled || source.Unsteady() || source.Balanced())
}

// prove sends a batch so that each reply is known to be from the floor or later.
func (s *ProveHead) prove(ctx context.Context, b call.Batch) []call.Reply {
	source := &s.Node.Head
	age, pace := s.Heads.Age(source), s.Heads.Pace()
	head := max(source.Head(), b.Baseline.Floor)
	// Behind a balancer that spreads even a batch's calls, only naming the block is safe. But if the
	// chain has moved on, that costs a second round trip, so it is kept for when the head is known to be new.
	if head == 0 || age > max(pace, time.Second) || !b.Any(s.canPin) {
		return s.send(ctx, rewrite(b, withHead))
	}
	pinned := rewrite(b, s.pinTo(head))
	current := age < min(pace/4, 250*time.Millisecond) || age < pace && s.proving.Load() > 0
	if source.Balanced() && current && !pinned.Any(needsProof) {
		return s.sendPinned(ctx, pinned)
	}
	replies := s.send(ctx, rewrite(pinned, withHead))
	if first := replies[0]; first.HasHead && first.Head > head && s.Heads.Believes(ctx, source, first.Head) {
		again := rewrite(b, s.pinTo(first.Head))
		if again.Any(needsProof) {
			return s.send(ctx, rewrite(again, withHead))
		}
		return s.sendPinned(ctx, again)
	}
	return replies
}

// send passes on a batch that asks for the head, and records that head.
func (s *ProveHead) send(ctx context.Context, b call.Batch) []call.Reply {
	s.proving.Add(1)
	defer s.proving.Add(-1)
	source := &s.Node.Head
	sentAt := time.Now()
	replies := s.Next.Handle(ctx, b)
	at := slices.IndexFunc(replies, func(reply call.Reply) bool { return reply.HasHead })
	if at < 0 {
		return replies
	}
	head := replies[at].Head
	if !s.Heads.Believes(ctx, source, head) {
		return call.FailAll(b, rotation.Verdict{Class: rotation.Invalid, Err: heads.ErrFalseHead})
	}
	s.Heads.RecordHead(source, head, sentAt)
	if head >= b.Baseline.Floor {
		s.owed.Add(-1)
		s.proofs.Add(1)
	}
	return replies
}

// sendPinned passes on a batch whose requests all name a block that the endpoint has shown.
func (s *ProveHead) sendPinned(ctx context.Context, b call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, b)
	if slices.ContainsFunc(replies, func(reply call.Reply) bool { return reply.Class == rotation.Behind }) {
		s.Heads.RecordLacks(&s.Node.Head)
	}
	return replies
}

// canPin leaves out a call that omits its block, as some nodes take none for that method.
func (s *ProveHead) canPin(r *call.Request) bool {
	if s.Dialect.Header == "" || r.Target.At != dialect.AtLatest || !needsProof(r) {
		return false
	}
	return jsonrpc.Param(r.Params, r.Method.Block-1) != nil
}

// pinTo returns the change that replaces "latest" with a number, where it can.
func (s *ProveHead) pinTo(block uint64) func(call.Request) call.Request {
	return func(r call.Request) call.Request {
		if !s.canPin(&r) || r.Target.Numbered && r.Target.First > block {
			return r
		}
		if params, err := r.Method.WithBlock(r.Params, block); err == nil {
			r.Params, r.Target = params, r.Method.Target(params)
		}
		return r
	}
}

func withHead(r call.Request) call.Request {
	r.WithHead = true
	return r
}

// rewrite returns the batch with a changed copy of each request.
func rewrite(b call.Batch, change func(call.Request) call.Request) call.Batch {
	requests := make([]*call.Request, len(b.Requests))
	for i, r := range b.Requests {
		requests[i] = new(change(*r))
	}
	b.Requests = requests
	return b
}
