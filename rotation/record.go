package rotation

import (
	"slices"
	"time"
)

// origin is the kind of request that a verdict comes from.
type origin uint8

const (
	fromCall  origin = iota
	fromRetry        // of a call that has already failed on this endpoint
	fromCheck
	fromTrial
)

// sample is one finished request.
type sample struct {
	Verdict
	origin origin
	kind   string
	calls  int // that the request held, if more than one
	start  time.Time
	took   time.Duration
}

func (s sample) byCall() bool { return s.origin == fromCall || s.origin == fromRetry }

// Report records a health check that began at start and was made outside Do.
// Checks should be equally cheap everywhere: their round trips are compared.
// Use [Rotor.Borrow] to count one against the RateLimit.
func (r *Rotor[E]) Report(target E, start time.Time, v Verdict) {
	if m := r.member(target); m != nil {
		r.record(m, sample{Verdict: v, origin: fromCheck, start: start, took: time.Since(start)})
	}
}

// record updates an endpoint's health with one sample.
func (r *Rotor[E]) record(m *member[E], s sample) {
	effect := s.Class.policy().effect
	if effect == success {
		m.capacity.recordServed(s.start.Add(s.took), s.calls)
	}
	if effect == success && s.byCall() {
		r.failedInARow.Store(0)
		if m.health.Load().faultless() {
			return // so the usual call takes no lock
		}
	}
	r.update(m, s.byCall(), func(h health, now time.Time) health {
		switch {
		case effect == success:
			return r.afterSuccess(m, h, s, now)
		case effect == deny && (!h.denied() || s.origin == fromTrial):
			return h.coolingDown(now, s.Verdict)
		case s.origin == fromTrial && (effect == strike || effect == coolDown):
			if h.state == Barred || h.state == Healthy {
				return h
			}
			return h.coolingDown(now, s.Verdict)
		case s.origin == fromTrial:
			return h.trialInconclusive(now)
		case effect == avoidKind && s.kind != "":
			return h.avoiding(now, s.kind)
		case !h.usable() || h.probation && s.start.Before(h.since):
			return h // calls that fail together count as one failure
		case effect == coolDown:
			if s.Class == RateLimit && m.capacity.recordThrottle(now, s.start, s.Wait) {
				r.spreadUntil.Store(now.Add(forgetAfter).UnixNano())
				if s.Wait == 0 { // a rest would only push its calls onto the others, and over their limits
					return h
				}
			}
			return h.coolingDown(now, s.Verdict)
		case effect == strike && s.origin != fromRetry:
			return h.withStrike(now, s.Verdict, s.origin == fromCheck)
		}
		return h
	})
}

// afterSuccess is the health of an endpoint that has just worked. The caller holds mu.
func (r *Rotor[E]) afterSuccess(m *member[E], h health, s sample, now time.Time) health {
	if s.byCall() {
		return h.withSuccess()
	}
	if s.origin == fromTrial && h.throttled() {
		return h.readmitted(now) // a call may have been the trial, so its time says nothing
	}
	copy(m.checks[1:], m.checks[:])
	m.checks[0] = s.took
	r.roundTrip.Store(int64(s.took))
	h.unresponsive = false
	switch {
	case s.origin == fromTrial && h.state == Slow && r.hasFasterPeer(m, s.took):
		return h
	case s.origin == fromTrial && h.state != Healthy:
		return h.readmitted(now)
	case h.state == Healthy && r.hasFasterPeer(m, slices.Min(m.checks[:])):
		return h.slowed(now)
	case h.byCheck: // a check that passes does not excuse calls that fail
		h.strikes = 0
	}
	return h
}

// hasFasterPeer reports whether an endpoint that could take m's place has been
// markedly quicker than took in all its latest checks. The caller holds mu.
func (r *Rotor[E]) hasFasterPeer(m *member[E], took time.Duration) bool {
	return slices.ContainsFunc(r.list(), func(o *member[E]) bool {
		return o != m && !o.Reserved && o.Tier <= m.Tier && o.checks[0] > 0 &&
			o.health.Load().state == Healthy && markedlySlower(took, slices.Max(o.checks[:]))
	})
}

// update applies a transition to one endpoint's health, and delivers the events
// that follow from it. ByCall says that a call caused it, and not a check.
func (r *Rotor[E]) update(m *member[E], byCall bool, transition func(health, time.Time) health) {
	r.mu.Lock()
	now := time.Now()
	before := m.health.Load()
	after := transition(*before, now)
	m.health.Store(&after)
	if after.state != before.state || after.verdict.Class != before.verdict.Class {
		r.stateChanged(m, before, &after, byCall, now)
	}
	r.mu.Unlock()
	r.deliverEvents()
}

// stateChanged applies to the whole list the consequences of one endpoint's change. The caller holds mu.
func (r *Rotor[E]) stateChanged(m *member[E], before, after *health, byCall bool, now time.Time) {
	// A trial that fails in the same way as before, or that was only a precaution, is not worth an event.
	if after.verdict.Class != before.verdict.Class || after.usable() != before.usable() && !before.precautionary() {
		r.events.push(Event{Type: StateChanged, Endpoint: m.Name, State: after.state, Class: after.verdict.Class, Err: after.verdict.Err})
	}
	if byCall && before.usable() && after.state == Cooling {
		failed := r.failedInARow.Add(1)
		if failed >= 2 {
			r.failedInARow.Store(0)
			r.probeHealthy(now)
		}
	}
	r.reviewOutage(now)
	r.wake()
}
