package outbox

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// keepHouse does what needs no network: it expires entries, forgets old keys, and tells of outages.
func (o *Outbox) keepHouse() {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	offline := map[string]bool{}
	for {
		for more := true; more && o.stopping.Err() == nil; {
			more = o.expire() || o.forget()
		}
		for _, s := range o.Status() {
			if was := offline[s.Chain]; s.Outage != nil && !was {
				o.cfg.Logger.Error().Str("chain", s.Chain).Time("since", s.Outage.Since).Str("cause", string(s.Outage.Cause)).Int("queued", s.Queued).Msgf("outbox is %v", s.Outage)
			} else if s.Outage == nil && was {
				o.cfg.Logger.Info().Str("chain", s.Chain).Int("queued", s.Queued).Msg("outbox is back online")
			}
			if offline[s.Chain] = s.Outage != nil; s.Outage != nil {
				o.workers[s.Chain].heldUp(fmt.Sprint("its chain has been ", s.Outage))
			}
		}
		select {
		case <-ticker.C:
		case <-o.stopping.Done():
			return
		}
	}
}

// heldUp saves why a whole chain waits in its first entry, for whoever reads the file later.
func (w *worker) heldUp(reason string) {
	if first, _ := firstOf(w.store, queued, chainPrefix(w.name), 1, nil); len(first) > 0 {
		_ = w.note(first[0], Queued, reason)
	}
}

// expire and forget report whether there is more to do. What fails is tried again at the next tick.
func (o *Outbox) expire() bool {
	records, _ := firstOf(o.store, expiring, nil, maxAtOnce, (*record).overdue)
	var changes errgroup.Group
	for _, r := range records {
		changes.Go(func() error { return o.finish(r, Expired, errExpired.Error()) })
	}
	return changes.Wait() == nil && len(records) == maxAtOnce
}

func (o *Outbox) forget() bool {
	records, _ := firstOf(o.store, finished, nil, maxAtOnce, func(r *record) bool { return time.Since(r.FinalAt) > o.cfg.Keep })
	return len(records) > 0 && o.store.Update(func(tx store.Tx) (err error) {
		for _, r := range records {
			err = cmp.Or(err, r.remove(tx))
		}
		return err
	}) == nil
}
