package write

import (
	"context"
	"slices"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// broadcast sends a batch of transactions to every endpoint that its route allows. It returns
// once each transaction has been accepted somewhere, or once every send has ended.
func (s *Sender) broadcast(ctx context.Context, b call.Batch) []call.Reply {
	toRelays := s.toRelays(b)
	nodes := slices.DeleteFunc(slices.Clone(s.Pool.Nodes()), func(n *node.Node) bool { return n.WriteOnly != toRelays })
	if len(nodes) == 0 || ctx.Err() != nil {
		return s.sendInOrder(ctx, b) // which says why nothing can be sent
	}

	// The caller can end the sends only while it waits. Those that are slower than the first go on without it.
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	results := make(chan []call.Reply, len(nodes))
	for _, n := range nodes {
		one := b
		one.Endpoint = n.Name
		if !s.Group.Go(func() { results <- s.sendInOrder(sending, one) }) {
			refused, _ := b.Refuse(rotation.ErrClosed)
			results <- refused
		}
	}

	best := <-results
	for range len(nodes) - 1 {
		if !slices.ContainsFunc(best, func(r call.Reply) bool { return r.Err != nil }) {
			break
		}
		for i, reply := range <-results {
			if reach(reply) > reach(best[i]) {
				best[i] = reply
			}
		}
	}
	return best
}

// reach is higher for a send that is more likely to have put its transaction in a pool.
func reach(reply call.Reply) int {
	return slices.Index([]call.Outcome{call.NotSent, call.Rejected, call.Unknown, call.Accepted}, call.OutcomeOf(reply.Err))
}
