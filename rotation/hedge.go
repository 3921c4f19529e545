package rotation

import "time"

const (
	maxRunners = 3
	// minColdHedgeDelay applies while the latency of a kind is still a guess.
	minColdHedgeDelay = 100 * time.Millisecond
)

// armHedge starts another runner if attempt i is still going when it is late.
// The attempt itself stays on its goroutine, so a timely call pays for one timer.
func (c *run[E, T]) armHedge(i int, t *try[E]) *time.Timer {
	if c.call.Mode != Hedge || i+1 >= c.budget || len(c.rotor.list()) < 2 {
		return nil
	}
	delay := c.hedgeDelay(t)
	if t.hedge {
		delay *= 2 // two late attempts suggest that the call itself is slow
	}
	c.hedges.Add(1)
	return time.AfterFunc(delay, func() {
		defer c.hedges.Done()
		c.mu.Lock()
		join := !c.tries[i].done && c.runners < maxRunners
		if join {
			c.runners++
		}
		c.mu.Unlock()
		if join {
			c.loop(true)
		}
	})
}

func (c *run[E, T]) disarm(timer *time.Timer) {
	if timer.Stop() {
		c.hedges.Done()
	}
}

func (c *run[E, T]) hedgeDelay(t *try[E]) time.Duration {
	learnt := time.Duration(c.rotor.latenciesOf(c.call.Kind).late.Load())
	if learnt > 0 && !c.call.Cold {
		return learnt
	}
	guess := c.patience(t)
	if trip := time.Duration(c.rotor.roundTrip.Load()); trip > 0 && !c.call.Heavy {
		guess = min(guess, max(10*trip, 3*minColdHedgeDelay))
	}
	return max(guess, learnt)
}

// patience is how long an attempt runs alone when nothing is known of its
// kind, or when its hedge would go to a costlier tier.
func (c *run[E, T]) patience(t *try[E]) time.Duration {
	return min(max(t.timeout/10, minColdHedgeDelay), c.deadline.Sub(t.start)/3)
}
