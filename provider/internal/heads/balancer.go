package heads

import (
	"sync/atomic"
	"time"
)

// A head that goes back is either a load balancer's other node, or a real rollback. This file tells them apart.

const (
	// A rollback is suspected after so many lower reports in a row, over so long.
	rollbackReports = 3
	rollbackSpan    = 300 * time.Millisecond
	// It is believed if so many checks more are all lower. A balancer rarely picks its lagging nodes that often.
	rollbackChecks = 16
	// A known balancer must be lower for longer.
	balancedRollbackSpan = 3 * time.Second

	// An endpoint is unsteady for so long after its head has gone back.
	unsteadyFor = time.Minute
	// It counts as balanced while that has happened twice within this time, and for as long after.
	balancedFor = 10 * time.Minute
)

// balancer is the evidence that several nodes answer at one URL. Its times are in Unix nanoseconds, or 0.
type balancer struct {
	wentBackAt  atomic.Int64
	cameBackAt  atomic.Int64
	confirmedAt atomic.Int64
}

func within(at *atomic.Int64, d time.Duration) bool {
	nanos := at.Load()
	return nanos != 0 && time.Since(time.Unix(0, nanos)) < d
}

// Unsteady reports that the endpoint has just answered from below a head that it had shown.
func (s *Source) Unsteady() bool { return within(&s.balancer.wentBackAt, unsteadyFor) }

// Balanced reports that the endpoint's head keeps going back and forth, as behind a load balancer.
func (s *Source) Balanced() bool { return within(&s.balancer.confirmedAt, balancedFor) }

// cameBack records that the head is back where it was. The caller holds Tracker.mu.
func (s *Source) cameBack(now time.Time) {
	s.lowReports = 0
	if within(&s.balancer.cameBackAt, balancedFor) {
		s.balancer.confirmedAt.Store(now.UnixNano())
	}
	s.balancer.cameBackAt.Store(now.UnixNano())
}

// RecordLacks records that s has failed to find a block which it had shown.
func (t *Tracker) RecordLacks(s *Source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recordLow(s, time.Now())
}

// recordLow counts an answer from below the head of s. The caller holds mu.
func (t *Tracker) recordLow(s *Source, now time.Time) {
	s.balancer.wentBackAt.Store(now.UnixNano())
	s.lowReports++
	if s.lowReports == 1 {
		s.lowSince = now
	}
	span := rollbackSpan
	if s.Balanced() {
		span = balancedRollbackSpan
	}
	if s.lowReports >= rollbackReports && now.Sub(s.lowSince) >= span && !s.confirming {
		s.confirming = t.group.Go(func() { t.confirmRollback(s) })
	}
}

// confirmRollback asks s for its head again and again, and lowers that if every answer is below it.
func (t *Tracker) confirmRollback(s *Source) {
	var (
		highest uint64
		err     error
	)
	for checks := 0; checks < rollbackChecks && err == nil && highest < s.head.Load(); checks++ {
		var n uint64
		n, err = s.FetchHead(t.group.Context())
		highest = max(highest, n)
	}
	t.mu.Lock()
	s.confirming = false
	rolledBack := err == nil && highest < s.head.Load() && s.lowReports > 0
	if rolledBack {
		s.head.Store(highest)
		s.reported, s.lowReports = highest, 0
		s.balancer.wentBackAt.Store(0)
	} else if err == nil && s.lowReports > 0 {
		s.cameBack(time.Now())
	}
	t.mu.Unlock()
	if rolledBack {
		t.rollBack(highest)
	}
}
