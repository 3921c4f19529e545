package heads

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// RecordServed records that the caller is getting an answer from s, which has block n.
func (t *Tracker) RecordServed(s *Source, n uint64) {
	if n <= t.floor.Load() || s.implausible.Load() || s.forked.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor.Store(max(t.floor.Load(), n))
	t.advance(n, time.Now())
}

// RecordSeen records that a result names block n. The caller may now rely on that block's effects.
func (t *Tracker) RecordSeen(n uint64, isReceipt bool) {
	raiseTo(&t.seen, n)
	if isReceipt {
		raiseTo(&t.receipt, n)
	}
}

func raiseTo(value *atomic.Uint64, n uint64) {
	for old := value.Load(); n > old && !value.CompareAndSwap(old, n); {
		old = value.Load()
	}
}

// Seen returns the highest block that a result has named, and the highest that a receipt has.
func (t *Tracker) Seen() (block, receipt uint64) { return t.seen.Load(), t.receipt.Load() }

// SetForked records whether s is on a minority fork. If it is, the floor comes down to what the others have.
func (t *Tracker) SetForked(s *Source, forked bool) {
	if was := s.forked.Swap(forked); forked && !was {
		t.rollBack(0)
	}
}

// ErrFalseHead is the error of a head that [Tracker.Believes] refuses.
var ErrFalseHead = errors.New("it names a head that it cannot show")

// headSlack is how far a head may be above the expected one without a question.
const headSlack = 4

// Believes reports whether s may have block n. If the chain has not had the time to get there, s must show the block.
func (t *Tracker) Believes(ctx context.Context, s *Source, n uint64) bool {
	tip := t.Tip()
	if tip == 0 || n <= tip+headSlack || n <= s.Head() {
		return true
	}
	t.mu.Lock()
	elapsed := time.Since(t.tipAt)
	t.mu.Unlock()
	const fastestPace = 100 * time.Millisecond
	expected := uint64(2 * elapsed / cmp.Or(t.Pace(), fastestPace))
	return n-tip <= headSlack+expected || s.shows(ctx, n)
}

func (s *Source) shows(ctx context.Context, n uint64) bool {
	return s.HasBlock == nil || s.HasBlock(ctx, n)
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
	peers := t.peers()
	s.stale.Store(len(peers) > 1 || !s.Unsteady()) // only a round clears it, and one endpoint has no rounds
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
