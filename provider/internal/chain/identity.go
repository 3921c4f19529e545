// Package chain knows which chain a client serves, and checks its endpoints
// against that: their identity, their heads, and their final block. It also
// reads blocks for the follower.
package chain

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errUnidentified = errors.New("did not name its chain in time")

// Identity is the chain that a client serves. The user names it, or the endpoints elect it.
type Identity struct {
	Pool    *node.Pool
	Heads   *heads.Tracker
	Group   *background.Group
	Dialect *dialect.Dialect
	Logger  zerolog.Logger

	election background.Single[error]

	mu    sync.Mutex
	name  atomic.Value // a string; written under mu
	fixed bool         // no later election may change the name
}

// Name returns the chain's id, genesis hash or name. It is empty until the chain is decided.
func (id *Identity) Name() string {
	name, _ := id.name.Load().(string)
	return name
}

// ID returns the chain's number, or 0 if it has none or is not decided.
func (id *Identity) ID() uint64 {
	number, _ := strconv.ParseUint(id.Name(), 10, 64)
	return number
}

// Require names the chain for good. With an empty name it leaves the chain to be elected.
func (id *Identity) Require(name string) {
	id.name.Store(name)
	id.Fix()
}

// Fix keeps the chain as it is, if it is decided, whatever endpoints say later.
func (id *Identity) Fix() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.fixed = id.Name() != ""
}

// Verify makes sure that n serves the client's chain, and asks it if need be.
// A failure is NotSent, because the request that waits for it has not left.
func (id *Identity) Verify(ctx context.Context, n *node.Node) rotation.Verdict {
	if !n.Identified() {
		// To the caller this is part of connecting, so it waits no longer than for that. The check itself goes on.
		waitCtx, cancel := context.WithTimeout(ctx, n.Timeouts.Connect+stragglerWait)
		v, ok := id.identify(waitCtx, n)
		cancel()
		if !ok {
			v = rotation.Verdict{Class: rotation.Connection, Err: errUnidentified}
		}
		if v.Class != rotation.OK {
			v.NotSent = true
			return v
		}
	}
	if id.Name() == "" {
		if err := id.Elect(ctx); ctx.Err() != nil {
			return rotation.Verdict{Class: rotation.Canceled, Err: err, NotSent: true}
		} else if err != nil {
			return rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
		}
	}
	return id.compare(n)
}

// VerifyForSigned is Verify for transactions that are signed for one chain. No other chain
// takes those, so a long silence of the endpoint is not worth a round trip before they leave.
func (id *Identity) VerifyForSigned(ctx context.Context, n *node.Node) rotation.Verdict {
	if n.ConnectedSinceIdentified() && id.Name() != "" {
		return id.compare(n)
	}
	return id.Verify(ctx, n)
}

// identify asks n for its chain, and counts its vote. It returns false if ctx ends first.
func (id *Identity) identify(ctx context.Context, n *node.Node) (rotation.Verdict, bool) {
	return n.Identifying.Do(ctx, id.Group, func() rotation.Verdict {
		v := n.Identify(id.Group.Context())
		if v.Class == rotation.OK {
			id.decide(countVotes(id.Pool.Nodes()), false)
		}
		return v
	})
}

// compare holds what n last said against the client's chain. It sends nothing.
func (id *Identity) compare(n *node.Node) rotation.Verdict {
	got, _ := n.Chain()
	want := id.Name()
	if got == "" || want == "" || got == want {
		return rotation.Verdict{Class: rotation.OK}
	}
	err := fmt.Errorf("%w: it serves chain %s, not %s", call.ErrWrongChain, got, want)
	return rotation.Verdict{Class: rotation.WrongChain, Err: err, NotSent: true}
}
