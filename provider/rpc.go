package provider

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Family is a family of chains that share an API.
type Family string

// The families.
const (
	Ethereum Family = "ethereum"
	Solana   Family = "solana"
	CometBFT Family = "cometbft" // Cosmos chains, such as Fetch.ai
)

// RPC is JSON-RPC over a list of endpoints, for any [Family]: the part of a
// [Client] that has no Ethereum types. It is safe for concurrent use, and meets an outage as a Client does.
type RPC struct {
	cfg     config
	dialect *dialect.Dialect
	rotor   *rotation.Rotor[*node]
	heads   *heads.Tracker
	roster  atomic.Pointer[roster]
	chain   chainChoice
	sent    *sentWrites
	filters *filters
	ids     atomic.Uint64

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	mu         sync.Mutex // orders spawn and Close
	background sync.WaitGroup
	listMu     sync.Mutex // one change of the list at a time
}

// DialRPC is [Dial] for any family. Make raw calls with it, or give [RPC.HTTPClient] to that family's SDK.
func DialRPC(ctx context.Context, family Family, urls string, opts ...Option) (*RPC, error) {
	c, err := newRPC(family, urls, opts)
	if err != nil {
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	if err := c.elect(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	return c, nil
}

func newRPC(family Family, urls string, opts []Option) (*RPC, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &RPC{cfg: cfg, sent: newSentWrites(), filters: newFilters()}
	if c.dialect = dialect.Named(string(family)); c.dialect == nil {
		return nil, fmt.Errorf("there is no Family %.40q", family)
	}
	if c.dialect, err = c.dialect.WithReads(cfg.reads); err != nil {
		return nil, fmt.Errorf("WithReadMethods: %w", err)
	}
	c.chain.name.Store(cfg.chain)
	c.chain.fixed = cfg.chain != ""
	list, err := c.newRoster(urls, cfg.endpoints, new(roster))
	if err != nil {
		return nil, err
	}
	c.roster.Store(list)
	rotorCfg := rotation.Config[*node]{
		MaxRetries:   cfg.maxRetries,
		Timeout:      rotation.Limits{Light: cfg.timeouts.Call, Heavy: cfg.timeouts.HeavyCall},
		FailFast:     cfg.failFast,
		Probe:        c.probe,
		NetworkCheck: cfg.networkCheck,
		Logger:       cfg.logger,
	}
	if len(cfg.hooks) > 0 {
		rotorCfg.Hook = c.emit
	}
	if c.rotor, err = rotation.New(rotorCfg, list.endpoints()); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.heads = heads.New(c.ctx, c.spawn, c.headSources)
	return c, nil
}

// Close ends calls under way, and releases every connection and goroutine.
// Later calls fail with [ErrClosed].
func (c *RPC) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.rotor.Close()
	c.listMu.Lock()
	for _, n := range c.nodes() {
		n.wire.Close()
	}
	c.listMu.Unlock()
	c.background.Wait()
}

func (c *RPC) emit(ctx context.Context, e rotation.Event) {
	for _, hook := range c.cfg.hooks {
		hook(ctx, e)
	}
}

// spawn runs f in the background, unless the client is closed.
func (c *RPC) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.background.Go(f)
	return true
}

// String names the client without printing its fields, which hold the URLs.
func (c *RPC) String() string { return fmt.Sprintf("provider.Client(%d endpoints)", len(c.nodes())) }

// GoString is String.
func (c *RPC) GoString() string { return c.String() }
