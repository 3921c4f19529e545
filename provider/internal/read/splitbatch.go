package read

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxPieces bounds the pieces of one batch that are under way at a time.
const maxPieces = 4

// SplitBatch is the stage that cuts a caller's batch into pieces that an
// endpoint takes. Each piece is a call of its own to the next stage.
type SplitBatch struct {
	Next   call.Handler
	Router Router
	// Timeout bounds all pieces together, if the context has no deadline.
	Timeout rotation.Limits
}

// Handle implements call.Handler.
func (s *SplitBatch) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if !b.Array || b.Endpoint != "" {
		return s.Next.Handle(ctx, b)
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout.For(b.Heavy()))
		defer cancel()
	}
	replies := make([]call.Reply, len(b.Requests))
	unsent := make([]int, len(b.Requests))
	for i := range unsent {
		unsent[i] = i
	}
	// The loop ends because size halves at each refusal, and a lone request is not Splittable.
	size := uint64(len(unsent))
	for round := 0; len(unsent) > 0; round++ {
		n := s.sizingEndpoint(b)
		size = min(size, n.BatchLimit.Size(), n.PacedBatch())
		count := len(unsent)
		if size > max(n.BatchLimit.Proven(), 1) {
			count = min(count, int(size)) // one piece tries the new size before the rest follow
		}
		pieces := slices.Collect(slices.Chunk(unsent[:count], int(size)))
		// A caller's batch of one goes as an array, unless that has been refused.
		s.send(ctx, b, pieces, replies, len(b.Requests) == 1 && round == 0)

		var refused []int
		for _, piece := range pieces {
			for _, i := range piece {
				if replies[i].Oversize {
					refused = append(refused, i)
					size = min(size, uint64(len(piece)+1)/2)
				}
			}
		}
		unsent = append(refused, unsent[count:]...)
	}
	return replies
}

// send fills in the replies of the pieces, each of which is a list of indexes in b.
func (s *SplitBatch) send(ctx context.Context, b call.Batch, pieces [][]int, replies []call.Reply, alwaysArray bool) {
	var sending errgroup.Group
	sending.SetLimit(maxPieces)
	for _, indexes := range pieces {
		sending.Go(func() error {
			piece := b.Pick(indexes)
			piece.Array = alwaysArray || len(indexes) > 1
			piece.Splittable = piece.Array
			for i, reply := range s.sendPiece(ctx, piece) {
				replies[indexes[i]] = reply
			}
			return nil
		})
	}
	_ = sending.Wait() // failures are in the replies
}

// sendPiece also marks a piece as Oversize if it is refused in unknown words, and its first request fares better alone.
func (s *SplitBatch) sendPiece(ctx context.Context, piece call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, piece)
	first := replies[0]
	alike := func(reply call.Reply) bool {
		return refusedVaguely(reply) && (reply.BatchWide || reply.Class != rotation.Answer && len(replies) > 1)
	}
	if !piece.Array || first.Oversize || slices.ContainsFunc(replies, func(reply call.Reply) bool { return !alike(reply) }) {
		return replies
	}
	if lone := s.Next.Handle(ctx, call.One(piece.Requests[0]))[0]; lone.Class == first.Class && !lone.Reverted || !isFinal(lone) && !lone.Class.Tentative() {
		return replies
	}
	if n := s.Router.Pool.Named(first.Endpoint); n != nil {
		n.BatchLimit.Refused(uint64(len(replies)))
	}
	for i := range replies {
		replies[i].Oversize = true
	}
	return replies
}

// sizingEndpoint returns the endpoint whose limits decide the size of the
// pieces. That is the one which the batch would try first, unless one that
// suits it as well has a RateLimit that allows larger pieces.
func (s *SplitBatch) sizingEndpoint(b call.Batch) *node.Node {
	candidates := s.Router.candidates(b)
	best := candidates[0]
	if best.PacedBatch() >= uint64(len(b.Requests)) {
		return best
	}
	route := s.Router.route(b)
	for _, n := range candidates {
		if n.Tier == best.Tier && route.rank(n) == route.rank(best) && n.PacedBatch() > best.PacedBatch() {
			best = n
		}
	}
	return best
}
