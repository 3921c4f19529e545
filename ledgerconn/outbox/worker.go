package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

const (
	// maxFlying bounds an account's unmined entries at what nodes' pools keep for one.
	maxFlying = 16
	// sideBySide bounds the accounts of a chain that are worked on at a time.
	sideBySide = 8
)

// worker moves one chain's entries on. All that it must remember is on disk.
type worker struct {
	*Outbox
	name    string
	chain   *ledgerconn.Chain
	pace    *rate.Limiter
	kick    chan struct{}
	looks   sync.Map // key -> look, for entries in flight
	problem atomic.Pointer[error]
}

func newWorker(o *Outbox, name string, chain *ledgerconn.Chain) *worker {
	return &worker{Outbox: o, name: name, chain: chain, pace: rate.NewLimiter(rate.Limit(o.cfg.Rate), 1), kick: make(chan struct{}, 1)}
}

// blockTime is the chain's, within the bounds that suit polling.
func (w *worker) blockTime() time.Duration {
	return min(max(cmp.Or(w.chain.Provider.Status().BlockTime, 200*time.Millisecond), 50*time.Millisecond), 4*time.Second)
}

func (w *worker) run() {
	for ctx, failures := w.stopping, 0; w.chain.Provider.WaitOnline(ctx) == nil && ctx.Err() == nil; {
		start := time.Now()
		busy, err := w.round(ctx)
		if w.problem.Store(&err); err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil && failures == 1 {
			w.cfg.Logger.Warn().Str("chain", w.name).Err(err).Msg("outbox is held up")
		}
		var again <-chan time.Time
		least := w.blockTime() / 4 // however fast entries come
		if busy || err != nil {
			again = time.After(time.Until(start.Add(w.blockTime() << min(failures, 3))))
		}
		if err != nil {
			least = w.blockTime() << min(failures, 3)
		}
		select {
		case <-again:
		case <-w.kick:
			select {
			case <-time.After(time.Until(start.Add(least))):
			case <-ctx.Done():
			}
		case <-ctx.Done():
		}
	}
}

// round settles and then drains each account. It reports whether any entry is not final.
func (w *worker) round(ctx context.Context) (busy bool, err error) {
	accounts, err := accountsIn(w.store, w.name)
	if err != nil || len(accounts) == 0 {
		return false, err
	}
	if err := w.checkChain(ctx); err != nil {
		return true, err
	}
	final := sync.OnceValues(func() (uint64, error) { return w.chain.Provider.FinalBlock(ctx) })
	var lanes errgroup.Group
	lanes.SetLimit(sideBySide)
	for _, account := range accounts {
		lanes.Go(func() error {
			l := lane{w, account, laneOf(w.name, account)}
			confirmed := l.confirm(ctx, final)
			ahead, err := l.settle(ctx)
			if err == nil {
				err = l.drain(ctx, ahead)
			}
			return cmp.Or(err, confirmed)
		})
	}
	return true, lanes.Wait()
}

// checkChain keeps what was meant for one chain from being paid on another that has taken its name.
func (w *worker) checkChain(ctx context.Context) error {
	id, err := w.chain.Provider.ChainID(ctx)
	if err != nil {
		return err
	}
	key := []byte("chain " + w.name)
	switch saved, err := w.number(key); {
	case err != nil:
		return err
	case saved == 0:
		return w.store.Update(func(tx store.Tx) error { return tx.SetNumber(numbers, key, id.Uint64()) })
	case saved != id.Uint64():
		err := fmt.Errorf("the file's entries for %s are for chain %d, and its endpoints serve %d", w.name, saved, id)
		w.heldUp(err.Error())
		return err
	}
	return nil
}

func (o *Outbox) number(key []byte) (n uint64, err error) {
	err = o.store.View(func(tx store.Tx) error {
		n = tx.Number(numbers, key)
		return nil
	})
	return n, err
}

// track puts an entry's transactions in the Conn's tracker, if they are not there, and returns the newest.
func (w *worker) track(r *record) (p *ledgerconn.Pending, err error) {
	for _, v := range slices.DeleteFunc(append([]*signed{r.Cancellation}, r.Variants...), func(v *signed) bool { return v == nil }) {
		if p, err = w.chain.Ledger.Track(v.tx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// lane is the entries of one account.
type lane struct {
	*worker
	account common.Address
	prefix  []byte
}

// note saves where an entry stands, if that is news.
func (o *Outbox) note(r *record, state State, reason string) error {
	if r.State == state && r.Reason == reason {
		return nil
	}
	was := r.State
	saved, err := o.change(r.Key, func(r *record) error {
		if r.State == was { // it may have expired
			r.State, r.Reason = state, reason
		}
		return nil
	})
	if err == nil {
		*r = *saved
	}
	return err
}
