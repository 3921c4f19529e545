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
)

// move is what a runner does next. The zero value is to stop.
type move[E comparable] struct {
	to    *member[E]
	trial bool
	wait  time.Time
}

// acquire waits until the runner may make an attempt, and records its start.
// It returns false when the runner should stop.
func (c *run[E, T]) acquire(hedge bool) (int, try[E], bool) {
	stranded := false
	defer func() {
		if stranded {
			c.rotor.waiting.Add(-1)
		}
	}()
	for {
		changed := *c.rotor.changed.Load()
		c.mu.Lock()
		now := time.Now()
		var (
			next  move[E]
			found choice[E]
		)
		if c.final == nil && len(c.tries) < c.budget && c.ended() == nil && c.rotor.ctx.Err() == nil {
			c.blocked = nil
			found = c.choose(now)
			switch {
			case found.best == nil:
				next = c.withoutEndpoint(found.down, now)
			case stranded:
				next, changed = move[E]{wait: c.resumeAt(now)}, nil
			default:
				next = c.admit(found.best, now)
			}
		}
		i, t := len(c.tries), try[E]{}
		switch {
		case next.to != nil:
			t = c.begin(next, hedge, now)
		case next.wait.IsZero():
			c.runners--
		case c.over == nil:
			c.over = make(chan struct{})
		}
		blocked, over := c.blocked != nil, c.over
		c.mu.Unlock()

		if found.best != nil {
			for _, m := range found.due {
				c.rotor.probeIfDue(m, now)
			}
		}
		if next.wait.IsZero() {
			return i, t, next.to != nil
		}
		if blocked && !stranded {
			c.rotor.waiting.Add(1)
		}
		sleep(c.ctx, earliest(next.wait, c.deadline), changed, over)
		if stranded && !blocked {
			c.rotor.waiting.Add(-1)
		}
		stranded = blocked
	}
}

// optional reports that the call can do without this runner's next attempt:
// another is under way, or there is already something to return. The caller holds c.mu.
func (c *run[E, T]) optional() bool { return c.runners > 1 || c.held != nil }

// admit decides whether the call may go to m now. The caller holds c.mu.
func (c *run[E, T]) admit(m *member[E], now time.Time) move[E] {
	_, before := c.triesOn(m)
	switch {
	case before != nil && c.optional():
		return move[E]{}
	case before != nil && now.Before(before.again):
		return move[E]{wait: before.again}
	}
	var last *try[E]
	if n := len(c.tries); n > 0 && c.tries[n-1].verdict.Class != Resized {
		last = &c.tries[n-1]
	}
	// A null is usually true, so checking it must cost little: no costlier
	// tier, no waiting, and none of the budget that real failures need.
	idle := c.held != nil && c.tries[c.held.try].verdict.Class == Missing
	if c.optional() && m.Tier > c.tries[0].member.Tier {
		if idle {
			return move[E]{}
		}
		first := &c.tries[0]
		if at := first.start.Add(c.patience(first)); c.held == nil && now.Before(at) {
			return move[E]{wait: at}
		}
	}
	var wait time.Duration
	switch {
	case idle && m.health.Load().state == Slow:
		return move[E]{}
	case m.spent(now):
		wait = min(time.Duration(float64(time.Second)/float64(m.limiter.Limit())), budgetPoll)
	case last != nil && (before != nil || last.member.health.Load().state == Healthy) &&
		!c.rotor.budget.take(now, float64(flag(idle))*budgetBurst/2):
		wait = budgetPoll
	case m.limiter != nil && !m.limiter.AllowN(now, 1):
		wait = time.Millisecond
	default:
		m.owe(now, c.call.Size-1)
		return move[E]{to: m}
	}
	if idle {
		return move[E]{}
	}
	return move[E]{wait: now.Add(wait/2 + rand.N(wait+1))}
}

// withoutEndpoint decides what a call does when none of its endpoints is in
// service. The caller holds c.mu.
func (c *run[E, T]) withoutEndpoint(down []*member[E], now time.Time) move[E] {
	if c.optional() && !slices.ContainsFunc(down, func(m *member[E]) bool { return m.health.Load().scouted() }) {
		return move[E]{}
	}
	// Once a working endpoint has refused the call, it is not worth waiting for a dead one.
	refused := slices.ContainsFunc(c.tries, func(t try[E]) bool {
		p := t.verdict.Class.policy()
		return p.step == moveAway && p.blame != deny
	})
	var hopeful, denied []*member[E]
	scouting := false
	for _, m := range down {
		switch h := m.health.Load(); {
		case h.denied():
			denied = append(denied, m)
		case !c.optional() && c.rotor.claimTrial(m, now):
			return move[E]{to: m, trial: true}
		case !refused || h.throttled() || h.scouted():
			hopeful = append(hopeful, m)
			scouting = scouting || h.scouted()
		}
	}
	switch {
	case len(hopeful) > 0:
		if c.blocked = hopeful[0].health.Load(); len(denied) > 0 {
			c.denied = denied[0].health.Load()
		}
	case refused:
		return move[E]{}
	case len(denied) > 0:
		c.blocked = denied[0].health.Load()
		c.rotor.retryDenied(denied, now)
		return move[E]{}
	default:
		c.blocked = new(health)
		return move[E]{}
	}
	wake := c.rotor.search(hopeful, now)
	if (c.call.FailFast || c.rotor.cfg.FailFast) && !scouting {
		return move[E]{}
	}
	return move[E]{wait: wake}
}

// resumeAt spreads out the calls that were waiting, so that an endpoint that
// has just come back does not get them all at once.
func (c *run[E, T]) resumeAt(now time.Time) time.Time {
	spread := min(time.Duration(c.rotor.waiting.Load()-1)*resumeGap, maxResume, c.deadline.Sub(now)/2)
	return now.Add(rand.N(max(spread, 0) + 1))
}

// begin records the start of an attempt. The caller holds c.mu.
func (c *run[E, T]) begin(next move[E], hedge bool, now time.Time) try[E] {
	t := try[E]{member: next.to, hedge: hedge, start: now, timeout: next.to.Timeout.For(c.call.Heavy)}
	if tried, _ := c.triesOn(next.to); next.trial {
		t.source = fromTrial
	} else if tried > 0 {
		t.source = fromRetry
	}
	left := c.deadline.Sub(now)
	switch {
	case c.call.Mode == Once:
		t.timeout = min(t.timeout, left-min(left/4, maxLookupRoom))
	case c.held != nil && c.tries[c.held.try].verdict.Class == Missing:
		t.timeout = min(t.timeout, 4*c.tries[c.held.try].took+3*minColdHedgeDelay)
	case c.call.Mode == Repeat && len(c.tries)+1 < min(c.budget, len(c.rotor.list())):
		t.timeout = min(t.timeout, left/2) // with no hedge, a hang must leave time for the next endpoint
	}
	if t.clock = &c.firstClock; len(c.tries) > 0 {
		t.clock = new(clock)
	}
	t.clock.Context, t.clock.cancel = context.WithCancel(c.ctx)
	t.clock.deadline = earliest(now.Add(t.timeout), c.deadline)
	c.tries = append(c.tries, t)
	return t
}
