package rotation

import "time"

// fairTimeout is the least time after which a timeout that was shortened to
// fit the caller's deadline is held against the endpoint.
const fairTimeout = time.Second

// losers are the attempts that a successful one has shown to be at fault.
type losers[E comparable] struct {
	contradicted []*try[E] // gave an unrecognized error
	overtaken    []*try[E] // began earlier, and were still running
}

// beaten lists the attempts that have lost to the final one, now that last has ended. The caller holds c.mu.
func (c *run[E, T]) beaten(last *try[E]) (l losers[E]) {
	if c.final == nil || c.final.from.verdict.Class.policy().effect != success {
		return l
	}
	winner := c.final.from
	for _, t := range c.tries[:winner.number-1] {
		switch {
		case !t.done, t == last && t.verdict.Class == Canceled: // the caller's time ran out while the winner was held
			l.overtaken = append(l.overtaken, t)
		case t.verdict.Class == Unrecognized:
			l.contradicted = append(l.contradicted, t)
		}
	}
	return l
}

// updateHealth passes what an attempt has shown to the endpoints' records.
func (c *run[E, T]) updateHealth(t *try[E], beaten losers[E]) {
	s := sample{Verdict: t.verdict, origin: t.origin, kind: c.call.Kind, calls: c.call.Size, start: t.start, took: t.took}
	effect := s.Class.policy().effect
	hadTooLittleTime := t.took >= t.timeout && t.timeout < min(t.member.Timeout.For(c.call.Heavy), fairTimeout)
	if hadTooLittleTime && effect != success || s.Shared && effect == strike || s.OfRequest {
		s.Class, effect = Canceled, noEffect
	}
	t.member.attempts.Add(1)
	switch effect {
	case strike, coolDown, deny:
		t.member.failures.Add(1)
	case success:
		if c.call.Mode == Hedge && !c.call.Cold {
			c.rotor.latenciesOf(c.call.Kind).add(t.took)
		}
	case noEffect, avoidKind:
	}
	c.rotor.record(t.member, s)

	for _, loser := range beaten.contradicted {
		loser.member.failures.Add(1)
		c.rotor.update(loser.member, true, func(h health, now time.Time) health {
			if !h.usable() {
				return h
			}
			return h.withStrike(now, loser.verdict, false)
		})
	}
	for _, loser := range beaten.overtaken {
		c.rotor.update(loser.member, true, health.withLostRace)
	}
}
