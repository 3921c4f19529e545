// Package gateway puts the rotating client behind a local JSON-RPC URL for each chain. It adds no retry of its own.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/fleet"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/metrics"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Config is what a reload does not change.
type Config struct {
	Token   string   // that callers must show, if set
	Allowed []string // privileged methods that pass
	// Timeout bounds a read or a synchronous send, in place of the client's own limits.
	Timeout time.Duration
	Fleet   redis.Cmdable
	Log     zerolog.Logger
}

// Gateway is an http.Handler.
type Gateway struct {
	cfg     Config
	metrics *metrics.Collector
	scrape  http.Handler
	writes  *writes
	// Requests and the bytes of their bodies that are being handled.
	requests, bytes *semaphore.Weighted
	sockets         *semaphore.Weighted
	memory          *memory
	retiring        sync.WaitGroup
	closing         context.Context // ends when Close begins
	stop            context.CancelFunc

	mu     sync.RWMutex
	chains map[string]*chain
}

// chain is one client, and the requests that are using it.
type chain struct {
	input.Chain
	*provider.RPC
	dialect *dialect.Dialect
	log     zerolog.Logger
	// client and filters are nil unless it is an Ethereum one. The filters pass to the chain that replaces it.
	client  *provider.Client
	filters *filters
	member  *fleet.Member
	users   sync.WaitGroup

	checking sync.Mutex
	checkAt  time.Time // when checked no longer holds
	checked  error
}

// New returns a Gateway that serves nothing until Load.
func New(cfg Config) *Gateway {
	g := &Gateway{cfg: cfg, metrics: metrics.New(), writes: newWrites(), requests: semaphore.NewWeighted(maxRequests), bytes: semaphore.NewWeighted(maxBodies)}
	g.sockets, g.memory = semaphore.NewWeighted(maxSockets), newMemory()
	g.closing, g.stop = context.WithCancel(context.Background())
	registry := prometheus.NewRegistry()
	registry.MustRegister(g.metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	g.scrape = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return g
}

func label(name string) string { return cmp.Or(name, "default") }

func (g *Gateway) dial(ctx context.Context, in input.Chain) (c *chain, err error) {
	c = &chain{Chain: in, dialect: dialect.Named(string(in.Family)), log: g.cfg.Log.With().Str("chain", label(in.Name)).Logger()}
	cfg := in.Config
	cfg.Options = append(slices.Clone(cfg.Options),
		provider.WithHook(g.metrics.Hook(label(in.Name))), provider.WithLogger(c.log))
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
			c.Close()
		}
	}()
	for _, in := range chains {
		if err := CheckName(in.Name); err != nil {
			return err
		}
		c, err := g.dial(ctx, in)
		if err != nil {
			return fmt.Errorf("chain %s: %w", label(in.Name), err)
		}
		fresh[in.Name] = c
		if old[in.Name] == nil || in.Config.ChainID != 0 {
			continue
		}
		if otherNetworks(old[in.Name], c) {
			was, now := old[in.Name].Status().Network, c.Status().Network
			return fmt.Errorf("chain %s: its new endpoints serve chain %s, not %s; if that is meant, set chain_id or restart", label(in.Name), now, was)
		}
	}
	next := map[string]*chain{}
	for name, c := range fresh {
		// A client that only gets other endpoints keeps its health and its memory of nonces.
		if kept := old[name]; kept != nil && kept.Family == c.Family && reflect.DeepEqual(withoutEndpoints(kept.Config), withoutEndpoints(c.Config)) &&
			kept.SetEndpoints(strings.Join(c.Config.URLs, "\n"), c.Config.Endpoints...) == nil {
			next[name] = kept
			continue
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
				c.Close()
			})
		}
	}
	for name, c := range next {
		g.metrics.Watch(label(name), c.RPC)
	}
}

// Close waits for the requests under way, and closes the WebSockets.
func (g *Gateway) Close() {
	g.stop()
	_ = g.sockets.Acquire(context.Background(), maxSockets) // each is closed within writeLimit
	defer g.sockets.Release(maxSockets)
	g.swap(nil)
	g.retiring.Wait()
}

// Names lists the chains.
func (g *Gateway) Names() []string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Sorted(maps.Keys(g.chains))
}

// use returns the chain at a path, if any. The caller must call its users.Done.
func (g *Gateway) use(path string) *chain {
	g.mu.RLock()
	defer g.mu.RUnlock()
	name := strings.Trim(path, "/")
	c := g.chains[name]
	if name == "" && len(g.chains) == 1 {
		c = slices.Collect(maps.Values(g.chains))[0]
	}
	if c != nil {
		c.users.Add(1)
	}
	return c
}
