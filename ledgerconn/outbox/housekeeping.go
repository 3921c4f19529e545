package outbox

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

const (
	housekeepingEvery = 500 * time.Millisecond
	// maxExpiring bounds the entries that are expired in one change.
	maxExpiring = 512
)

// keepHouse does what needs no network: it expires entries, moves those of pools, forgets old keys, and logs
// what holds a chain or an account up. What fails is tried again the next time.
func (o *Outbox) keepHouse() {
	ctx := o.stopping
	log := problemLog{logger: o.cfg.Logger, offline: map[string]bool{}, problems: map[store.Account]string{}}
	for {
		start := time.Now()
		o.expire(ctx)
		o.rebalance(ctx)
		// Overdue entries that cannot be expired yet are read again each time, which must not take over the process.
		pause := max(housekeepingEvery, 10*time.Since(start))
		for deleted := 1; deleted > 0; {
			deleted, _ = o.store.Forget(ctx, time.Now().Add(-o.cfg.Keep))
		}
		log.update(o.Status())
		if !background.Sleep(ctx, min(pause, 10*time.Second)) {
			return
		}
	}
}

func (o *Outbox) expire(ctx context.Context) {
	overdue, count := map[store.Account][]txmgr.Payment{}, 0
	flush := func() {
		for id, entries := range overdue {
			_ = o.withQueue(ctx, id, func(q *txmgr.Queue) error { return q.Expire(ctx, entries) })
		}
		clear(overdue)
		count = 0
	}
	for e, err := range o.store.Overdue(ctx, time.Now()) {
		if err != nil {
			break
		}
		overdue[e.Account] = append(overdue[e.Account], e.Payment)
		count++
		if count == maxExpiring {
			flush()
		}
	}
	flush()
}
