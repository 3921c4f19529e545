package read

import (
	"context"
	"errors"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errForked = errors.New("most endpoints have other blocks than this one")

// Canonical is the stage that refuses the answers of an endpoint on a minority fork.
// A recent receipt waits until the other endpoints have been asked about its block.
type Canonical struct {
	Next  call.Handler
	Node  *node.Node
	Forks *chain.Forks
}

// Handle implements call.Handler.
func (s *Canonical) Handle(ctx context.Context, b call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, b)
	for i, r := range b.Requests {
		if answersRead(r, replies[i]) && !s.believed(ctx, r, replies[i]) {
			verdict := rotation.Verdict{Class: rotation.Behind, Err: errForked}
			if ctx.Err() != nil {
				verdict = rotation.Verdict{Class: rotation.Timeout, Err: ctx.Err(), OfRequest: true}
			}
			replies[i] = call.Reply{Verdict: verdict}
		}
	}
	return replies
}

func (s *Canonical) believed(ctx context.Context, r *call.Request, reply call.Reply) bool {
	if r.Method.Shape == dialect.ShapeReceipt && reply.ShowsBlock {
		hash, _ := dialect.Hash(jsonrpc.Field(reply.Result, "blockHash"))
		if !s.Forks.Confirms(ctx, s.Node, reply.Block, hash) {
			return false
		}
	} else if r.Target.At != dialect.AtNone && s.Node.Head.Head() > 0 {
		s.Forks.Tick(ctx, s.Node)
	}
	return !s.Node.Head.Forked()
}
