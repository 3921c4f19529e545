package rotation

import (
	"cmp"
	"slices"
	"time"
)

// criteria are the reasons to pass an endpoint over for one attempt. Each
// outweighs all that follow it, and list order breaks a tie.
type criteria struct {
	timesTried   int  // by this call
	lastResort   bool // the call ranks it so, or it has lately refused this kind of call
	overCapacity bool // it has had all that its learnt rate allows for now
	slow         bool
	rateLimited  bool // its RateLimit is used up for now
	notPreferred bool // by the call's Rank
	tier         int
	failedDomain bool          // it shares a failure domain with an endpoint that the call is falling back from
	outOfTurn    bool          // for a second opinion, it is another endpoint's turn
	turn         time.Duration // while reads are being spread, how soon after its last call this one comes
}

// compare is negative if a is the better choice.
func (a criteria) compare(b criteria) int {
	return cmp.Or(
		cmp.Compare(a.timesTried, b.timesTried),
		falseFirst(a.lastResort, b.lastResort),
		falseFirst(a.overCapacity, b.overCapacity),
		falseFirst(a.slow, b.slow),
		falseFirst(a.rateLimited, b.rateLimited),
		falseFirst(a.notPreferred, b.notPreferred),
		cmp.Compare(a.tier, b.tier),
		falseFirst(a.failedDomain, b.failedDomain),
		falseFirst(a.outOfTurn, b.outOfTurn),
		cmp.Compare(a.turn, b.turn),
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// assess fills in the criteria that do not depend on the call's earlier attempts.
func (m *member[E]) assess(h *health, call *Call[E], rank Rank, now time.Time) criteria {
	return criteria{
		lastResort: rank == LastResort || now.Before(h.avoided[call.Kind]),
		// With no hedge to cover a call, one timeout is reason enough to go elsewhere.
		slow:         h.state == Slow || h.unresponsive && call.Mode != Hedge,
		rateLimited:  m.atRateLimit(now),
		notPreferred: rank != Preferred,
		tier:         m.Tier,
	}
}

// Usable lists the endpoints in service that a call could use, best first.
func (r *Rotor[E]) Usable(call Call[E]) []E {
	type candidate struct {
		target E
		criteria
	}
	var candidates []candidate
	now := time.Now()
	for _, m := range r.list() {
		h, rank := m.health.Load(), call.rank(m.Target)
		if rank != Ineligible && (h.usable() || h.precautionary()) {
			candidates = append(candidates, candidate{m.Target, m.assess(h, &call, rank, now)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.compare(b.criteria) })
	targets := make([]E, len(candidates))
	for i, c := range candidates {
		targets[i] = c.target
	}
	return targets
}

// selection is the state of the list, as one call sees it.
type selection[E comparable] struct {
	best        *member[E]   // nil if no endpoint can take the call now
	rateLimited bool         // best has used up its RateLimit, and no other endpoint is better
	down        []*member[E] // could take it, if they were in service
	trialDue    []*member[E] // their cooldown is over
}

// selectEndpoint looks for the endpoint of the call's next attempt. The caller holds c.mu.
func (c *run[E, T]) selectEndpoint(now time.Time) selection[E] {
	var failedDomains []string
	for t := range c.history() {
		failedDomains = append(failedDomains, t.member.Domain)
	}
	members := c.rotor.list()
	// Only a read that any endpoint can answer is spread. The others depend on one node's pool or filters.
	spread := c.call.Mode == Hedge && c.rotor.spreading(now)
	// Second opinions take turns, so that a caller who polls hears from every endpoint.
	untilTurn := 0
	if c.tentative != nil {
		untilTurn = int(c.rotor.secondOpinions.Add(1) % uint64(max(len(members)-1, 1)))
	}
	var (
		found selection[E]
		best  criteria
	)
	for _, m := range members {
		h := m.health.Load()
		if h.trialDue(now) && (found.best == nil || c.rotor.worthASpareTrial(m, h, now)) {
			found.trialDue = append(found.trialDue, m)
		}
		rank := c.call.rank(m.Target)
		timesTried, last := c.triesOn(m)
		if rank == Ineligible || last != nil && last.rulesOut(h) {
			continue
		}
		if !h.usable() {
			found.down = append(found.down, m)
			failedDomains = append(failedDomains, m.Domain)
			continue
		}
		these := m.assess(h, &c.call, rank, now)
		these.timesTried = timesTried
		if spread && rank != Preferred { // which may be the only one that has the answer
			these.overCapacity, these.turn = m.capacity.wait(now) > 0, m.capacity.turn(now)
		}
		if c.call.Mode == Once && rank != Preferred { // a throttle would be the end of this call
			these.overCapacity = m.capacity.throttledLast(now)
		}
		if c.tentative != nil && timesTried == 0 {
			these.outOfTurn = untilTurn != 0
			untilTurn--
		} else {
			these.failedDomain = (!spread || len(c.tries) > 0) && m.Domain != "" && slices.Contains(failedDomains, m.Domain)
		}
		if found.best == nil || these.compare(best) < 0 {
			found.best, found.rateLimited, best = m, these.rateLimited, these
		}
	}
	return found
}

// rulesOut reports whether the attempt is still running, or showed that its
// endpoint cannot serve the call. A denied endpoint counts as down instead, so that the error names the denial.
func (t *try[E]) rulesOut(h *health) bool {
	return !t.done || t.verdict.Class.policy().next == tryElsewhere && !h.denied()
}
