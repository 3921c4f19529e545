// Package heads knows how far along the chain each endpoint is. It finds the
// endpoints that are stale, and keeps a floor below which no answer may come.
//
// It works with three block numbers. An endpoint's head is the highest block
// that it is known to have. The tip is the highest head that the tracker
// believes. The floor is the highest block that a caller may have seen.
//
// It sends nothing by itself. Calls start its rounds, each of which asks a few
// endpoints for their heads and compares them.
package heads

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// Source is one endpoint's view of the chain.
type Source struct {
	// FetchHead fetches the number of its newest block.
	FetchHead func(context.Context) (uint64, error)
	// FetchTime fetches that block's timestamp; the zero time if it cannot.
	FetchTime func(context.Context) time.Time

	// FetchNewest, if set, fetches that block's number and timestamp in one call.
	FetchNewest func(context.Context) (number uint64, made time.Time, ok bool)
	// HasBlock, if set, reports whether it can show the block of a number.
	HasBlock func(ctx context.Context, number uint64) bool

	head        atomic.Uint64 // the highest block that it is known to have
	stale       atomic.Bool
	implausible atomic.Bool // claims a head that cannot be true
	forked      atomic.Bool // most endpoints have other blocks
	balancer    balancer

	// Guarded by Tracker.mu.
	reported   uint64    // the head that it last gave, which can be below head
	heardAt    time.Time // when head was last confirmed
	movedAt    time.Time // when head last rose
	lowReports int       // reports in a row below head
	lowSince   time.Time
	confirming bool      // a rollback is being confirmed
	lagSince   time.Time // since when it has been one block behind
	leadSince  time.Time // since when it has been ahead of all the others
	confirmed  report    // its last report that was near another endpoint's
	blockTime  time.Time // the result of FetchTime, fetched at timedAt
	timedAt    time.Time
	check      *Check // under way
}

// Head is the highest block that the endpoint is known to have.
func (s *Source) Head() uint64 { return s.head.Load() }

// Suspect reports that the endpoint lags, claims a head that cannot be true, or is on a minority fork.
func (s *Source) Suspect() bool { return s.stale.Load() || s.implausible.Load() || s.forked.Load() }

// Forked reports that most endpoints have other blocks than this one.
func (s *Source) Forked() bool { return s.forked.Load() }

// report is the head that an endpoint gave at one moment.
type report struct {
	source *Source
	number uint64
	at     time.Time
}

// Tracker follows the heads of one chain's endpoints. Reads of a fresh,
// unchanged head take no lock.
type Tracker struct {
	group *background.Group
	peers func() []*Source // in service, best first

	epoch     time.Time
	tip       atomic.Uint64         // the highest head that is believed
	floor     atomic.Uint64         // the highest block that an answer may have come from
	seen      atomic.Uint64         // the highest block that a result has named
	receipt   atomic.Uint64         // the same for receipts
	pace      atomic.Int64          // the time between blocks; 0 if unknown
	calls     atomic.Int64          // since the last round
	roundAt   atomic.Int64          // when it began, from epoch
	awaited   atomic.Pointer[Round] // the round under way, if answers must wait for it
	rounds    atomic.Int64          // that have ended
	rollbacks atomic.Uint64         // counts the times that the tip has come down

	freshAt    atomic.Int64 // when a block's age last showed an endpoint to be up to date, from epoch
	clockWorks atomic.Bool  // the latest block's age did
	tryClock   atomic.Bool  // the next quiet call checks one, although the latest did not

	mu                 sync.Mutex
	tipAt              time.Time
	round              *Round
	roundsWithoutClock int
	turn               int       // picks the third endpoint of each round
	refusingSince      time.Time // since when answers have been refused for being below refusedFloor
	refusedFloor       uint64
}

// New returns a Tracker whose checks run in group.
func New(group *background.Group, peers func() []*Source) *Tracker {
	return &Tracker{group: group, peers: peers, epoch: time.Now().Add(-time.Hour)}
}

// Tip is the highest head that is believed.
func (t *Tracker) Tip() uint64 { return t.tip.Load() }

// Floor is the highest block that the caller may have seen.
func (t *Tracker) Floor() uint64 { return t.floor.Load() }

// Pace is the time between blocks, or 0 if that is not yet known.
func (t *Tracker) Pace() time.Duration { return time.Duration(t.pace.Load()) }

// Rollbacks changes whenever blocks that were known may be gone.
func (t *Tracker) Rollbacks() uint64 { return t.rollbacks.Load() }

// Forget drops what is known, for a change of chain.
func (t *Tracker) Forget() {
	t.rollbacks.Add(1)
	t.tip.Store(0)
	t.floor.Store(0)
	t.seen.Store(0)
	t.receipt.Store(0)
	t.pace.Store(0)
}

// Check is one request for an endpoint's head, shared by all who wait for it.
type Check struct {
	done chan struct{}
	report
	err error
}

// Wait returns the check's error, or the context's.
func (c *Check) Wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Check asks s for its head, unless that is under way.
func (t *Tracker) Check(s *Source) *Check {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.check(s, nil)
}

// check also sends the finished check to done, which must have room. The caller holds mu.
func (t *Tracker) check(s *Source, done chan<- *Check) *Check {
	if s.check != nil {
		return s.check
	}
	c := &Check{done: make(chan struct{}), source: s}
	started := t.group.Go(func() {
		asked := time.Now()
		c.number, c.err = s.FetchHead(t.group.Context())
		c.at = time.Now()
		if c.err == nil && !t.Believes(t.group.Context(), s, c.number) {
			c.err = ErrFalseHead
		}
		if c.err == nil {
			t.RecordHead(s, c.number, asked)
		}
		t.mu.Lock()
		s.check = nil
		t.mu.Unlock()
		close(c.done)
		if done != nil {
			done <- c
		}
	})
	if started {
		s.check = c
	} else {
		c.err = context.Canceled
		close(c.done)
	}
	return c
}

// RecordHead records that s, asked at the given time, named n as its newest block.
func (t *Tracker) RecordHead(s *Source, n uint64, asked time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	switch {
	case n >= s.head.Load():
		if s.lowReports > 0 {
			s.cameBack(now)
		}
		s.reported, s.heardAt = n, now
		s.raise(n, now)
	case asked.Before(s.heardAt): // overtaken by a later reply
	default:
		s.reported = n
		t.recordLow(s, now)
	}
}

// Age returns how long ago the head of s was last confirmed.
func (t *Tracker) Age(s *Source) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(s.heardAt)
}

// raise lifts the head to n, if it is lower. The caller holds Tracker.mu.
func (s *Source) raise(n uint64, now time.Time) {
	if old := s.head.Load(); n > old {
		s.head.Store(n)
		s.reported, s.heardAt = n, now
		if old > 0 {
			s.movedAt = now
		}
	}
}

// RecordHas records that s has block n.
func (t *Tracker) RecordHas(s *Source, n uint64) {
	if n > s.head.Load() {
		t.mu.Lock()
		s.raise(n, time.Now())
		t.mu.Unlock()
	}
}

// rollBack lowers the floor to n, or to the most that another endpoint still claims.
func (t *Tracker) rollBack(n uint64) {
	peers := t.peers()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range peers {
		if !s.implausible.Load() {
			n = max(n, s.reported)
		}
	}
	t.lower(n)
}

// lower brings the floor and the tip down to n. The caller holds mu.
func (t *Tracker) lower(n uint64) {
	if n < t.tip.Load() {
		t.rollbacks.Add(1)
	}
	t.floor.Store(min(t.floor.Load(), n))
	t.tip.Store(min(t.tip.Load(), n))
	t.seen.Store(min(t.seen.Load(), n))
	t.receipt.Store(min(t.receipt.Load(), n))
	t.refusingSince = time.Time{}
}

// advance lifts the tip to n, and learns the chain's pace. The caller holds mu.
func (t *Tracker) advance(n uint64, now time.Time) {
	old := t.tip.Load()
	if n <= old {
		return
	}
	gap := now.Sub(t.tipAt) / time.Duration(min(n-old, 1<<40))
	if old > 0 && t.Pace() == 0 {
		t.pace.Store(int64(gap))
	} else if old > 0 {
		// One long silence, as on a chain that idles, must not slow the checks for long.
		t.pace.Store(int64(3*t.Pace()+min(gap, 4*t.Pace()+time.Second)) / 4)
	}
	t.tip.Store(n)
	t.tipAt = now
}
