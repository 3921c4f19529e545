package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// stragglerWait is how long an election waits for its first vote, and then for the rest.
	stragglerWait = time.Second
	// longAbsence is shorter than the life of an idle connection, so a server
	// cannot be swapped without either a lost connection or an absence.
	longAbsence  = time.Minute
	maxChainName = 64
)

var errUnidentified = errors.New("did not name its chain in time")

// identity is an endpoint's word on its chain. It holds until a connection is lost.
type identity struct {
	chain  string // empty for a relay that does not say
	losses uint64
}

// chainChoice is the chain that the client serves.
type chainChoice struct {
	name     atomic.Value // a string, empty until decided
	election oneAtATime[error]

	mu    sync.Mutex
	fixed bool // by the user, or by a majority of the whole list
}

func (c *chainChoice) get() string { return c.name.Load().(string) }

// id is the chain's number, or 0 if it has none or is not decided.
func (c *chainChoice) id() uint64 { return chainID(c.get()) }

func chainID(name string) uint64 {
	id, _ := strconv.ParseUint(name, 10, 64)
	return id
}

func (c *RPC) chainOption() string {
	if c.dialect.Name == string(Ethereum) {
		return "WithChainID"
	}
	return "WithNetwork"
}

func (c *chainChoice) fix() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fixed = c.get() != ""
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
	if c.chain.get() == "" {
		if err := c.elect(ctx); ctx.Err() != nil {
			return rotation.Verdict{Class: rotation.Canceled, Err: err, NotSent: true}
		} else if err != nil {
			return rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
		}
	}
	return c.compare(n)
}

func (c *RPC) compare(n *node) rotation.Verdict {
	id, want := n.identity.Load(), c.chain.get()
	if id == nil || id.chain == "" || want == "" || id.chain == want {
		return rotation.Verdict{Class: rotation.OK}
	}
	return rotation.Verdict{Class: rotation.WrongChain, Err: fmt.Errorf("%w: it serves chain %s, not %s", ErrWrongChain, id.chain, want), NotSent: true}
}

// identify asks n for its chain, and counts its vote.
func (c *RPC) identify(n *node) *job[rotation.Verdict] {
	return n.identifier.join(c, func() rotation.Verdict {
		ctx, cancel := context.WithTimeout(c.ctx, n.spec.Timeouts.Attempt)
		defer cancel()
		id := &identity{losses: n.wire.Losses()}
		name, named, a := query(ctx, c, n, c.dialect.Identity)
		if named {
			id.chain = text.Clean(name, maxChainName)
		}
		switch refused := a.Class.Final() || a.Class.Tentative() || a.Class == rotation.Unsupported; {
		case a.Class == rotation.OK && id.chain != "":
		case refused && n.spec.WriteOnly: // a relay may take nothing but sends, which name their chain themselves
		case a.Class == rotation.OK:
			return rotation.Verdict{Class: rotation.Server, Err: errors.New("its reply does not name a chain")}
		default:
			return checkFailure(c.dialect.Identity.Method, a.Verdict)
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
			if id != nil && id.chain != "" && id.chain == c.chain.get() {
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
	voters, cast := map[string][]string{}, 0
	for _, n := range nodes {
		if id := n.identity.Load(); id != nil && id.chain != "" {
			voters[id.chain] = append(voters[id.chain], n.label)
			cast++
		}
	}
	c.chain.mu.Lock()
	was := c.chain.get()
	for chain, names := range voters {
		if whole := 2*len(names) > len(nodes); !c.chain.fixed && (whole || timeUp && was == "" && 2*len(names) > cast) {
			c.chain.name.Store(chain)
			c.chain.fixed = whole
		}
	}
	now := c.chain.get()
	c.chain.mu.Unlock()

	if now != was {
		c.changeChain(nodes, was, now)
	}
	switch {
	case !timeUp:
	case now == "" && cast > 0:
		return fmt.Errorf("%w: no chain has a majority (%s); name the right one with %s", ErrWrongChain, describe(voters), c.chainOption())
	case cast == len(nodes) && len(voters[now]) == 0:
		return fmt.Errorf("%w: no endpoint serves chain %s (%s)", ErrWrongChain, now, describe(voters))
	}
	return nil
}

func (c *RPC) changeChain(nodes []*node, was, now string) {
	if was != "" {
		c.cfg.logger.Error().Str("was", was).Str("chain", now).Msg("the majority of the endpoints is on another chain; following it")
		c.heads.Forget()
	}
	for _, n := range nodes {
		if v := c.compare(n); v.Class != rotation.OK {
			c.report(n, time.Now(), v)
		} else if was != "" {
			c.rotor.Retry(n)
		}
	}
}

func describe(voters map[string][]string) string {
	var parts []string
	for _, chain := range slices.Sorted(maps.Keys(voters)) {
		names := voters[chain]
		parts = append(parts, fmt.Sprintf("chain %s: %s", chain, strings.Join(names[:min(len(names), 3)], ", ")))
	}
	return strings.Join(parts[:min(len(parts), 5)], "; ")
}
