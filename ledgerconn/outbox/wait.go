package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// WaitOption adjusts one Wait.
type WaitOption func(*waitOptions)

type waitOptions struct {
	confirmations uint64
	finality      bool
}

// Confirmations waits until the chain has n blocks from the entry's on, that one included, or until the entry is final. The default is 1.
func Confirmations(n uint64) WaitOption { return func(w *waitOptions) { w.confirmations = n } }

// Finality waits until the entry is Final, which can take a quarter of an hour.
func Finality() WaitOption { return func(w *waitOptions) { w.finality = true } }

// Wait returns the entry once it has ended; its State says how. If ctx ends
// first, it returns the entry as it stands, with the context's error.
func (o *Outbox) Wait(ctx context.Context, key string, opts ...WaitOption) (Entry, error) {
	var w waitOptions
	for _, opt := range opts {
		opt(&w)
	}
	changed, stop := o.subscribe(key)
	defer stop()
	for {
		e, err := o.Get(key)
		if errors.Is(err, ErrUnavailable) && background.Sleep(ctx, reportEvery) {
			continue
		}
		if err != nil || e.Final {
			return e, err
		}
		var recheck <-chan time.Time
		if c := o.chains[e.Chain]; e.State.Ended() && !w.finality {
			if c == nil || e.BlockHash == (common.Hash{}) {
				return e, nil
			}
			confirmed, pause := c.manager.Confirmed(ctx, e.Block, e.BlockHash, w.confirmations)
			if confirmed {
				return e, nil
			}
			recheck = time.After(pause)
		}
		if ctx.Err() != nil {
			return e, ctx.Err()
		}
		select {
		case <-changed:
		case <-recheck:
		case <-ctx.Done():
		case <-o.stopping.Done():
			return e, o.explain(key, ErrClosed)
		}
	}
}

// anyKey is notified of a change to any entry. No entry has it.
const anyKey = ""

// subscribe returns a channel that is signalled when the entry changes, until stop is called.
func (o *Outbox) subscribe(key string) (_ <-chan struct{}, stop func()) {
	changed := make(chan struct{}, 1)
	o.waitersMu.Lock()
	defer o.waitersMu.Unlock()
	o.waiters[key] = append(o.waiters[key], changed)
	return changed, func() {
		o.waitersMu.Lock()
		defer o.waitersMu.Unlock()
		o.waiters[key] = slices.DeleteFunc(o.waiters[key], func(c chan struct{}) bool { return c == changed })
		if len(o.waiters[key]) == 0 {
			delete(o.waiters, key)
		}
	}
}

// notify wakes those who wait for an entry.
func (o *Outbox) notify(key string) {
	o.waitersMu.Lock()
	defer o.waitersMu.Unlock()
	for _, changed := range o.waiters[key] {
		background.Wake(changed)
	}
}

func (o *Outbox) notifyAll() {
	o.waitersMu.Lock()
	keys := slices.Collect(maps.Keys(o.waiters))
	o.waitersMu.Unlock()
	for _, key := range keys {
		o.notify(key)
	}
}
