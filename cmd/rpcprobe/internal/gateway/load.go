package gateway

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/fleet"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
)

func label(name string) string { return cmp.Or(name, "default") }

func (g *Gateway) logOf(in input.Chain) zerolog.Logger {
	return g.cfg.Log.With().Str("chain", label(in.Name)).Logger()
}

// borrow returns the chain on the outbox's client, or nil if the outbox does not have it.
func (g *Gateway) borrow(in input.Chain) *chain {
	if g.apiConn == nil {
		return nil
	}
	shared, err := g.apiConn.Chain(in.Name)
	if err != nil {
		return nil
	}
	c := g.newChain(in)
	c.RPC, c.client, c.borrowed = shared.Provider.RPC, shared.Provider, true
	return c
}

func (g *Gateway) newChain(in input.Chain) *chain {
	return &chain{Chain: in, dialect: dialect.Named(string(in.Family)), log: g.logOf(in)}
}

func (c *chain) close() {
	if !c.borrowed {
		c.Close()
	}
}

func (g *Gateway) dial(ctx context.Context, in input.Chain, firstLoad bool) (c *chain, err error) {
	if borrowed := g.borrow(in); borrowed != nil && firstLoad {
		return borrowed, nil
	}
	c, cfg := g.newChain(in), g.Instrument(in)
	if in.Family != provider.Ethereum {
		c.RPC, err = cfg.DialRPC(ctx, in.Family)
		return c, err
	}
	client, err := cfg.Dial(ctx)
	if err == nil {
		c.RPC, c.client = client.RPC, client
	}
	return c, err
}

// Load serves the chains in place of the last, and drops no call. On an error, nothing changes. One runs at a time.
func (g *Gateway) Load(ctx context.Context, chains []input.Chain) (err error) {
	g.mu.RLock()
	old := g.chains
	g.mu.RUnlock()
	fresh := map[string]*chain{}
	defer func() {
		for _, c := range fresh {
			c.close()
		}
	}()
	if err := checkBorrowed(old, chains); err != nil {
		return err
	}
	for _, in := range chains {
		if err := CheckName(in.Name); err != nil {
			return err
		}
		c, err := g.dial(ctx, in, old == nil)
		if err != nil {
			return fmt.Errorf("chain %s: %w", label(in.Name), err)
		}
		fresh[in.Name] = c
		if old[in.Name] == nil || in.Config.ChainID != 0 {
			continue
		}
		// A client that is kept goes on checking its endpoints against its chain, but a new one would take any.
		if kept := old[in.Name]; !kept.differsOnlyInEndpoints(in) && kept.Status().Network != "" && c.Status().Network == "" {
			return fmt.Errorf("chain %s: none of its endpoints says which chain it serves; set chain_id, or reload once one does", label(in.Name))
		}
		if otherNetworks(old[in.Name], c) {
			was, now := old[in.Name].Status().Network, c.Status().Network
			return fmt.Errorf("chain %s: its new endpoints serve chain %s, not %s; if that is meant, set chain_id or restart", label(in.Name), now, was)
		}
	}
	next := map[string]*chain{}
	for name, c := range fresh {
		// A client that only gets other endpoints keeps its health and its memory of nonces.
		if kept := old[name]; kept != nil && kept.differsOnlyInEndpoints(c.Chain) {
			err := kept.SetEndpoints(strings.Join(c.Config.URLs, "\n"), c.Config.Endpoints...)
			if err != nil && kept.borrowed {
				kept.log.Error().Err(err).Msg("the chain keeps its old endpoints")
			}
			if err == nil || kept.borrowed {
				next[name] = kept
				continue
			}
		}
		next[name] = c
		c.inheritFilters(old[name])
		if g.cfg.Fleet != nil {
			c.member = fleet.Join(g.cfg.Fleet, c.RPC, g.cfg.Log)
		}
		delete(fresh, name)
	}
	g.swap(next)
	return nil
}

// CheckName fails for a name under which no chain can be served.
func CheckName(name string) error {
	if slices.Contains([]string{"healthz", "status", "metrics"}, name) {
		return fmt.Errorf("a chain cannot be named %s, which is a path of the gateway's own", name)
	}
	return nil
}

// inheritFilters takes over the filters and subscriptions of the chain that c replaces, unless that was another chain.
func (c *chain) inheritFilters(old *chain) {
	switch {
	case c.client == nil:
	case old == nil || old.filters == nil || otherNetworks(old, c):
		c.filters = newFilters(c.client, c.log)
	default:
		c.filters = old.filters
		c.filters.hub.SetClient(c.client)
	}
}

func otherNetworks(a, b *chain) bool {
	first, second := a.Status().Network, b.Status().Network
	return first != second && first != "" && second != ""
}

// checkBorrowed refuses a reload that would replace a client of the outbox.
func checkBorrowed(old map[string]*chain, chains []input.Chain) error {
	for name, c := range old {
		stays := slices.ContainsFunc(chains, func(in input.Chain) bool { return in.Name == name && c.differsOnlyInEndpoints(in) })
		if c.borrowed && !stays {
			return fmt.Errorf("chain %s: the outbox uses it, so only its endpoints can change without a restart", name)
		}
	}
	return nil
}

func (c *chain) differsOnlyInEndpoints(in input.Chain) bool {
	return c.Family == in.Family && reflect.DeepEqual(withoutEndpoints(c.Config), withoutEndpoints(in.Config))
}

func withoutEndpoints(cfg ledgerconn.ChainConfig) ledgerconn.ChainConfig {
	cfg.URLs, cfg.Endpoints = nil, nil
	return cfg
}

func (g *Gateway) swap(next map[string]*chain) {
	g.mu.Lock()
	old := g.chains
	g.chains = next
	g.mu.Unlock()
	for name, c := range old {
		g.metrics.Watch(label(name), nil)
		if successor := next[name]; successor != c {
			g.retiring.Go(func() {
				c.users.Wait()
				if c.filters != nil && (successor == nil || successor.filters != c.filters) {
					c.filters.close()
				}
				if c.member != nil {
					c.member.Leave()
				}
				c.close()
			})
		}
	}
	for name, c := range next {
		g.metrics.Watch(label(name), c.RPC)
	}
}
