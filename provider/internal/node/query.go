package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errRemoved = errors.New("the endpoint was removed from the list while the request waited for its turn")

// Check makes one read of the client's own, of the endpoint's chain, head or
// blocks. Calls wait for such reads, so they may run a little ahead of the
// RateLimit, and later calls make up for them. Ok says that the result was understood.
func Check[T any](ctx context.Context, n *Node, q dialect.Query[T]) (value T, ok bool, reply call.Reply) {
	return query(ctx, n, q, n.pool.Rotor.Borrow)
}

// Poll is Check for a read that is repeated, and so waits for its turn under the RateLimit.
func Poll[T any](ctx context.Context, n *Node, q dialect.Query[T]) (value T, ok bool, reply call.Reply) {
	return query(ctx, n, q, n.pool.Rotor.Wait)
}

func query[T any](ctx context.Context, n *Node, q dialect.Query[T], admit func(context.Context, *Node) error) (value T, ok bool, reply call.Reply) {
	reply = n.ask(ctx, call.NewRequest(n.dialect, q.Method, []byte(q.Params)), admit)
	if reply.Class == rotation.OK {
		value, ok = q.Read(reply.Result)
	}
	return value, ok, reply
}

// Ask is [Check] for a request that is already made.
func (n *Node) Ask(ctx context.Context, r *call.Request) call.Reply {
	return n.ask(ctx, r, n.pool.Rotor.Borrow)
}

func (n *Node) ask(ctx context.Context, r *call.Request, admit func(context.Context, *Node) error) call.Reply {
	own := *r
	own.Check = true
	b := call.One(&own)
	listed := n.pool.Has(n)
	err := admit(ctx, n)
	if err == nil && listed && !n.pool.Has(n) {
		err = errRemoved
	}
	if err != nil {
		// The cause is our own, and this class is not held against the endpoint.
		return call.FailAll(b, rotation.Verdict{Class: rotation.Resources, Err: err, NotSent: true})[0]
	}
	return n.Handle(ctx, b)[0]
}

// CheckFailed returns the verdict on an endpoint that failed a request which
// every working endpoint serves. An error that would otherwise count as an answer is then its fault.
func CheckFailed(what string, v rotation.Verdict) rotation.Verdict {
	switch v.Class {
	case rotation.Connection, rotation.Resources, rotation.Timeout, rotation.Reset, rotation.RateLimit, rotation.Quota, rotation.Auth:
	default:
		v.Class, v.Err = rotation.Server, fmt.Errorf("%s: %w", what, v.Err)
	}
	return v
}
