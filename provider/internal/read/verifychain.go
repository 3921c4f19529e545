package read

import (
	"context"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Verifier makes sure that an endpoint serves the client's chain. A *chain.Identity is one.
type Verifier interface {
	Verify(context.Context, *node.Node) rotation.Verdict
}

// VerifyChain is the stage that sends nothing to an endpoint of another chain.
type VerifyChain struct {
	Next     call.Handler
	Node     *node.Node
	Verifier Verifier
}

// Handle implements call.Handler.
func (s *VerifyChain) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if v := s.Verifier.Verify(ctx, s.Node); v.Class != rotation.OK {
		return call.FailAll(b, v)
	}
	return s.Next.Handle(ctx, b)
}

// RecheckChain is the stage that verifies the endpoint again if a connection
// was lost during the exchange, because the answers may be from a new server.
// It is nearer the node than Freshness, so that Freshness never learns a head from another chain.
type RecheckChain struct {
	Next     call.Handler
	Node     *node.Node
	Verifier Verifier
}

// Handle implements call.Handler.
func (s *RecheckChain) Handle(ctx context.Context, b call.Batch) []call.Reply {
	disconnects := s.Node.Disconnects()
	replies := s.Next.Handle(ctx, b)
	for i, reply := range replies {
		if !answersRead(b.Requests[i], reply) || disconnects == s.Node.Disconnects() {
			continue
		}
		if v := s.Verifier.Verify(ctx, s.Node); v.Class != rotation.OK {
			v.NotSent = false
			replies[i] = call.Reply{Verdict: v, BatchWide: true}
		} else {
			disconnects = s.Node.Disconnects()
		}
	}
	return replies
}

// answersRead reports a reply to a read that the caller would take as a fact about the chain.
func answersRead(r *call.Request, reply call.Reply) bool {
	return r.IsRead() && (reply.Class.Final() || reply.Class == rotation.Missing)
}
