package read

import (
	"context"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Preconfirmed is the stage that keeps a receipt of a block which is still being built, as with
// flashblocks, from counting as a head. Such a receipt can have a block hash like any other.
type Preconfirmed struct {
	Next  call.Handler
	Node  *node.Node
	Heads *heads.Tracker
}

// Handle implements call.Handler.
func (s *Preconfirmed) Handle(ctx context.Context, b call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, b)
	for i, r := range b.Requests {
		reply := &replies[i]
		ofTransaction := r.Method.ByHash || r.IsWrite()
		if ofTransaction && reply.Class == rotation.OK && reply.ShowsBlock && !s.sealed(ctx, r, *reply) {
			reply.Block, reply.ShowsBlock = 0, false
		}
	}
	return replies
}

// sealed is false if the endpoint keeps giving the receipt beside a lower head.
func (s *Preconfirmed) sealed(ctx context.Context, r *call.Request, reply call.Reply) bool {
	source := &s.Node.Head
	reached := func() bool { return reply.Block <= max(source.Head(), s.Heads.Tip()) }
	if reached() || s.Node.HidesHead() || s.Heads.Check(source).Wait(ctx) != nil || reached() {
		return ctx.Err() == nil
	}
	hash := jsonrpc.Param(r.Params, 0)
	if r.IsWrite() {
		hash = jsonrpc.Field(reply.Result, "transactionHash")
	}
	again := call.NewRequest(dialect.Ethereum, "eth_getTransactionReceipt", jsonrpc.List([][]byte{hash}))
	again.WithHead = true
	// Behind a load balancer, a node that lags has given the head. It then lacks the receipt too.
	const tries = 4
	for range tries {
		if got := s.Node.Ask(ctx, again); !got.HasHead || got.Head >= reply.Block || !got.ShowsBlock {
			return true
		}
	}
	return false
}
