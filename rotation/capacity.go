package rotation

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The rate is learnt from at least minServed calls, in the last second at most, and as if they took minServedSpan at least.
	minServed     = 5
	minServedSpan = 250 * time.Millisecond
	// The learnt rate is this share of what was served, and of the last learnt rate.
	safeShare = 0.85
	// So many calls before a wait are taken to be a whole second's allowance, of which windowShare is safe.
	wholeWindow, windowShare = 20, 0.92
	// A rate that is known is lowered again only if more than one call in so many is throttled. Some vendors throttle a few at any rate.
	toleratedOneIn = 25
	throttleWindow = 2 * time.Second
	// A learnt rate doubles in this time, to find out whether the limit has risen. That is slower where a throttle costs a wait.
	doubling, costlyDoubling = 8 * time.Second, time.Minute
	// A first throttle may be a stray one, so the rate that it teaches doubles much sooner, up to ampleRate.
	firstDoubling, ampleRate = 500 * time.Millisecond, 1000
	// forgetAfter is how long a throttle shapes the traffic.
	forgetAfter = 5 * time.Minute
	// maxPacingDebt bounds how long one large batch holds up later calls.
	maxPacingDebt = time.Second
	// turnGap is how long after its last call an endpoint is still out of turn. Calls that are further apart keep to list order.
	turnGap = 250 * time.Millisecond
	// pacingBurst is how far ahead of its learnt rate an endpoint may get.
	pacingBurst = 50 * time.Millisecond
)

// capacity learns from an endpoint's throttling how many calls a second it takes. It is safe for concurrent use.
type capacity struct {
	// served holds the times of the latest calls that it answered, in Unix nanoseconds.
	served      [256]atomic.Int64
	servedCount atomic.Uint64
	inARow      atomic.Int64 // throttles since the last call that was served
	usedAt      atomic.Int64 // when its last attempt began; kept only while calls are being spread
	learntAt    atomic.Int64 // 0 if nothing is known; written under mu

	mu          sync.Mutex
	rate        float64
	doubling    time.Duration
	throttles   int // since throttledAt
	throttledAt time.Time
	nextAt      time.Time // when the calls so far would have been made, at that rate
}

func (c *capacity) recordServed(now time.Time, calls int) {
	if c.inARow.Load() != 0 {
		c.inARow.Store(0)
	}
	for range min(max(calls, 1), len(c.served)) {
		c.served[c.servedCount.Add(1)%uint64(len(c.served))].Store(now.UnixNano())
	}
}

func (c *capacity) known(now time.Time) bool {
	at := c.learntAt.Load()
	return at != 0 && now.UnixNano()-at < int64(forgetAfter)
}

// throttledLast reports that its last answer was a throttle, which was lately.
func (c *capacity) throttledLast(now time.Time) bool { return c.inARow.Load() > 0 && c.known(now) }

// recordThrottle learns from the throttle of a request that began at start. It reports
// whether a lower rate is likely to be served. Otherwise the endpoint needs a rest.
func (c *capacity) recordThrottle(now, start time.Time, wait time.Duration) bool {
	count, span := 0, minServedSpan
	for i := range c.served {
		if age := now.Sub(time.Unix(0, c.served[i].Load())); age < time.Second {
			count, span = count+1, max(span, age)
		}
	}
	if count < minServed {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if start.UnixNano() < c.learntAt.Load() { // it left before the rate was lowered
		return true
	}
	if now.Sub(c.throttledAt) > throttleWindow {
		c.throttles, c.throttledAt = 0, now
	}
	c.throttles++
	rate := float64(count) / span.Seconds()
	if wait > 0 { // that is how a limit for each second is enforced, and to exceed it again costs another wait
		rate = min(rate, float64(max(count, wholeWindow)))
	}
	if known := c.known(now); !known || c.doubling == firstDoubling || wait > 0 || c.throttles > 1 && c.throttles*toleratedOneIn > count*int(throttleWindow.Seconds()) {
		if known {
			rate = min(rate, c.rateAt(now))
		}
		c.rate, c.doubling, c.throttles = max(safeShare*rate, 1), doubling, 0
		if !known && wait == 0 {
			c.doubling = firstDoubling
		}
		if wait > 0 && count >= wholeWindow {
			c.rate, c.doubling = max(c.rate, windowShare*float64(count)), costlyDoubling
		}
		c.learntAt.Store(now.UnixNano())
	}
	c.nextAt = latest(c.nextAt, now.Add(2*pacingBurst))
	return c.inARow.Add(1) < maxStrikes
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// rateAt grows slowly at first, so that most time is spent just below the limit. The caller holds mu.
func (c *capacity) rateAt(now time.Time) float64 {
	grown := func(doubling time.Duration) float64 {
		age := float64(now.UnixNano()-c.learntAt.Load()) / float64(doubling)
		return c.rate * (1 + age*age)
	}
	if c.doubling == firstDoubling {
		return max(min(grown(firstDoubling), ampleRate), grown(doubling))
	}
	return grown(c.doubling)
}

// learnt returns the rate that the endpoint is held to, or 0.
func (c *capacity) learnt(now time.Time) float64 {
	if !c.known(now) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rateAt(now)
}

// wait returns how long it is until the learnt rate allows another call.
func (c *capacity) wait(now time.Time) time.Duration {
	if !c.known(now) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.nextAt.Sub(now)-pacingBurst, 0)
}

// take counts an attempt of so many calls.
func (c *capacity) take(now time.Time, calls int) {
	c.usedAt.Store(now.UnixNano())
	if !c.known(now) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextAt = latest(c.nextAt, now).Add(time.Duration(float64(max(calls, 1)) / c.rateAt(now) * float64(time.Second)))
	c.nextAt = earliest(c.nextAt, now.Add(maxPacingDebt))
}

// turn is lower for an endpoint whose turn comes sooner, and 0 for all that have rested.
func (c *capacity) turn(now time.Time) time.Duration {
	return max(turnGap-now.Sub(time.Unix(0, c.usedAt.Load())), 0)
}

// spreading reports that an endpoint has lately shown a limit, so that reads take turns.
func (r *Rotor[E]) spreading(now time.Time) bool { return now.UnixNano() < r.spreadUntil.Load() }
