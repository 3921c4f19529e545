package heads

import (
	"context"
	"sync"
	"time"
)

// After a quiet spell, an endpoint may have fallen behind. A round would show that, and would make
// the caller wait for other endpoints. This file has the cheaper way: the age of the endpoint's newest block.

// clockSlack allows for timestamps in whole seconds, and for the time that a block takes to arrive.
const clockSlack = 1500 * time.Millisecond

// RecordNewest records that the newest block of s has the given number and timestamp.
// It reports whether that shows s to be up to date. Call it before the block is recorded as its head.
func (t *Tracker) RecordNewest(s *Source, number uint64, made time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, pace, tip := time.Now(), t.Pace(), t.Tip()
	if pace == 0 || number < tip || s.Suspect() {
		return false
	}
	young := now.Sub(made) <= pace*3/2+clockSlack
	// Timestamps can be wrong, so the chain must also have grown by about as much as its pace says.
	due := float64(now.Sub(t.tipAt)) / float64(pace)
	grown := number - tip
	fresh := young && grown >= uint64(due*2/3) && grown <= uint64(2*due)+headSlack
	t.clockWorks.Store(fresh)
	if fresh {
		t.freshAt.Store(int64(time.Since(t.epoch)))
		s.confirmed = report{source: s, number: number, at: now}
	}
	return fresh
}

// beginAgeCheck starts a Round that asks only the best endpoint for its newest block.
// It returns nil if there is no such check for these endpoints.
func (t *Tracker) beginAgeCheck() *Round {
	peers := t.peers()
	if len(peers) < 2 || peers[0].FetchNewest == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.awaited.Load(); r != nil {
		return r
	}
	r := &Round{done: make(chan struct{}), only: peers[0], full: sync.OnceValue(func() *Round { return t.begin(true) })}
	if !t.group.Go(func() { t.finishAgeCheck(r) }) {
		return nil
	}
	t.awaited.Store(r)
	return r
}

func (t *Tracker) finishAgeCheck(r *Round) {
	r.fresh = t.checkAge(r.only)
	if !r.fresh {
		r.full()
	}
	t.awaited.CompareAndSwap(r, nil)
	close(r.done)
}

func (t *Tracker) checkAge(s *Source) bool {
	ctx, cancel := context.WithTimeout(t.group.Context(), roundLimit)
	defer cancel()
	asked := time.Now()
	number, made, ok := s.FetchNewest(ctx)
	if !ok || !t.Believes(ctx, s, number) {
		return false
	}
	fresh := t.RecordNewest(s, number, made)
	t.RecordHead(s, number, asked)
	if fresh {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.advance(number, time.Now())
	}
	return fresh
}

// retryClock has the next quiet call try an age check again. On a chain that idles, or with a clock
// that is wrong, each such check fails and adds its time to the round's. So they are tried more and more rarely.
// The caller holds mu.
func (t *Tracker) retryClock() {
	const maxGap = 64
	if t.clockWorks.Load() {
		t.roundsWithoutClock = 0
		return
	}
	t.roundsWithoutClock++
	n := t.roundsWithoutClock
	t.tryClock.Store(t.Pace() > 0 && (n&(n-1) == 0 || n%maxGap == 0))
}
