package rotation

import (
	"slices"
	"time"
)

// source is the kind of request that a verdict comes from.
type source uint8

const (
	fromCall  source = iota
	fromRetry        // of a call that has already failed on this endpoint
	fromCheck
	fromTrial
)

// sample is one finished request.
type sample struct {
	Verdict
	source source
	kind   string
	start  time.Time
	took   time.Duration
}

// Report records a health check that began at start and was made outside Do.
// Checks should be equally cheap everywhere: their round trips are compared.
func (r *Rotor[E]) Report(target E, start time.Time, v Verdict) {
	if m := r.member(target); m != nil {
		r.record(m, sample{Verdict: v, source: fromCheck, start: start, took: time.Since(start)})
	}
}

// record moves an endpoint's health on by one sample.
func (r *Rotor[E]) record(m *member[E], s sample) {
	blame := s.Class.policy().blame
	if blame == credit && s.source <= fromRetry {
		if r.fallen.Load() != 0 {
			r.fallen.Store(0)
		}
		if m.health.Load().spotless() {
			return
		}
	}
	r.update(m, s.source <= fromRetry, func(h health, now time.Time) health {
		switch {
		case blame == credit:
			return r.credited(m, h, s, now)
		case blame == deny && (!h.denied() || s.source == fromTrial):
			return h.benched(now, s.Verdict)
		case s.source == fromTrial && (blame == strike || blame == bench):
			if h.state == Barred || h.state == Healthy {
				return h
			}
			return h.benched(now, s.Verdict)
		case s.source == fromTrial:
			return h.undecided(now)
		case blame == remember && s.kind != "":
			return h.lacking(now, s.kind)
		case !h.usable() || h.probation && s.start.Before(h.since):
			return h // calls that fail together count as one failure
		case blame == bench:
			return h.benched(now, s.Verdict)
		case blame == strike && s.source != fromRetry:
			return h.struck(now, s.Verdict, s.source == fromCheck)
		}
		return h
	})
}

// credited is the health of an endpoint that has just worked. The caller holds mu.
func (r *Rotor[E]) credited(m *member[E], h health, s sample, now time.Time) health {
	if s.source <= fromRetry {
		return h.succeeded()
	}
	if s.source == fromTrial && h.throttled() {
		return h.readmitted(now) // a call may have been the trial, so its time says nothing
	}
	copy(m.checks[1:], m.checks[:])
	m.checks[0] = s.took
	r.roundTrip.Store(int64(s.took))
	h.silent = false
	switch {
	case s.source == fromTrial && h.state == Slow && r.outpaced(m, s.took):
		return h
	case s.source == fromTrial && h.state != Healthy:
		return h.readmitted(now)
	case h.state == Healthy && r.outpaced(m, slices.Min(m.checks[:])):
		return h.slowed(now)
	case h.byCheck: // a check that passes does not excuse calls that fail
		h.strikes = 0
	}
	return h
}

// outpaced reports whether an endpoint that could take m's place has been
// markedly quicker than took in all its latest checks. The caller holds mu.
func (r *Rotor[E]) outpaced(m *member[E], took time.Duration) bool {
	return slices.ContainsFunc(r.list(), func(o *member[E]) bool {
		return o != m && !o.Reserved && o.Tier <= m.Tier && o.checks[0] > 0 &&
			o.health.Load().state == Healthy && markedlySlower(took, slices.Max(o.checks[:]))
	})
}

// update applies a transition to one endpoint, and its consequences to the list.
func (r *Rotor[E]) update(m *member[E], byCall bool, next func(health, time.Time) health) {
	r.mu.Lock()
	defer r.unlock()
	now := time.Now()
	old := m.health.Load()
	h := next(*old, now)
	m.health.Store(&h)
	if h.state == old.state && h.verdict.Class == old.verdict.Class {
		return
	}
	// The start of a trial, and one that changes nothing, are not news.
	if h.verdict.Class != old.verdict.Class || h.usable() != old.usable() && !old.scouted() {
		r.events = append(r.events, Event{Type: StateChanged, Endpoint: m.Name, State: h.state, Class: h.verdict.Class, Err: h.verdict.Err})
	}
	if byCall && old.usable() && h.state == Cooling && r.fallen.Add(1) >= 2 {
		r.fallen.Store(0)
		r.scout(now)
	}
	r.reviewOutage(now)
	r.wake()
}
