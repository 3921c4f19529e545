package provider

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/batcher"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// The client's own batches start small, and double as they work. Nodes run a
// batch's calls one after another, so a larger one would only add to their wait.
const firstAutoBatch, maxAutoBatch = 16, 100

// chance is the failures that say nothing of a size that has worked before.
var chance = []Class{rotation.Server, rotation.Timeout, rotation.Reset}

// rides reports a request that may share a batch with others of its method.
func (r *request) rides(v *view) bool { return r.method.Cheap && !v.old && !r.readsPool() }

// share is exchange for one read, which joins others that are made at the same moment.
func (c *RPC) share(ctx context.Context, n *node, r *request) answer {
	b, ok := n.batchers.Load(r.name)
	if !ok {
		b, _ = n.batchers.LoadOrStore(r.name, &batcher.Batcher[*request, answer]{
			Send: func(ctx context.Context, requests []*request) []answer { return c.sendShared(ctx, n, requests) },
			Sizes: func() (known, worth int) {
				proven := min(n.batchLimit.Proven(), maxAutoBatch)
				if n.loneTook.Load() == 0 {
					return 1, 1
				}
				return int(proven), int(min(n.batchLimit.Size(), max(2*proven, firstAutoBatch), maxAutoBatch))
			},
		})
	}
	a, ok := b.(*batcher.Batcher[*request, answer]).Do(ctx, r)
	if !ok {
		err := fmt.Errorf("no reply in time: %w", ctx.Err())
		return answer{Verdict: rotation.Verdict{Class: rotation.Timeout, Err: err}, from: n}
	}
	return a
}

// sendShared sends a batch that the callers did not ask for, so it must never be what fails them.
func (c *RPC) sendShared(ctx context.Context, n *node, requests []*request) []answer {
	size := uint64(len(requests))
	proven := size <= n.batchLimit.Proven()
	trial, start := size > 1 && !proven, time.Now()
	if trial { // an endpoint can also refuse a batch by saying nothing
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 8*time.Duration(n.loneTook.Load())+250*time.Millisecond)
		defer cancel()
	}
	answers := c.exchange(ctx, n, parcel{requests: requests, batch: size > 1})
	if size == 1 && answers[0].own {
		n.loneTook.Store(int64(time.Since(start)) + 1)
	}
	served, refused, reported := false, false, false
	for i := range answers {
		a := &answers[i]
		switch a.Class {
		case rotation.OK, rotation.Missing:
			served = true
			continue
		case rotation.Connection, rotation.Resources:
		case rotation.RateLimit: // sending them singly would only add to it
			refused = refused || trial
		default:
			// An endpoint can refuse a batch in any words. Alone, the call gets its true answer.
			if trial || size > 1 && (a.Class == rotation.TooLarge || !a.own && !slices.Contains(chance, a.Class)) {
				refused = refused || !a.own || !a.Class.Final() || !served
				a.Class = rotation.Resized
				continue
			}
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
	return answers
}
