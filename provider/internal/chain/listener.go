package chain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/rpc"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const subscribe = "eth_subscribe"

// Listener makes subscriptions on the WebSocket endpoints: to new heads for the follower, and to pending transactions.
type Listener struct {
	Pool     *node.Pool
	Identity *Identity
	Heads    *heads.Tracker
	Quirks   *verify.Quirks
	Logger   zerolog.Logger

	lastFailed atomic.Pointer[node.Node] // the next subscription tries it last
}

// ErrNoWebSocket is the error of a subscription that needs a WebSocket endpoint, on a list that has none.
var ErrNoWebSocket = fmt.Errorf("%w: the list has no ws or wss URL that serves reads", rpc.ErrNotificationsUnsupported)

// Listen implements follow.Listener.
func (l *Listener) Listen(ctx context.Context, onHead func(b *follow.Block, sound bool) bool) {
	if len(l.Pool.Usable(l.rank)) == 0 {
		return
	}
	if wait, err := l.Subscribe(ctx, `["newHeads"]`, func(n *node.Node, result []byte) { l.heard(n, result, onHead) }); err == nil {
		wait(ctx)
	}
}

// Subscribe starts a subscription on the best endpoint that takes it. Notify gets the result of each
// notification, and must not block. The caller must call wait, which ends the subscription when it returns.
func (l *Listener) Subscribe(ctx context.Context, params string, notify func(from *node.Node, result []byte)) (wait func(context.Context), err error) {
	if !slices.ContainsFunc(l.Pool.Nodes(), func(n *node.Node) bool { return l.rank(n) != rotation.Ineligible }) {
		return nil, ErrNoWebSocket
	}
	var from *node.Node
	subscription := rotation.Call[*node.Node]{Kind: subscribe + " " + params, Method: subscribe, Mode: rotation.Repeat, FailFast: true, Rank: l.rank}
	socket, err := rotation.Do(ctx, l.Pool.Rotor, subscription, func(ctx context.Context, n *node.Node) (*wire.Socket, rotation.Verdict) {
		from = n
		return l.subscribe(ctx, n, params, notify)
	})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) {
		defer socket.Close()
		l.waitForEnd(ctx, from, socket)
		if cause := context.Cause(ctx); cause == nil || errors.Is(cause, follow.ErrStalled) {
			l.lastFailed.Store(from)
			l.Logger.Warn().Str("endpoint", from.Name).Bool("stalled", cause != nil).Msg("subscription is lost")
		}
	}, nil
}

func (l *Listener) heard(n *node.Node, header []byte, onHead func(b *follow.Block, sound bool) bool) {
	b, err := ParseBlock(header)
	if err != nil {
		return
	}
	b.Transactions = nil // a notification's list cannot be relied on
	// Some nodes leave members out of a notification, and its header would then have the wrong hash.
	sound := l.Quirks.Waived(dialect.ShapeBlock, verify.BlockHash) || verify.HeaderHashes(b.JSON)
	if onHead(b, sound && !n.Head.Forked()) {
		l.Heads.RecordNewest(&n.Head, b.Number, MadeAt(b.JSON))
		l.Heads.RecordHas(&n.Head, b.Number)
		l.Heads.RecordServed(&n.Head, b.Number)
		l.Heads.RecordSeen(b.Number, false)
	}
}

func (l *Listener) rank(n *node.Node) rotation.Rank {
	switch {
	case n.WriteOnly || n.Head.Forked() || !endpoint.IsWebSocket(n.Parsed):
		return rotation.Ineligible
	case n == l.lastFailed.Load():
		return rotation.LastResort
	}
	return node.FreshFirst(n)
}

func (l *Listener) subscribe(ctx context.Context, n *node.Node, params string, notify func(*node.Node, []byte)) (*wire.Socket, rotation.Verdict) {
	if v := l.Identity.Verify(ctx, n); v.Class != rotation.OK {
		return nil, v
	}
	request := call.NewRequest(dialect.Ethereum, subscribe, []byte(params))
	socket, reply := n.Subscribe(ctx, request, func(message []byte) {
		notify(n, jsonrpc.Field(jsonrpc.Field(message, "params"), "result"))
	})
	// However a node words its refusal, another endpoint should be tried.
	if _, refused := errors.AsType[rpc.Error](reply.Err); refused && (reply.Class.Final() || reply.Class.Tentative()) {
		reply.Class = rotation.Unsupported
	}
	return socket, reply.Verdict
}

// waitForEnd returns when the socket breaks, ctx ends, or n leaves the list or the chain.
func (l *Listener) waitForEnd(ctx context.Context, n *node.Node, socket *wire.Socket) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for l.Pool.Has(n) && !n.Head.Forked() {
		select {
		case <-ticker.C:
		case <-socket.Broken():
			return
		case <-ctx.Done():
			return
		}
	}
}
