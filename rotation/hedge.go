package rotation

import (
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

const (
	maxWorkers = 3
	// minColdHedgeDelay applies while the latency of a kind of call is still a guess.
	minColdHedgeDelay = 100 * time.Millisecond
)

// scheduleHedge returns a timer that starts another worker when the attempt is late, or nil if it may have no hedge.
func (c *run[E, T]) scheduleHedge(t *try[E]) *time.Timer {
	if c.call.Mode != Hedge || t.number >= c.maxTries || len(c.rotor.list()) < 2 {
		return nil
	}
	delay := max(c.hedgeDelay(t), c.rotor.queueing())
	if t.hedge {
		delay *= 2 // two late attempts suggest that the call itself is slow
	}
	if delay >= t.timeout {
		return nil
	}
	return time.AfterFunc(time.Until(t.start.Add(delay)), func() { c.hedge(t) })
}

// queueing is how long this process itself can hold a call up. A hedge cannot cure that delay, and adds to it.
func (r *Rotor[E]) queueing() time.Duration {
	return max(background.Queueing(int(r.running.Load())), r.cfg.Slack)
}

// hedge makes this goroutine another worker, if the late attempt is still running.
func (c *run[E, T]) hedge(late *try[E]) {
	c.mu.Lock()
	if late.done || c.workers >= maxWorkers {
		c.mu.Unlock()
		return
	}
	// A burst may have begun since the attempt did.
	if left := time.Until(late.start.Add(c.rotor.queueing())); left > 0 {
		c.mu.Unlock()
		time.AfterFunc(left, func() { c.hedge(late) })
		return
	}
	c.workers++
	c.hedges.Add(1) // Do cannot have returned, as the late attempt's worker is still running
	c.mu.Unlock()

	defer c.hedges.Done()
	c.work(true)
}

func (c *run[E, T]) hedgeDelay(t *try[E]) time.Duration {
	learnt := time.Duration(c.rotor.latenciesOf(c.call.Kind).late.Load())
	if learnt > 0 && !c.call.Cold {
		return learnt
	}
	guess := c.longHedgeDelay(t)
	if trip := time.Duration(c.rotor.roundTrip.Load()); trip > 0 && !c.call.Heavy {
		guess = min(guess, max(10*trip, 3*minColdHedgeDelay))
	}
	return max(guess, learnt)
}

// longHedgeDelay is how long an attempt runs alone when nothing is known of its
// kind, or when its hedge would go to a costlier tier.
func (c *run[E, T]) longHedgeDelay(t *try[E]) time.Duration {
	return min(max(t.timeout/10, minColdHedgeDelay), c.deadline.Sub(t.start)/3)
}
