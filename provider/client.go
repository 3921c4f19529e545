package provider

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ethClient is an alias so that the embedded field does not hide the Client method.
type ethClient = ethclient.Client

// Client is an ethclient.Client over a list of endpoints. It is safe for concurrent use.
//
// If every endpoint is down for an hour, each call waits until its context
// ends, or for 30 s if that has no deadline, and fails with an error that wraps
// [ErrUnavailable]. A write then has the outcome [NotSent]. Meanwhile the client
// probes, slowing to once a minute for each endpoint, and resumes by itself.
type Client struct {
	*ethClient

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

// Dial returns a client for a list of URLs, most preferred first. They may be
// parted by commas, semicolons, spaces or lines, and carry quotes and comments.
//
// Dial asks each endpoint for its chain, and returns as soon as that is clear.
// It waits a second at most for endpoints that do not answer, and succeeds even
// if all are down. It fails on a bad URL or option, on a tie between two
// chains, and when every endpoint is on another chain than [WithChainID] names.
// The context bounds Dial alone, not the client.
func Dial(ctx context.Context, urls string, opts ...Option) (*Client, error) {
	c, err := newClient(urls, opts)
	if err != nil {
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	if err := c.elect(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	return c, nil
}

func newClient(urls string, opts []Option) (*Client, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, sent: newSentWrites(), filters: newFilters()}
	if c.dialect, err = dialect.Ethereum.WithReads(cfg.reads); err != nil {
		return nil, fmt.Errorf("WithReadMethods: %w", err)
	}
	c.chain.id.Store(cfg.chain)
	c.chain.fixed = cfg.chain != 0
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
		Hook: func(ctx context.Context, e rotation.Event) {
			for _, hook := range cfg.hooks {
				hook(ctx, e)
			}
		},
	}
	if c.rotor, err = rotation.New(rotorCfg, list.endpoints()); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.heads = heads.New(c.ctx, c.spawn, c.headSources)
	if c.ethClient, err = newInner(c); err != nil {
		c.cancel()
		c.rotor.Close()
		return nil, err
	}
	return c, nil
}

// Eth returns a real *ethclient.Client, for code that asks for that type.
// Its calls, and those of the *rpc.Client from Client, take the same path and
// keep the same promises. Closing either does nothing.
func (c *Client) Eth() *ethclient.Client { return c.ethClient }

// Close ends calls under way, and releases every connection and goroutine.
// Later calls fail with [ErrClosed].
func (c *Client) Close() {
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

// spawn runs f in the background, unless the client is closed.
func (c *Client) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.background.Go(f)
	return true
}

// String names the client without printing its fields, which hold the URLs.
func (c *Client) String() string { return fmt.Sprintf("provider.Client(%d endpoints)", len(c.nodes())) }

// GoString is String.
func (c *Client) GoString() string { return c.String() }
