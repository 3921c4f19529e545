package rotation

import (
	"slices"
	"time"
)

// fit orders endpoints for a call: the lowest wins, and list order breaks a
// tie. Each field outweighs those after it.
type fit [7]int

func fitOf[E comparable](m *member[E], h *health, call *Call[E], rank Rank, tried int, sharesFault bool, now time.Time) fit {
	return fit{
		tried,
		flag(rank == LastResort || now.Before(h.lacks[call.Kind])),
		// With no hedge to cover a call, one silence is reason enough to go elsewhere.
		flag(h.state == Slow || h.silent && call.Mode != Hedge),
		flag(m.spent(now)),
		flag(rank != Preferred),
		m.Tier,
		flag(sharesFault),
	}
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Usable lists the endpoints in service that a call could use, best first.
func (r *Rotor[E]) Usable(call Call[E]) []E {
	type ranked struct {
		target E
		fit    fit
	}
	var (
		all []ranked
		now = time.Now()
	)
	for _, m := range r.list() {
		if h, rank := m.health.Load(), call.rank(m.Target); rank != Ineligible && (h.usable() || h.scouted()) {
			all = append(all, ranked{m.Target, fitOf(m, h, &call, rank, 0, false, now)})
		}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return slices.Compare(a.fit[:], b.fit[:]) })
	targets := make([]E, len(all))
	for i, e := range all {
		targets[i] = e.target
	}
	return targets
}

// choice is the state of the list, as one call sees it.
type choice[E comparable] struct {
	best *member[E]   // nil if no endpoint can take the call now
	down []*member[E] // could take it, were they in service
	due  []*member[E] // ready for a trial
}

// choose looks for the endpoint of the call's next attempt. The caller holds c.mu.
func (c *run[E, T]) choose(now time.Time) choice[E] {
	var (
		found    choice[E]
		bestFit  fit
		troubled []string // domains of the endpoints that the call is falling back from
		members  = c.rotor.list()
		turn     int
	)
	for i := range c.tries {
		if c.tries[i].verdict.Class != Resized {
			troubled = append(troubled, c.tries[i].member.Domain)
		}
	}
	if c.held != nil {
		turn = int(c.rotor.turn.Add(1) % uint64(max(len(members)-1, 1)))
	}
	others := 0
	for _, m := range members {
		h := m.health.Load()
		if h.due(now) {
			found.due = append(found.due, m)
		}
		rank := c.call.rank(m.Target)
		tried, last := c.triesOn(m)
		if rank == Ineligible || last != nil && (!last.done || last.verdict.Class.policy().step == moveAway && !h.denied()) {
			continue
		}
		if !h.usable() {
			found.down = append(found.down, m)
			troubled = append(troubled, m.Domain)
			continue
		}
		f := fitOf(m, h, &c.call, rank, tried, m.Domain != "" && slices.Contains(troubled, m.Domain), now)
		if c.held != nil && tried == 0 {
			// Second opinions take turns, so that a caller who polls hears from every endpoint.
			f[len(f)-1] = flag(others != turn)
			others++
		}
		if found.best == nil || slices.Compare(f[:], bestFit[:]) < 0 {
			found.best, bestFit = m, f
		}
	}
	return found
}
