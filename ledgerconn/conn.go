package ledgerconn

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/batcher"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Conn holds several chains, whose requests share one pool. It is safe for concurrent use.
//
// If every endpoint of a chain is down for an hour, a read of it fails after
// 30 s, and so does a send, as NotSent. A wait for a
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
	managerHandle
}

// managerHandle is an alias so that the embedded field is not exported.
type managerHandle = txmgr.Handle

// chain is what a chain's dispatchers share.
type chain struct {
	name    string
	cfg     ChainConfig
	client  *provider.Client
	closing context.Context // ends when Close begins
	errors  errorBook
	watcher watcher

	manager          *txmgr.Manager
	transactionsLane *workerpool.Lane
	sendsLane        *workerpool.Lane
	estimator        *fees.Estimator
	estimates        batcher.Batcher[*dialect.Message, estimate]
	market           background.Shared[fees.Market]
	blockTime        background.Shared[time.Duration]
	finalBlock       background.Shared[uint64]
	gasLimit         background.Shared[uint64]
	// contracts holds when each address was last seen to have code.
	contracts *lru.Cache[common.Address, time.Time]
}

// sends is the dispatcher of sends, and of the reads that they wait for. It has its own lane, so that no flood of other reads delays them.
func (c *chain) sends() dispatcher { return dispatcher{c, c.sendsLane} }

// transactions is the dispatcher that finds out what became of transactions.
func (c *chain) transactions() dispatcher { return dispatcher{c, c.transactionsLane} }

// lanesPerChain counts those of the Ledger, the Contracts, sends and transactions.
const lanesPerChain = 4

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
	// The pool reserves half of its workers, so this leaves each lane one that no other can take.
	workers := cmp.Or(cfg.Workers, max(32, 2*lanesPerChain*len(cfg.Chains)))
	pool, err := workerpool.New(workerpool.Config{Workers: workers, Queue: cfg.Queue})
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
		c := &chain{name: name, cfg: cfg.Chains[name].withDefaults(), closing: closing}
		c.transactionsLane, c.sendsLane = pool.Lane(name+"/transactions"), pool.Lane(name+"/sends")
		ledger, contracts := pool.Lane(name+"/ledger"), pool.Lane(name+"/contracts")
		dials.Go(func() error {
			if err := c.dial(ctx, ledger, contracts, c.transactionsLane, c.sendsLane); err != nil {
				return wrap(fmt.Errorf("chain %s: %w", name, err))
			}
			mu.Lock()
			defer mu.Unlock()
			conn.chains[name] = &Chain{
				Ledger: &Ledger{dispatcher{c, ledger}}, Contracts: &Contracts{dispatcher{c, contracts}},
				Provider: c.client, managerHandle: txmgr.NewHandle(c.manager),
			}
			return nil
		})
	}
	if err := dials.Wait(); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

// dial makes the chain's client, and all that depends on it. During an
// outage the lanes are stalled, so that calls which wait it out hold no worker.
func (c *chain) dial(ctx context.Context, lanes ...*workerpool.Lane) (err error) {
	c.client, err = c.cfg.Dial(ctx)
	if err != nil {
		return err
	}
	direct.Of(c.client).WatchOutage(func(outage bool) {
		for _, lane := range lanes {
			lane.SetStalled(outage)
		}
	})
	c.watcher.chain = c
	c.estimator = fees.NewEstimator(c.client)
	c.estimates.Send, c.estimates.Linger = c.estimateTogether, estimateLinger
	c.estimates.Sizes = func() (proven, worthTrying int) { return maxEstimates, maxEstimates }
	c.contracts = lru.NewCache[common.Address, time.Time](maxKnownContracts)
	c.manager = txmgr.New(c.closing, backend{c.transactions()}, c.cfg.GapAfter)
	return nil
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

// Stats returns a snapshot of the pool. Each chain has four lanes, as in "base/ledger", "base/contracts", "base/sends" and "base/transactions".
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
