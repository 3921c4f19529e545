package read

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/batcher"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// Shared batches start small, and double as they work. Nodes run a batch's
	// calls one after another, so one over maxSharedBatch would only add to their wait.
	firstCheapBatch, firstContractBatch, maxSharedBatch = 16, 2, 100
	// maxContractParams leaves out calls with lists of arguments, such as a multicall, whose cost varies with those.
	maxContractParams = 900
	// A batch of contract calls may take an eighth longer than one of them, and batchSlack more.
	batchSlack = 2 * time.Millisecond
	maxGroups  = 1024
)

// AutoBatch is the stage that lets reads which are made at the same moment
// share one request. The callers did not ask for a batch, so it must never be
// what fails them: a call whose batch is refused gets the class Resized, and its next attempt goes alone.
type AutoBatch struct {
	Next call.Handler
	// BatchLimit is what the endpoint takes of callers' own batches. The stage keeps within it,
	// and never changes it, because shared batches also shrink for reasons other than a refusal.
	BatchLimit *limit.Limit

	groups     sync.Map // of *group, by method or by contract function
	groupCount atomic.Int64
	cheapLimit limit.Limit // shared by the groups of all cheap methods
}

// Handle implements call.Handler.
func (s *AutoBatch) Handle(ctx context.Context, b call.Batch) []call.Reply {
	r := b.Requests[0]
	predictable := r.Method.Cheap || r.Method.Runs && len(r.Params) <= maxContractParams
	if !b.Shareable || b.Array || !predictable || r.Packed || r.ReadsPool() {
		return s.Next.Handle(ctx, b)
	}
	g := s.groupOf(r)
	if deadline, ok := ctx.Deadline(); ok {
		// If another call of the batch turns out to be slow, there must be time to give up and go alone.
		if g.contract && time.Until(deadline) < 2*g.timeout() {
			return g.send(ctx, b.Requests)
		}
		g.recordDeadline(deadline)
	}
	reply, ok := g.batcher.Do(ctx, r)
	if !ok {
		return call.FailAll(b, rotation.Verdict{Class: rotation.Timeout, Err: fmt.Errorf("no reply in time: %w", ctx.Err())})
	}
	return []call.Reply{reply}
}

func (s *AutoBatch) groupOf(r *call.Request) *group {
	key := r.Name
	if r.Method.Runs {
		key = dialect.Function(r.Params)
	}
	if r.WithHead {
		key += " with the head"
	}
	if known, ok := s.groups.Load(key); ok {
		return known.(*group)
	}
	g := &group{next: s.Next, contract: r.Method.Runs, limit: &s.cheapLimit, ceiling: s.BatchLimit}
	if g.contract {
		g.limit = new(limit.Limit)
	}
	if r.WithHead {
		g.extra = 1
	}
	g.batcher.Send, g.batcher.Sizes = g.send, g.sizes
	if s.groupCount.Add(1)%maxGroups == 0 {
		s.groups.Clear()
	}
	known, _ := s.groups.LoadOrStore(key, g)
	return known.(*group)
}

// group is the reads that cost the endpoint about the same: those of one cheap
// method, or the calls of one function of one contract.
type group struct {
	next     call.Handler
	batcher  batcher.Batcher[*call.Request, call.Reply]
	contract bool         // its calls run a contract, whose cost can vary
	limit    *limit.Limit // what its batches can hold
	ceiling  *limit.Limit
	extra    uint64       // calls that the node adds to each batch
	loneTime atomic.Int64 // how long one call takes alone; 0 until one has been answered
	// soonest is the earliest deadline since the group was last idle, in Unix nanoseconds, or 0.
	soonest atomic.Int64
}

func (g *group) recordDeadline(deadline time.Time) {
	if soonest := g.soonest.Load(); soonest == 0 || deadline.UnixNano() < soonest || g.batcher.Callers() == 0 {
		g.soonest.Store(deadline.UnixNano())
	}
}

// burstDelay is how much longer than its timeout a batch may take, for the callers that load the process.
// It leaves each of them the time for a smaller trial, and then to go alone.
func (g *group) burstDelay() time.Duration {
	delay := background.Queueing(g.batcher.Callers())
	if soonest := g.soonest.Load(); soonest != 0 {
		delay = min(delay, time.Until(time.Unix(0, soonest))-2*g.timeout())
	}
	return delay
}

func (g *group) sizes() (proven, worthTrying int) {
	burst := !g.contract && g.batcher.Callers() > 2*maxSharedBatch
	if g.loneTime.Load() == 0 && !burst {
		return 1, 1
	}
	first := uint64(firstCheapBatch)
	if g.contract {
		first = firstContractBatch
	} else if burst { // a burst would be over before the size had doubled its way up
		first = maxSharedBatch
	}
	worked := min(g.limit.Proven(), maxSharedBatch)
	worth := min(max(2*worked, first+g.extra), g.limit.Size(), g.ceiling.Size(), maxSharedBatch)
	return int(worked) - int(g.extra), int(worth) - int(g.extra)
}

// timeout is how long to wait for a batch that may itself be the cause of the wait.
func (g *group) timeout() time.Duration {
	const margin = 250 * time.Millisecond
	return 8*cmp.Or(time.Duration(g.loneTime.Load()), margin) + margin
}

// withTimeout returns a context that ends when a batch has taken too long.
func (g *group) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if g.contract { // its callers have kept only so much time
		return context.WithTimeout(ctx, g.timeout())
	}
	// A burst delays its own first batch. Taking that for a refusal would send the whole burst one call at a time.
	// The callers are counted when the time is up, as the batch left before most of them had come.
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(g.timeout(), func() {
		background.Sleep(ctx, g.burstDelay())
		cancel()
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

func (g *group) send(ctx context.Context, requests []*call.Request) []call.Reply {
	shared := len(requests) > 1
	trial := shared && uint64(len(requests))+g.extra > g.limit.Proven()
	if trial || shared && g.contract { // an endpoint can also refuse a batch by saying nothing
		var cancel context.CancelFunc
		ctx, cancel = g.withTimeout(ctx)
		defer cancel()
	}
	start := time.Now()
	replies := g.next.Handle(ctx, call.Batch{Requests: requests, Array: shared})
	took := time.Since(start)

	lone := time.Duration(g.loneTime.Load())
	if !shared && !replies[0].BatchWide {
		if lone > 0 { // one late reply must not excuse slow batches
			took = min(took, 2*lone)
		}
		g.loneTime.Store(int64(max(took, 1)))
	}
	slow := shared && g.contract && took > lone+lone/8+batchSlack
	g.learn(replies, trial, slow)
	return replies
}

// learn updates the group's limit from a batch's replies. It marks as Resized
// the calls that may have failed only for being in that batch.
func (g *group) learn(replies []call.Reply, trial, slow bool) {
	size := uint64(len(replies))
	if size > 1 {
		size += g.extra
	}
	served := slices.ContainsFunc(replies, wasRun)
	tooLarge := slow
	failures := 0
	for i := range replies {
		reply := &replies[i]
		switch {
		case wasRun(*reply):
			continue
		case reply.Class == rotation.Connection || reply.Class == rotation.Resources:
		case reply.Class == rotation.RateLimit: // sending the calls singly would only add to it
			tooLarge = tooLarge || trial
		case trial, slow && reply.Class == rotation.Timeout, size > 1 && refusesBatch(*reply):
			// An endpoint can refuse a batch in any words. Alone, the call gets its true answer.
			tooLarge = tooLarge || reply.BatchWide || !reply.Class.Final() || !served
			reply.Class = rotation.Resized
			continue
		}
		if reply.BatchWide && failures == 0 {
			g.limit.Doubt()
		}
		reply.Shared = failures > 0 // one exchange counts once against the endpoint
		failures++
	}
	switch {
	case tooLarge && size > 1:
		g.limit.Refused(size)
	case served:
		g.limit.Worked(size)
	}
}

// wasRun reports a reply which shows that the endpoint ran the call.
func wasRun(reply call.Reply) bool {
	return reply.Class == rotation.OK || reply.Class == rotation.Missing || reply.Reverted && !reply.BatchWide
}

// refusesBatch reports a failure that is probably about the batch, although its size has worked before.
func refusesBatch(reply call.Reply) bool {
	transient := reply.Class == rotation.Server || reply.Class == rotation.Timeout || reply.Class == rotation.Reset
	return reply.Class == rotation.TooLarge || reply.BatchWide && !transient
}
