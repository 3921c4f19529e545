package heads

import (
	"context"
	"slices"
	"time"
)

// RecordServed records that the caller is getting an answer from s, which has block n.
func (t *Tracker) RecordServed(s *Source, n uint64) {
	if n <= t.floor.Load() || s.implausible.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor.Store(max(t.floor.Load(), n))
	t.advance(n, time.Now())
}

// MeetsFloor reports whether an answer from block n of s is no step back for a
// call that began at the given floor.
//
// If the endpoint that set the floor is gone, and another has stayed below it
// while making new blocks, that other one is the chain, and the floor comes down.
func (t *Tracker) MeetsFloor(ctx context.Context, s *Source, n, floor uint64) bool {
	if n >= min(floor, t.floor.Load()) {
		return true
	}
	s.stale.Store(true)
	peers := t.peers()
	t.mu.Lock()
	now := time.Now()
	if t.refusingSince.IsZero() || t.refusedFloor != t.floor.Load() {
		t.refusingSince, t.refusedFloor = now, t.floor.Load()
	}
	tooSoon := now.Sub(t.refusingSince) < min(max(4*t.Pace(), 5*time.Second), time.Minute)
	standingStill := !s.movedAt.After(t.refusingSince)
	peerHasFloor := slices.ContainsFunc(peers, func(peer *Source) bool { return peer.reported >= t.refusedFloor && !peer.implausible.Load() })
	t.mu.Unlock()
	if tooSoon || standingStill || peerHasFloor || t.isOld(ctx, s) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lower(n)
	s.stale.Store(false)
	return true
}

const oldAfter = 2 * time.Minute

// isOld reports that the newest block of s was made long ago by the clock.
func (t *Tracker) isOld(ctx context.Context, s *Source) bool {
	const keep = 10 * time.Second
	t.mu.Lock()
	made, fresh := s.blockTime, time.Since(s.timedAt) < keep
	t.mu.Unlock()
	if !fresh {
		made = s.FetchTime(ctx)
		if ctx.Err() != nil {
			return true
		}
		t.mu.Lock()
		s.blockTime, s.timedAt = made, time.Now()
		t.mu.Unlock()
	}
	return !made.IsZero() && time.Since(made) > oldAfter
}

// IsLeap reports a rise so large that other endpoints should confirm it first.
func IsLeap(from, n uint64) bool {
	return from > 0 && impossible(from, n, 0)
}

// impossible reports a rise that is too fast for any chain. The allowance is
// for development chains, which mine in bursts.
func impossible(from, to uint64, within time.Duration) bool {
	const burst, perSecond = 1000, 100
	return to > from && float64(to-from) > burst+perSecond*within.Seconds()
}
