package ledgerconn

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Conn holds several chains, whose requests share one pool. It is safe for concurrent use.
//
// If every endpoint of a chain is down for an hour, a read of it fails after
// two attempts of 30 s, 3 s apart, and so does a send, as NotSent. A wait for a
// receipt goes on polling until its attempts are used up. Other chains carry on.
type Conn struct {
	pool   *workerpool.Pool
	chains map[string]*Chain
	stop   context.CancelFunc
}

// Chain is one chain of a Conn.
type Chain struct {
	Ledger    *Ledger
	Contracts *Contracts
	// Provider is the chain's client. Its own calls do not go through the pool.
	Provider *provider.Client
}

// chain is what a chain's two dispatchers share.
type chain struct {
	cfg      ChainConfig
	client   *provider.Client
	closing  context.Context // ends when Close begins
	accounts *track.Book
	errors   errorBook
	lookups  singleflight.Group
	watcher  watcher
}

// dispatcher runs a chain's requests in one lane.
type dispatcher struct {
	*chain
	lane *workerpool.Lane
}

// Open dials every chain. Like provider.Dial, it succeeds while endpoints are down.
func Open(ctx context.Context, cfg Config) (*Conn, error) {
	if key, err := cfg.check(nil); err != nil {
		return nil, invalid("%s: %w", key, err)
	}
	pool, err := workerpool.New(workerpool.Config{Workers: cfg.Workers, Queue: cfg.Queue})
	if err != nil {
		return nil, invalid("%w", err)
	}
	closing, stop := context.WithCancel(context.Background())
	conn := &Conn{pool: pool, chains: map[string]*Chain{}, stop: stop}
	var (
		dials errgroup.Group
		mu    sync.Mutex
	)
	for _, name := range slices.Sorted(maps.Keys(cfg.Chains)) {
		c := &chain{cfg: cfg.Chains[name].withDefaults(), closing: closing, accounts: track.NewBook()}
		c.watcher.chain = c
		ledger, contracts := dispatcher{c, pool.Lane(name + "/ledger")}, dispatcher{c, pool.Lane(name + "/contracts")}
		dials.Go(func() (err error) {
			if c.client, err = c.cfg.Dial(ctx); err != nil {
				return wrap(fmt.Errorf("chain %s: %w", name, err))
			}
			mu.Lock()
			defer mu.Unlock()
			conn.chains[name] = &Chain{&Ledger{ledger}, &Contracts{contracts}, c.client}
			return nil
		})
	}
	if err := dials.Wait(); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

// Chain returns the chain of that name.
func (c *Conn) Chain(name string) (*Chain, error) {
	if chain, ok := c.chains[name]; ok {
		return chain, nil
	}
	return nil, invalid("there is no chain %q: the chains are %s", name, strings.Join(c.Chains(), ", "))
}

// Chains returns the names of the chains, in order.
func (c *Conn) Chains() []string { return slices.Sorted(maps.Keys(c.chains)) }

// Stats returns a snapshot of the pool. A lane is named for its chain and its dispatcher, as in "base/ledger".
func (c *Conn) Stats() workerpool.Stats { return c.pool.Stats() }

// Close ends the requests that are sleeping, and lets those in the pool finish
// until ctx ends. Then it closes the providers.
func (c *Conn) Close(ctx context.Context) error {
	c.stop()
	err := c.pool.Close(ctx)
	for _, chain := range c.chains {
		chain.Provider.Close()
	}
	return wrap(err)
}
