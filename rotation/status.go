package rotation

import "time"

// Status is a snapshot of one endpoint.
type Status struct {
	Name   string
	Domain string
	State  State
	Since  time.Time // when it last entered or left service
	// Class and Reason say why it is not healthy, and Until when its next trial is due.
	Class  Class
	Reason string
	Until  time.Time
	// Latency is the round trip of its latest health check.
	Latency time.Duration
	// Attempts counts those of calls, and Failures the ones held against it.
	Attempts, Failures uint64
	// Limited rises while calls find its RateLimit used up.
	Limited uint64
	// LearntRate is the calls a second that reads are held to since it last throttled, or 0.
	LearntRate float64
}

// Status returns a snapshot of an endpoint; ok is false if it is not on the list.
func (r *Rotor[E]) Status(target E) (s Status, ok bool) {
	m := r.member(target)
	if m == nil {
		return s, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := m.health.Load()
	s = Status{
		Name: m.Name, Domain: m.Domain, State: h.state, Since: h.since, Latency: m.checks[0],
		Attempts: m.attempts.Load(), Failures: m.failures.Load(), Limited: m.limited.Load(),
		LearntRate: m.capacity.learnt(time.Now()),
	}
	if h.verdict.Err != nil {
		s.Class, s.Reason, s.Until = h.verdict.Class, h.verdict.Err.Error(), h.until
	}
	return s, true
}
