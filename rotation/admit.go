package rotation

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// budgetPoll is about how long the shared budget takes to earn a token.
	budgetPoll = time.Second / budgetPerSecond
	// Calls that waited out an outage resume this far apart on average, within maxResume.
	resumeGap = 2 * time.Millisecond
	maxResume = 5 * time.Second
	// maxLookupRoom is the most that a Once attempt leaves of the caller's
	// time, for finding out what became of it.
	maxLookupRoom = 2 * time.Second
	// freeRedraws is how often a call may try for another node of a load balancer without the shared budget.
	freeRedraws = 4
)

// decision is what a worker does next: start an attempt, wait, or, as the zero value, stop.
type decision[E comparable] struct {
	start *member[E]
	trial bool // the attempt is also that endpoint's trial

	waitUntil time.Time
	// forEndpoint says that the wait is for an endpoint to come back into service.
	forEndpoint bool
	// fullWait keeps a change of health from ending the wait early.
	fullWait bool
}

// nextTry waits until the worker may make an attempt, and records its start. It returns nil when the worker should stop.
func (c *run[E, T]) nextTry(hedge bool) *try[E] {
	waiting := false // counted in Rotor.waiting
	setWaiting := func(now bool) {
		if now && !waiting {
			c.rotor.waiting.Add(1)
		} else if waiting && !now {
			c.rotor.waiting.Add(-1)
		}
		waiting = now
	}
	defer setWaiting(false)
	for {
		changed := *c.rotor.changed.Load() // before deciding, so that no change is missed
		c.mu.Lock()
		now := time.Now()
		d, trialDue := c.decide(now, waiting)
		var t *try[E]
		switch {
		case d.start != nil:
			t = c.startTry(d, hedge, now)
		case d.waitUntil.IsZero():
			c.workers--
		case c.finished == nil:
			c.finished = make(chan struct{})
		}
		finished := c.finished
		c.mu.Unlock()

		for _, m := range trialDue {
			c.rotor.probeIfDue(m, now)
		}
		if d.waitUntil.IsZero() {
			return t
		}
		if d.fullWait {
			changed = nil
		}
		// A call that is resuming still counts as waiting, so that the others spread out too.
		setWaiting(waiting || d.forEndpoint)
		sleep(c.ctx, earliest(d.waitUntil, c.deadline), changed, finished)
		setWaiting(d.forEndpoint)
	}
}

// decide also returns the endpoints whose trials this call should start. The caller holds c.mu.
func (c *run[E, T]) decide(now time.Time, wasWaiting bool) (decision[E], []*member[E]) {
	if c.final != nil || c.held != nil || len(c.tries) >= c.maxTries || c.ended() != nil || c.rotor.ctx.Err() != nil {
		return decision[E]{}, nil
	}
	c.unavailable = nil
	found := c.selectEndpoint(now)
	switch {
	case found.best == nil:
		return c.withoutEndpoint(found.down, now), nil
	case wasWaiting:
		return decision[E]{waitUntil: c.resumeAt(now), fullWait: true}, found.trialDue
	}
	return c.admit(found, now), found.trialDue
}

// optional reports that the call can do without this worker's next attempt:
// another is under way, or there is already something to return. The caller holds c.mu.
func (c *run[E, T]) optional() bool { return c.workers > 1 || c.tentative != nil }

// checkingNull reports that the next attempt is the second opinion on a null. The caller holds c.mu.
func (c *run[E, T]) checkingNull() bool {
	return c.tentative != nil && c.tentative.from.verdict.Class == Missing
}

// admit decides whether the call may go to the selected endpoint now. The caller holds c.mu.
func (c *run[E, T]) admit(found selection[E], now time.Time) decision[E] {
	m := found.best
	_, previous := c.triesOn(m)
	switch {
	case previous != nil && c.optional():
		return decision[E]{}
	case previous != nil && now.Before(previous.retryAt):
		return decision[E]{waitUntil: previous.retryAt}
	}
	costlier := c.optional() && m.Tier > c.tries[0].member.Tier
	if c.checkingNull() {
		worthItsCost := c.call.Thorough && m.Archive
		// A null is usually true, so checking it must cost little: no costlier tier,
		// no slow endpoint, no wait, and none of the half of the budget that is kept for failures.
		if costlier && !worthItsCost || m.health.Load().state == Slow || c.takeTokens(found, now, budgetBurst/2) > 0 {
			return decision[E]{}
		}
		return decision[E]{start: m}
	}
	if costlier && c.tentative == nil {
		first := c.tries[0]
		if at := first.start.Add(c.longHedgeDelay(first)); now.Before(at) {
			return decision[E]{waitUntil: at}
		}
	}
	if wait := c.takeTokens(found, now, 0); wait > 0 {
		return decision[E]{waitUntil: now.Add(wait/2 + rand.N(wait+1))}
	}
	return decision[E]{start: m}
}

// takeTokens pays for an attempt from its endpoint's rate limit and, for a retry or a
// hedge, from the shared budget. If it cannot, it returns about how long to wait. The caller holds c.mu.
func (c *run[E, T]) takeTokens(found selection[E], now time.Time, budgetReserve float64) time.Duration {
	m := found.best
	if found.rateLimited || !c.call.Urgent && m.reserved(now) {
		wait := min(max(m.interval(), time.Nanosecond), budgetPoll)
		if c.call.Urgent {
			m.reservedUntil.Store(now.Add(2 * wait).UnixNano()) // by then this call has looked again
		}
		return wait
	}
	// A learnt rate may be wrong, so it gets only half of the call's time.
	if c.call.Mode == Hedge && !c.call.Urgent && now.Sub(c.start) < c.deadline.Sub(now) {
		if wait := m.capacity.wait(now); wait > 0 {
			return min(wait, budgetPoll)
		}
	}
	if c.needsBudget(m) && !c.rotor.budget.take(now, budgetReserve) {
		return budgetPoll
	}
	if !m.takeRate(now, c.call.Size) {
		return time.Millisecond // another request has just taken the token, so select again soon
	}
	return 0
}

// needsBudget reports whether an attempt on m is paid from the shared budget. A first
// attempt is not, nor is one that leaves an endpoint which is no longer healthy. The caller holds c.mu.
func (c *run[E, T]) needsBudget(m *member[E]) bool {
	// A load balancer may send half of all calls to a node that lags. That is no
	// sign of overload, and the budget would leave most of those calls waiting.
	if n := len(c.tries); n > 0 && n <= freeRedraws && c.tries[n-1].verdict.Class == Behind && c.tries[n-1].verdict.Balanced {
		return false
	}
	var last *try[E]
	for t := range c.history() {
		if t.member == m {
			return true
		}
		last = t
	}
	return last != nil && last.member.health.Load().state == Healthy
}

// withoutEndpoint decides what a call does when none of its endpoints is in service. The caller holds c.mu.
func (c *run[E, T]) withoutEndpoint(down []*member[E], now time.Time) decision[E] {
	// An endpoint that is on trial only as a precaution is about to come back, so it is worth any call's wait.
	backSoon := slices.ContainsFunc(down, func(m *member[E]) bool { return m.health.Load().precautionary() })
	if c.optional() && !backSoon {
		return decision[E]{}
	}
	// Once a working endpoint has refused the call, it is not worth waiting for a dead one.
	refused := slices.ContainsFunc(c.tries, func(t *try[E]) bool {
		p := t.verdict.Class.policy()
		return p.next == tryElsewhere && p.effect != deny
	})
	var awaited, denied []*member[E]
	for _, m := range down {
		switch h := m.health.Load(); {
		case h.denied():
			denied = append(denied, m)
		case !c.optional() && c.rotor.claimTrial(m, now):
			return decision[E]{start: m, trial: true}
		case !refused || h.throttled() || h.precautionary():
			awaited = append(awaited, m)
			backSoon = backSoon || h.precautionary()
		}
	}
	switch {
	case len(awaited) > 0:
		c.unavailable = awaited[0].health.Load()
		if len(denied) > 0 {
			c.denied = denied[0].health.Load()
		}
		wake := c.rotor.probeOnSchedule(awaited, now)
		if failFast := c.call.FailFast || c.rotor.cfg.FailFast; !failFast || backSoon {
			return decision[E]{waitUntil: wake, forEndpoint: true}
		}
	case refused:
	case len(denied) > 0:
		c.unavailable = denied[0].health.Load()
		c.rotor.probeDenied(denied, now)
	default: // the call's Rank rules out every endpoint
		c.unavailable = new(health)
	}
	return decision[E]{}
}

// resumeAt spreads out the calls that were waiting, so that an endpoint that
// has just come back does not get them all at once.
func (c *run[E, T]) resumeAt(now time.Time) time.Time {
	spread := min(time.Duration(c.rotor.waiting.Load()-1)*resumeGap, maxResume, c.deadline.Sub(now)/2)
	return now.Add(rand.N(max(spread, 0) + 1))
}

// startTry records the start of an attempt. The caller holds c.mu.
func (c *run[E, T]) startTry(d decision[E], hedge bool, now time.Time) *try[E] {
	t := &try[E]{number: len(c.tries) + 1, member: d.start, hedge: hedge, start: now, timeout: c.attemptTimeout(d.start, now)}
	if earlier, _ := c.triesOn(d.start); d.trial {
		t.origin = fromTrial
	} else if earlier > 0 {
		t.origin = fromRetry
	}
	t.ctx, t.cancel = context.WithDeadline(c.ctx, earliest(now.Add(t.timeout), c.deadline))
	c.tries = append(c.tries, t)
	if c.rotor.spreading(now) {
		d.start.capacity.take(now, c.call.Size)
	}
	return t
}

// attemptTimeout is the endpoint's own, unless the call must keep time for what comes next. The caller holds c.mu.
func (c *run[E, T]) attemptTimeout(m *member[E], now time.Time) time.Duration {
	timeout, left := m.Timeout.For(c.call.Heavy), c.deadline.Sub(now)
	switch {
	case c.call.Mode == Once:
		return min(timeout, left-min(left/4, maxLookupRoom))
	case c.checkingNull():
		usual := 4*c.tentative.from.took + 3*minColdHedgeDelay
		return min(timeout, max(usual, c.rotor.queueing()))
	case c.call.Mode == Repeat && len(c.tries)+1 < min(c.maxTries, len(c.rotor.list())):
		return min(timeout, left/2) // with no hedge, a hang must leave time for the next endpoint
	}
	return timeout
}
