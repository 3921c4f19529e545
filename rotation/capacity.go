package rotation

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The rate is learnt from at least minServed calls, in the last second at most, and as if they took minServedSpan at least.
	minServed     = 3
	minServedSpan = 250 * time.Millisecond
	// The learnt rate is a share of what was served. If that was throttled too, it is at most a share of the last one.
	servedShare, repeatShare = 0.85, 0.7
	// A learnt rate doubles in firstDoubling, to find out whether the limit has risen. Each throttle slows that, up to maxDoubling.
	firstDoubling, maxDoubling = 8 * time.Second, 2 * time.Minute
	// forgetAfter is how long a throttle shapes the traffic.
	forgetAfter = 5 * time.Minute
	// maxPacingWait is the longest that a call waits for a learnt rate, which may be wrong.
	maxPacingWait = time.Second
	// turnGap is how long after its last call an endpoint is still out of turn. Calls that are further apart keep to list order.
	turnGap = 250 * time.Millisecond
	// pacingBurst is how far ahead of its learnt rate an endpoint may get.
	pacingBurst = 100 * time.Millisecond
)

// capacity learns from an endpoint's throttling how many calls a second it takes. It is safe for concurrent use.
type capacity struct {
	// served holds the times of the latest calls that it answered, in Unix nanoseconds.
	served      [256]atomic.Int64
	servedCount atomic.Uint64
	usedAt      atomic.Int64 // when its last attempt began; kept only while calls are being spread
	learntAt    atomic.Int64 // 0 if nothing is known; written under mu

	mu       sync.Mutex
	rate     float64
	doubling time.Duration
	nextAt   time.Time // when the calls so far would have been made, at that rate
}

func (c *capacity) recordServed(now time.Time, calls int) {
	for range min(max(calls, 1), len(c.served)) {
		c.served[c.servedCount.Add(1)%uint64(len(c.served))].Store(now.UnixNano())
	}
}

func (c *capacity) known(now time.Time) bool {
	at := c.learntAt.Load()
	return at != 0 && now.UnixNano()-at < int64(forgetAfter)
}

// recordThrottle learns from a throttle, of an endpoint that has been in service since the given
// time. It reports false if too few calls came before it for their rate to be its cause.
func (c *capacity) recordThrottle(now, since time.Time) bool {
	count, span := 0, minServedSpan
	for i := range c.served {
		if at := time.Unix(0, c.served[i].Load()); !at.Before(since) && now.Sub(at) < time.Second {
			count, span = count+1, max(span, now.Sub(at))
		}
	}
	if count < minServed {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	rate, doubling := servedShare*float64(count)/span.Seconds(), firstDoubling
	if c.known(now) {
		rate, doubling = min(rate, repeatShare*c.rateAt(now)), min(2*c.doubling, maxDoubling)
	}
	c.rate, c.doubling = max(rate, 1), doubling
	c.learntAt.Store(now.UnixNano())
	return true
}

// rateAt grows slowly at first, so that most time is spent just below the limit. The caller holds mu.
func (c *capacity) rateAt(now time.Time) float64 {
	age := float64(now.UnixNano()-c.learntAt.Load()) / float64(c.doubling)
	return c.rate * (1 + age*age)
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
	if c.nextAt.Before(now) {
		c.nextAt = now
	}
	c.nextAt = c.nextAt.Add(time.Duration(float64(max(calls, 1)) / c.rateAt(now) * float64(time.Second)))
	c.nextAt = earliest(c.nextAt, now.Add(maxPacingWait))
}

// turn is lower for an endpoint whose turn comes sooner, and 0 for all that have rested.
func (c *capacity) turn(now time.Time) time.Duration {
	return max(turnGap-now.Sub(time.Unix(0, c.usedAt.Load())), 0)
}

// spreading reports that an endpoint has lately shown a limit, so that reads take turns.
func (r *Rotor[E]) spreading(now time.Time) bool { return now.UnixNano() < r.spreadUntil.Load() }
