package node

import (
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// PacedBatch is the largest batch that keeps to the endpoint's RateLimit: a tenth of a second's worth.
func (n *Node) PacedBatch() uint64 {
	if n.RateLimit == 0 {
		return call.MaxBatch
	}
	return uint64(min(max(n.RateLimit/10, 1), call.MaxBatch))
}

// learnLimits updates BatchLimit or RangeLimit from the replies to a batch or
// range that could be split. A refusal of batches as such becomes TooLarge, so that the batch is split.
func (n *Node) learnLimits(b call.Batch, replies []call.Reply) {
	served, refused := false, false
	for i := range replies {
		reply := &replies[i]
		if b.Array && reply.BatchWide && reply.Class == rotation.Unsupported {
			reply.Class = rotation.TooLarge
		}
		// In a batch, a heavy call may be too large by itself, which says nothing of batches.
		ownSize := b.Array && !reply.BatchWide && b.Requests[i].Method.Heavy
		served = served || reply.Class == rotation.OK
		refused = refused || reply.Class == rotation.TooLarge && !ownSize
	}
	learnt, size := &n.RangeLimit, b.Requests[0].Span
	if b.Array {
		learnt, size = &n.BatchLimit, uint64(len(b.Requests))
	}
	switch {
	case size == 0: // a range of unknown length
	case refused:
		learnt.Refused(size)
	case served:
		learnt.Worked(size)
	}
}
