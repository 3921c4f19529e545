// Package gateway puts the rotating client behind a local JSON-RPC URL for each chain. It adds no retry of its own.
package gateway

import (
	"context"
	"maps"
	"net/http"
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
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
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
	aborted         context.Context // ends when Close has waited long enough for writes
	stop, abort     context.CancelFunc

	// These are set by Mount, before anything is served.
	api       http.Handler
	apiHealth func(context.Context) error
	apiConn   *ledgerconn.Conn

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
	// borrowed says that the client is the outbox's, which closes it.
	borrowed bool
	users    sync.WaitGroup

	checking sync.Mutex
	checkAt  time.Time // when checked no longer holds
	checked  error
}

// New returns a Gateway that serves nothing until Load.
func New(cfg Config) *Gateway {
	g := &Gateway{cfg: cfg, metrics: metrics.New(), writes: newWrites(), requests: semaphore.NewWeighted(maxRequests), bytes: semaphore.NewWeighted(maxBodies)}
	g.sockets, g.memory = semaphore.NewWeighted(maxSockets), newMemory()
	g.closing, g.stop = context.WithCancel(context.Background())
	g.aborted, g.abort = context.WithCancel(context.Background())
	registry := prometheus.NewRegistry()
	registry.MustRegister(g.metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	g.scrape = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return g
}

// Instrument returns a chain's configuration with the gateway's metrics and log.
func (g *Gateway) Instrument(in input.Chain) ledgerconn.ChainConfig {
	cfg := in.Config
	cfg.Options = append(slices.Clone(cfg.Options), provider.WithHook(g.metrics.Hook(label(in.Name))), provider.WithLogger(g.logOf(in)))
	return cfg
}

// Mount serves an outbox's API under /v1/, behind the token. The gateway then uses the clients
// of the outbox's Conn, so that the two share their rate limits and their knowledge. Call it before Load.
func (g *Gateway) Mount(service *payments.Service, conn *ledgerconn.Conn) {
	g.api, g.apiHealth, g.apiConn = service.Handler(), service.Health, conn
	g.metrics.WatchOutbox(service.Outbox())
}

// Close waits for the requests under way, and closes the WebSockets.
func (g *Gateway) Close() {
	g.stop()
	// A synchronous send could outlast a supervisor's patience, and its hash would never be logged.
	defer time.AfterFunc(writeLimit, g.abort).Stop()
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
