package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// stragglerWait is how long an election waits for its first vote, and then for the rest.
	stragglerWait = time.Second
	// longAbsence is shorter than the life of an idle connection, so a server
	// cannot be swapped without either a lost connection or an absence.
	longAbsence = time.Minute
)

var errUnidentified = errors.New("did not name its chain in time")

// identity is an endpoint's word on its chain. It holds until a connection is lost.
type identity struct {
	chain  uint64 // 0 for a relay that does not say
	losses uint64
}

// chainChoice is the chain that the client serves.
type chainChoice struct {
	id       atomic.Uint64 // 0 until decided
	election shared[error]

	mu    sync.Mutex
	fixed bool // by the user, or by a majority of the whole list
}

func (c *chainChoice) fix() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fixed = c.id.Load() != 0
}

// current returns what n said of its chain, if that still holds.
func (n *node) current() *identity {
	id := n.identity.Load()
	if id == nil || id.losses != n.wire.Losses() || time.Now().Unix()-n.heardAt.Load() >= int64(longAbsence/time.Second) {
		return nil
	}
	return id
}

// verify makes sure that n is on the client's chain. Its verdict is NotSent,
// as the caller's own request has not left.
func (c *RPC) verify(ctx context.Context, n *node) rotation.Verdict {
	if n.current() == nil {
		// To the caller this is part of connecting; the check itself may take longer.
		waitCtx, cancel := context.WithTimeout(ctx, n.spec.Timeouts.Connect+stragglerWait)
		v, ok := c.identify(n).wait(waitCtx)
		cancel()
		if !ok {
			v = rotation.Verdict{Class: rotation.Connection, Err: errUnidentified}
		}
		if v.NotSent = true; v.Class != rotation.OK {
			return v
		}
	}
	return c.admit(ctx, n)
}

// admit compares what n last said with the client's chain, electing that if need be.
func (c *RPC) admit(ctx context.Context, n *node) rotation.Verdict {
	if c.chain.id.Load() == 0 {
		if err := c.elect(ctx); ctx.Err() != nil {
			return rotation.Verdict{Class: rotation.Canceled, Err: err, NotSent: true}
		} else if err != nil {
			return rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
		}
	}
	return c.compare(n)
}

func (c *RPC) compare(n *node) rotation.Verdict {
	id, want := n.identity.Load(), c.chain.id.Load()
	if id == nil || id.chain == 0 || want == 0 || id.chain == want {
		return rotation.Verdict{Class: rotation.OK}
	}
	return rotation.Verdict{Class: rotation.WrongChain, Err: fmt.Errorf("%w: it serves chain %d, not %d", ErrWrongChain, id.chain, want), NotSent: true}
}

// identify asks n for its chain, and counts its vote.
func (c *RPC) identify(n *node) *job[rotation.Verdict] {
	return n.identifier.join(c, func() rotation.Verdict {
		ctx, cancel := context.WithTimeout(c.ctx, n.spec.Timeouts.Attempt)
		defer cancel()
		id := &identity{losses: n.wire.Losses()}
		a := c.ask(ctx, n, c.dialect.Identity, "[]")
		id.chain, _ = dialect.Quantity(a.result)
		switch refused := a.Class.Final() || a.Class.Tentative() || a.Class == rotation.Unsupported; {
		case a.Class == rotation.OK && id.chain != 0:
		case refused && n.spec.WriteOnly: // a relay may take nothing but sends, which name their chain themselves
		case a.Class == rotation.OK:
			return rotation.Verdict{Class: rotation.Server, Err: errors.New("its chain id is not a number")}
		default:
			return checkFailure(c.dialect.Identity, a.Verdict)
		}
		n.identity.Store(id)
		_ = c.count(false) // only an election whose time is up can fail
		return rotation.Verdict{Class: rotation.OK}
	})
}

// checkFailure is the verdict on an endpoint that failed a read which every endpoint can serve.
func checkFailure(method string, v rotation.Verdict) rotation.Verdict {
	switch v.Class {
	case rotation.Connection, rotation.Resources, rotation.Timeout, rotation.Reset, rotation.RateLimit, rotation.Quota, rotation.Auth:
	default:
		v.Class, v.Err = rotation.Server, fmt.Errorf("%s: %w", method, v.Err)
	}
	return v
}

// elect asks every endpoint for its chain, and returns once the chain is
// decided, or nobody has answered.
func (c *RPC) elect(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err, ok := c.chain.election.join(c, c.election).wait(ctx); ok {
		return err
	}
	return ctx.Err()
}

func (c *RPC) election() error {
	nodes := c.nodes()
	heard := make(chan *node, len(nodes))
	for _, n := range nodes {
		c.spawn(func() {
			if n.current() == nil {
				start := time.Now()
				v, _ := c.identify(n).wait(context.Background())
				if v.Class == rotation.OK {
					v = c.compare(n)
				}
				c.report(n, start, v)
			}
			heard <- n
		})
	}
	limit := time.NewTimer(stragglerWait)
	defer limit.Stop()
	voted := false
	for range nodes {
		select {
		case n := <-heard:
			id := n.identity.Load()
			if id != nil && id.chain != 0 && id.chain == c.chain.id.Load() {
				return nil
			}
			if id != nil && !voted {
				voted = true
				limit.Reset(stragglerWait)
			}
		case <-limit.C:
			return c.count(true)
		case <-c.ctx.Done():
			return ErrClosed
		}
	}
	return c.count(true)
}

// count decides the chain, if the votes allow, and bars the endpoints that are
// on another. A majority of the whole list decides for good. When the time is
// up, a majority of those that answered decides, until the whole list's says otherwise.
func (c *RPC) count(timeUp bool) error {
	nodes := c.nodes()
	voters, cast := map[uint64][]string{}, 0
	for _, n := range nodes {
		if id := n.identity.Load(); id != nil && id.chain != 0 {
			voters[id.chain] = append(voters[id.chain], n.label)
			cast++
		}
	}
	c.chain.mu.Lock()
	was := c.chain.id.Load()
	for chain, names := range voters {
		if whole := 2*len(names) > len(nodes); !c.chain.fixed && (whole || timeUp && was == 0 && 2*len(names) > cast) {
			c.chain.id.Store(chain)
			c.chain.fixed = whole
		}
	}
	now := c.chain.id.Load()
	c.chain.mu.Unlock()

	if now != was {
		c.changeChain(nodes, was, now)
	}
	switch {
	case !timeUp:
	case now == 0 && cast > 0:
		return fmt.Errorf("%w: no chain has a majority (%s); name the right one with WithChainID", ErrWrongChain, describe(voters))
	case cast == len(nodes) && len(voters[now]) == 0:
		return fmt.Errorf("%w: no endpoint serves chain %d (%s)", ErrWrongChain, now, describe(voters))
	}
	return nil
}

func (c *RPC) changeChain(nodes []*node, was, now uint64) {
	if was != 0 {
		c.cfg.logger.Error().Uint64("was", was).Uint64("chain", now).Msg("the majority of the endpoints is on another chain; following it")
		c.heads.Forget()
	}
	for _, n := range nodes {
		if v := c.compare(n); v.Class != rotation.OK {
			c.report(n, time.Now(), v)
		} else if was != 0 {
			c.rotor.Retry(n)
		}
	}
}

func describe(voters map[uint64][]string) string {
	var parts []string
	for _, chain := range slices.Sorted(maps.Keys(voters)) {
		names := voters[chain]
		parts = append(parts, fmt.Sprintf("chain %d: %s", chain, strings.Join(names[:min(len(names), 3)], ", ")))
	}
	return strings.Join(parts[:min(len(parts), 5)], "; ")
}
