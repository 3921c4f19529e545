package rotation

import "time"

const (
	maxRunners = 3
	// minColdHedgeDelay applies while the latency of a kind is still a guess.
	minColdHedgeDelay = 100 * time.Millisecond
	// turnTime is how long a call can be held up by each other one in this
	// process. A hedge cannot cure that delay, and adds to it.
	turnTime = 200 * time.Microsecond
)

// lateAfter is when attempt i should get a hedge. For one that may have none, that is at its end.
func (c *run[E, T]) lateAfter(i int, t *try[E]) time.Duration {
	if c.call.Mode != Hedge || i+1 >= c.budget || len(c.rotor.list()) < 2 {
		return t.timeout
	}
	delay := max(c.hedgeDelay(t), min(time.Duration(c.rotor.running.Load())*turnTime, minColdHedgeDelay))
	if t.hedge {
		delay *= 2 // two late attempts suggest that the call itself is slow
	}
	return delay
}

// hedge makes this goroutine another runner, if attempt i is still going.
// The attempt itself stays on its own, so a timely call pays only for a timer.
func (c *run[E, T]) hedge(i int) {
	c.mu.Lock()
	join := c.call.Mode == Hedge && !c.tries[i].done && c.runners < maxRunners
	if join {
		c.runners++
		c.hedges.Add(1) // the runner of attempt i keeps Do from returning meanwhile
	}
	c.mu.Unlock()
	if join {
		defer c.hedges.Done()
		c.loop(true)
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
