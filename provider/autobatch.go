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
	firstCheapBatch, firstContractBatch, maxAutoBatch = 16, 2, 100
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
	// runs says that they are calls of a contract, whose cost can vary.
	runs bool
	// limit is what a batch can hold. Cheap methods share one. Callers' own batches never
	// use it, as it also falls for reasons that are no refusal.
	limit *limit.Limit
}

// groups holds an endpoint's, by name. It starts afresh when it is full.
type groups struct {
	byName sync.Map
	count  atomic.Int64
	cheap  limit.Limit
}

func (c *RPC) groupOf(n *node, r *request) *group {
	name := r.name
	if r.method.Runs {
		name = dialect.Function(r.params)
	}
	if known, ok := n.groups.byName.Load(name); ok {
		return known.(*group)
	}
	g := &group{node: n, runs: r.method.Runs, limit: &n.groups.cheap}
	if g.runs {
		g.limit = new(limit.Limit)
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
	g := c.groupOf(n, r)
	// If a neighbour turns out to be slow, there must be time to leave it and go alone.
	if deadline, ok := ctx.Deadline(); g.runs && ok && time.Until(deadline) < 2*g.patience() {
		return c.sendGroup(ctx, g, []*request{r})[0]
	}
	a, ok := g.Do(ctx, r)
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
	proven, first := min(g.limit.Proven(), maxAutoBatch), uint64(firstCheapBatch)
	if g.runs {
		first = firstContractBatch
	}
	return int(proven), int(min(g.limit.Size(), g.node.batchLimit.Size(), max(2*proven, first), maxAutoBatch))
}

// patience is how long a batch is waited for, if it may itself be the cause of the wait.
func (g *group) patience() time.Duration {
	return 8*time.Duration(g.lone.Load()) + 250*time.Millisecond
}

// sendGroup sends a batch that the callers did not ask for, so it must never be what fails them.
func (c *RPC) sendGroup(ctx context.Context, g *group, requests []*request) []answer {
	size := uint64(len(requests))
	trial, start := size > max(g.limit.Proven(), 1), time.Now()
	if trial || g.runs && size > 1 { // an endpoint can also refuse a batch by saying nothing
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.patience())
		defer cancel()
	}
	answers := c.exchange(ctx, g.node, parcel{requests: requests, batch: size > 1})
	took, lone := time.Since(start), time.Duration(g.lone.Load())
	if size == 1 && answers[0].own {
		if lone > 0 { // one late reply must not excuse slow batches
			took = min(took, 2*lone)
		}
		g.lone.Store(int64(max(took, 1)))
	}
	g.learn(answers, trial, g.runs && size > 1 && took > lone+lone/8+batchSlack)
	return answers
}

// chance is the failures that say nothing of a size that has worked before.
var chance = []Class{rotation.Server, rotation.Timeout, rotation.Reset}

// learn teaches the limit, and marks the calls that may have failed only for being in a batch.
func (g *group) learn(answers []answer, trial, slow bool) {
	ran := func(a answer) bool {
		return a.Class == rotation.OK || a.Class == rotation.Missing || a.own && a.reverted
	}
	size, served := uint64(len(answers)), slices.ContainsFunc(answers, ran)
	refused, reported := slow, false
	for i := range answers {
		a := &answers[i]
		switch {
		case ran(*a):
			continue
		case a.Class == rotation.Connection || a.Class == rotation.Resources:
		case a.Class == rotation.RateLimit: // sending them singly would only add to it
			refused = refused || trial
		case trial, slow && a.Class == rotation.Timeout, size > 1 && (a.Class == rotation.TooLarge || !a.own && !slices.Contains(chance, a.Class)):
			// An endpoint can refuse a batch in any words. Alone, the call gets its true answer.
			refused = refused || !a.own || !a.Class.Final() || !served
			a.Class = rotation.Resized
			continue
		}
		if !a.own && !reported {
			g.limit.Shaken()
		}
		a.Shared, reported = reported, true
	}
	switch {
	case refused && size > 1:
		g.limit.Refused(size)
	case served:
		g.limit.Worked(size)
	}
}
