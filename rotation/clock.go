package rotation

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// clock is the context of one attempt. An alarm ends it: a timer for each
// attempt, and another for its hedge, would be a third of what a call costs.
type clock struct {
	context.Context
	cancel   context.CancelFunc
	deadline time.Time
	expired  atomic.Bool
}

func (k *clock) Deadline() (time.Time, bool) { return k.deadline, true }

func (k *clock) Err() error {
	err := k.Context.Err()
	if err != nil && k.expired.Load() {
		return context.DeadlineExceeded
	}
	return err
}

// alarm watches one attempt after another. Between them its timer is left
// running, as starting one wakes a thread.
type alarm struct {
	mu    sync.Mutex
	timer *time.Timer
	rings time.Time // zero if the timer is not running

	clock   *clock // nil between attempts
	due     time.Time
	late    interface{ hedge(attempt int) }
	attempt int
}

// watch calls late.hedge at the given time, and ends the clock at its deadline.
func (a *alarm) watch(k *clock, lateAt time.Time, late interface{ hedge(int) }, attempt int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clock, a.late, a.attempt = k, late, attempt
	a.set(earliest(lateAt, k.deadline))
}

// set makes sure that the timer rings no later than due. The caller holds mu.
func (a *alarm) set(due time.Time) {
	switch a.due = due; {
	case a.timer == nil:
		a.timer = time.AfterFunc(time.Until(due), a.ring)
	case a.rings.IsZero() || a.rings.After(due):
		a.timer.Reset(time.Until(due))
	default:
		return
	}
	a.rings = due
}

func (a *alarm) ring() {
	a.mu.Lock()
	k, late, attempt, now := a.clock, a.late, a.attempt, time.Now()
	a.rings = time.Time{}
	isLate := false
	switch {
	case k == nil:
	case now.Before(a.due):
		a.set(a.due)
	case now.Before(k.deadline):
		a.set(k.deadline)
		isLate = true
	default:
		k.expired.CompareAndSwap(false, k.Context.Err() == nil)
		k.cancel()
	}
	a.mu.Unlock()
	if isLate {
		late.hedge(attempt)
	}
}

func (a *alarm) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clock, a.late = nil, nil
}
