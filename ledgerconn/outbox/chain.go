package outbox

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
)

// maxGuests bounds the accounts without a signer that are worked on at a time. A relayer can have any number.
const maxGuests = 16

// chain is what the senders of one chain share.
type chain struct {
	name     string
	provider *provider.Client
	manager  *txmgr.Manager
	store    store.Store
	pace     *rate.Limiter
	maxBatch int // a tenth of a second's worth at that pace, or 0
	guests   *semaphore.Weighted
	pools    *pools
	visits   *visits
	pausing  sync.Mutex // orders the changes of paused
	paused   atomic.Bool
	savedID  atomic.Uint64 // the chain id in the file, once that has been read
}

func newChain(name string, c *ledgerconn.Chain, s store.Store, sendsPerSecond float64) *chain {
	made := &chain{
		name: name, provider: c.Provider, manager: txmgr.Of(c), store: s,
		pace: rate.NewLimiter(rate.Inf, 1), guests: semaphore.NewWeighted(maxGuests), pools: newPools(), visits: newVisits(),
	}
	if sendsPerSecond > 0 {
		made.maxBatch = int(min(max(sendsPerSecond/10, 1), txmgr.MaxInFlight))
		made.pace = rate.NewLimiter(rate.Limit(sendsPerSecond), made.maxBatch)
	}
	return made
}

func (c *chain) pauseMark() string { return "paused " + c.name }

func (c *chain) loadPaused(ctx context.Context) error {
	c.pausing.Lock()
	defer c.pausing.Unlock()
	mark, err := c.store.Mark(ctx, c.pauseMark(), 0)
	if err == nil {
		c.paused.Store(mark != 0)
	}
	return err
}

func (c *chain) setPaused(ctx context.Context, paused bool) error {
	c.pausing.Lock()
	defer c.pausing.Unlock()
	var mark uint64
	if paused {
		mark = 1
	}
	err := c.store.SetMark(ctx, c.pauseMark(), mark)
	if err == nil || paused { // a pause that cannot be saved still holds in this process
		c.paused.Store(paused)
	}
	return err
}

// ready fails while the chain is out of reach. It also keeps what was meant
// for one chain from being paid on another that has taken its name.
func (c *chain) ready(ctx context.Context) error {
	// Short, so that the cause of a wait is soon on record.
	waiting, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = c.provider.WaitOnline(waiting)
	id, err := c.provider.ChainID(waiting)
	if outage := c.provider.Status().Outage; outage != nil {
		return fmt.Errorf("its chain has been %v", outage)
	}
	if err != nil {
		return fmt.Errorf("no endpoint has said which chain it serves: %s", txmgr.Brief(err))
	}
	if c.savedID.Load() == 0 {
		saved, err := c.store.Mark(ctx, store.ChainMark(c.name), id.Uint64())
		if err != nil {
			return err
		}
		c.savedID.Store(saved)
	}
	if saved := c.savedID.Load(); saved != id.Uint64() {
		return fmt.Errorf("the file's entries for %s are for chain %d, and its endpoints serve %d", c.name, saved, id)
	}
	return nil
}
