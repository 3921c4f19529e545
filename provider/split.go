package provider

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxPieces bounds the pieces of one call that are under way at a time.
const maxPieces = 4

// favourite is the endpoint that a call would try first, or any if none is in service.
func (c *RPC) favourite(p parcel) *node {
	v := c.viewOf(p.requests)
	return slices.Concat(c.rotor.Usable(v.call(p)), c.nodes())[0]
}

// widest is the favourite, unless one that suits the batch as well has a rate limit that allows larger pieces.
func (c *RPC) widest(p parcel) *node {
	best := c.favourite(p)
	if best.paced() >= uint64(len(p.requests)) {
		return best
	}
	v := c.viewOf(p.requests)
	for _, n := range c.rotor.Usable(v.call(p)) {
		if n.spec.Tier == best.spec.Tier && v.rank(n) == v.rank(best) && n.paced() > best.paced() {
			best = n
		}
	}
	return best
}

// paced is the largest batch that keeps to the endpoint's rate limit: a tenth of a second's worth.
func (n *node) paced() uint64 {
	if n.spec.RateLimit == 0 {
		return maxBatch
	}
	return uint64(min(max(n.spec.RateLimit/10, 1), maxBatch))
}

// readBatch runs a batch of reads in pieces that the endpoint takes. Each piece is a call of its own.
func (c *RPC) readBatch(ctx context.Context, p parcel) ([]response, error) {
	ctx, cancel := c.bounded(ctx, p.heavy())
	defer cancel()
	var (
		responses = make([]response, len(p.requests))
		open      = make([]int, len(p.requests))
		size      = uint64(len(open))
		whole     error
		answered  bool
	)
	for i := range open {
		open[i] = i
	}
	// The pieces of a round are smaller than any that was refused, and one of a single read is not refused.
	for round := 0; len(open) > 0; round++ {
		first := c.widest(p)
		size = min(size, first.batchLimit.Size(), first.paced())
		// What an endpoint takes is learnt from one piece, before the rest are sent.
		count := len(open)
		if size > max(first.batchLimit.Proven(), 1) {
			count = min(count, int(size))
		}
		pieces := slices.Collect(slices.Chunk(open[:count], int(size)))
		failures := make([]error, len(pieces))
		run := func(at int) {
			piece := parcel{batch: len(pieces[at]) > 1 || len(p.requests) == 1 && round == 0}
			piece.splits = piece.batch
			for _, i := range pieces[at] {
				piece.requests = append(piece.requests, p.requests[i])
			}
			var got []response
			got, failures[at] = c.read(ctx, piece, nil)
			for j, i := range pieces[at] {
				responses[i] = got[j]
			}
		}
		var others errgroup.Group
		others.SetLimit(maxPieces - 1)
		for at := range pieces {
			if at == len(pieces)-1 || !others.TryGo(func() error { run(at); return nil }) {
				run(at)
			}
		}
		_ = others.Wait()

		var again []int
		for at, piece := range pieces {
			before := len(again)
			for _, i := range piece {
				if responses[i].oversize {
					again = append(again, i)
				}
			}
			switch refused := len(again) - before; {
			case refused > 0:
				size, answered = min(size, uint64(len(piece)+1)/2), answered || refused < len(piece)
			case failures[at] != nil:
				whole = failures[at]
			default:
				answered = true
			}
		}
		open = append(again, open[count:]...)
	}
	if answered {
		return responses, nil
	}
	return responses, whole
}

// bounded gives a call that is made of several the time limit of one.
func (c *RPC) bounded(ctx context.Context, heavy bool) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	} else if heavy {
		return context.WithTimeout(ctx, c.cfg.timeouts.HeavyCall)
	}
	return context.WithTimeout(ctx, c.cfg.timeouts.Call)
}

// noteSize teaches an endpoint's limits from its answers to a parcel that can be split.
func (n *node) noteSize(p parcel, answers []answer) {
	served, refused := false, false
	for i := range answers {
		a := &answers[i]
		if p.batch && !a.own && a.Class == rotation.Unsupported { // it takes no batches, or not this one
			a.Class = rotation.TooLarge
		}
		served = served || a.Class == rotation.OK
		// A call's own range or result says nothing of batches.
		refused = refused || a.Class == rotation.TooLarge && (!p.batch || !a.own || !p.requests[i].method.Heavy)
	}
	learnt, size := &n.batchLimit, uint64(len(p.requests))
	if !p.batch {
		learnt, size = &n.rangeLimit, p.requests[0].span
	}
	switch {
	case size == 0:
	case refused:
		learnt.Refused(size)
	case served:
		learnt.Worked(size)
	}
}
