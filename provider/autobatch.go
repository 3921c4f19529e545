package provider

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/batcher"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// The client's own batches start small, and double as they work. Nodes run a
	// batch's calls one after another, so a larger one would only add to their wait.
	firstAutoBatch, maxAutoBatch = 16, 100
	// maxMessage leaves out calls with lists of arguments, such as a multicall, whose cost varies with those.
	maxMessage = 512
	// A batch of contract calls may take an eighth longer than one of them, and batchSlack more.
	batchSlack = 2 * time.Millisecond
	maxGroups  = 1024
)

// batchable reports a request that may share a batch with others of its group.
func (r *request) batchable(v *view) bool {
	return (r.method.Cheap || r.method.Runs && len(r.params) <= maxMessage) && !v.old && !r.readsPool()
}

// group is the reads that cost one endpoint about the same: those of a cheap
// method, or the calls of one function of one contract.
type group struct {
	batcher.Batcher[*request, answer]
	node *node
	lone atomic.Int64 // the time that one takes; 0 until one has been answered
	// quick is how many of them a batch can hold and not be slow. It is nil for a cheap method.
	quick *limit.Limit
}

// groups holds an endpoint's, by name. It starts afresh when it is full.
type groups struct {
	byName sync.Map
	count  atomic.Int64
}

func (c *RPC) groupOf(n *node, r *request) *group {
	name := r.name
	if r.method.Runs {
		name = dialect.Function(r.params)
	}
	if known, ok := n.groups.byName.Load(name); ok {
		return known.(*group)
	}
	g := &group{node: n}
	if r.method.Runs {
		g.quick = new(limit.Limit)
	}
	g.Send, g.Sizes = func(ctx context.Context, requests []*request) []answer { return c.sendGroup(ctx, g, requests) }, g.sizes
	if n.groups.count.Add(1)%maxGroups == 0 {
		n.groups.byName.Clear()
	}
	known, _ := n.groups.byName.LoadOrStore(name, g)
	return known.(*group)
}

// batched is exchange for one read, which joins others that are made at the same moment.
func (c *RPC) batched(ctx context.Context, n *node, r *request) answer {
	a, ok := c.groupOf(n, r).Do(ctx, r)
	if !ok {
		err := fmt.Errorf("no reply in time: %w", ctx.Err())
		return answer{Verdict: rotation.Verdict{Class: rotation.Timeout, Err: err}, from: n}
	}
	return a
}

func (g *group) sizes() (known, worth int) {
	if g.lone.Load() == 0 {
		return 1, 1
	}
	proven := min(g.node.batchLimit.Proven(), maxAutoBatch)
	most := min(g.node.batchLimit.Size(), max(2*proven, firstAutoBatch), maxAutoBatch)
	if g.quick != nil {
		proven, most = min(proven, g.quick.Proven()), min(most, g.quick.Size(), 2*max(g.quick.Proven(), 1))
	}
	return int(proven), int(most)
}

// sendGroup sends a batch that the callers did not ask for, so it must never be what fails them.
func (c *RPC) sendGroup(ctx context.Context, g *group, requests []*request) []answer {
	size := uint64(len(requests))
	trial, start := size > max(g.node.batchLimit.Proven(), 1), time.Now()
	if trial { // an endpoint can also refuse a batch by saying nothing
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 8*time.Duration(g.lone.Load())+250*time.Millisecond)
		defer cancel()
	}
	answers := c.exchange(ctx, g.node, parcel{requests: requests, batch: size > 1})
	g.timed(size, time.Since(start), answers[0].own)
	g.node.noteAutoBatch(answers, trial)
	return answers
}

// timed learns from how long a request of that size took, or went unanswered.
func (g *group) timed(size uint64, took time.Duration, answered bool) {
	lone := time.Duration(g.lone.Load())
	if size == 1 && answered {
		if lone > 0 { // one late reply must not excuse slow batches
			took = min(took, 2*lone)
		}
		g.lone.Store(int64(max(took, 1)))
	}
	switch {
	case g.quick == nil:
	case size > 1 && took > lone+lone/8+batchSlack:
		g.quick.Refused(size)
	case answered:
		g.quick.Worked(size)
	}
}

// chance is the failures that say nothing of a size that has worked before.
var chance = []Class{rotation.Server, rotation.Timeout, rotation.Reset}

// noteAutoBatch teaches the endpoint's limit, and marks the calls that may have failed only for being in a batch.
func (n *node) noteAutoBatch(answers []answer, trial bool) {
	ran := func(a answer) bool { return a.Class == rotation.OK || a.Class == rotation.Missing || a.reverted }
	size, served := uint64(len(answers)), slices.ContainsFunc(answers, ran)
	refused, reported := false, false
	for i := range answers {
		a := &answers[i]
		switch {
		case ran(*a):
			continue
		case a.Class == rotation.Connection || a.Class == rotation.Resources:
		case a.Class == rotation.RateLimit: // sending them singly would only add to it
			refused = refused || trial
		case trial, size > 1 && (a.Class == rotation.TooLarge || !a.own && !slices.Contains(chance, a.Class)):
			// An endpoint can refuse a batch in any words. Alone, the call gets its true answer.
			refused = refused || !a.own || !a.Class.Final() || !served
			a.Class = rotation.Resized
			continue
		}
		if !a.own && !reported {
			n.batchLimit.Shaken()
		}
		a.Shared, reported = reported, true
	}
	switch {
	case refused && size > 1:
		n.batchLimit.Refused(size)
	case served:
		n.batchLimit.Worked(size)
	}
}
