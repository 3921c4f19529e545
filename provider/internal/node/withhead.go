package node

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// An endpoint can refuse a batch by saying nothing, so the trial of one has little time.
	batchTrialTimeout = 2 * time.Second
	batchTrialEvery   = 5 * time.Minute
)

// batchSupport is whether an endpoint takes a batch of two.
type batchSupport struct {
	works    atomic.Bool
	failedAt atomic.Int64 // Unix time of the last trial that failed, or 0
	trial    background.Single[struct{}]
}

// exchangeWithHead asks for the head and then the batch in one request, which a load
// balancer gives to one node. If the endpoint takes no such batch, it makes two requests.
func (n *Node) exchangeWithHead(ctx context.Context, b call.Batch) []call.Reply {
	if err := n.pool.Rotor.Borrow(ctx, n); err != nil {
		return call.FailAll(b, rotation.Verdict{Class: rotation.Resources, Err: err, NotSent: true})
	}
	head := n.headRequest()
	head.MaxReply = b.Requests[0].MaxReply
	if uint64(len(b.Requests)) < n.BatchLimit.Size() && (b.Array || n.takesBatches(ctx)) {
		b.Requests, b.Array = slices.Concat([]*call.Request{head}, b.Requests), true
		replies := n.exchange(ctx, n.transport, b)
		if len(replies) == 2 && replies[1].BatchWide && replies[1].Class != rotation.RateLimit && ctx.Err() == nil { // it may have stopped taking batches
			n.batches.works.Store(false)
		}
		return n.stampHead(replies[0], replies[1:])
	}
	first := n.exchange(ctx, n.transport, call.One(head))[0]
	if first.BatchWide {
		return call.FailAll(b, CheckFailed(head.Name, first.Verdict))
	}
	return n.stampHead(first, n.exchange(ctx, n.transport, b))
}

func (n *Node) headRequest() *call.Request {
	r := call.NewRequest(n.dialect, n.dialect.Head.Method, []byte(n.dialect.Head.Params))
	r.Check = true
	return r
}

// takesBatches tries a batch of its own if need be, so that no caller's lone read fails for being put in one.
func (n *Node) takesBatches(ctx context.Context) bool {
	s := &n.batches
	if !s.works.Load() && since(s.failedAt.Load()) > batchTrialEvery {
		s.trial.Do(ctx, n.pool.group, func() struct{} {
			n.tryBatch()
			return struct{}{}
		})
	}
	return s.works.Load()
}

func (n *Node) tryBatch() {
	ctx, cancel := context.WithTimeout(n.pool.group.Context(), batchTrialTimeout)
	defer cancel()
	pair := call.Batch{Requests: []*call.Request{n.headRequest(), n.headRequest()}, Array: true}
	for range pair.Requests {
		if n.pool.Rotor.Borrow(ctx, n) != nil {
			return
		}
	}
	switch call.Worst(n.exchange(ctx, n.transport, pair)).Class {
	case rotation.OK:
		n.batches.works.Store(true)
	case rotation.Connection, rotation.RateLimit: // which say nothing of batches
	default:
		n.batches.failedAt.Store(time.Now().Unix())
	}
}

// stampHead gives each reply the head that came with it. If none came, the replies prove nothing, and fail.
func (n *Node) stampHead(head call.Reply, replies []call.Reply) []call.Reply {
	number, ok := n.dialect.Head.Read(head.Result)
	hidden := !ok && !head.BatchWide && (head.Class.Final() || head.Class.Tentative() || head.Class == rotation.Unsupported)
	if hidden {
		n.SetHidesHead(true)
	}
	for i := range replies {
		reply := &replies[i]
		reply.Head, reply.HasHead = number, ok
		if !ok && !hidden && !reply.BatchWide {
			*reply = call.Reply{Verdict: CheckFailed(n.dialect.Head.Method, head.Verdict), BatchWide: true}
		}
	}
	return replies
}
