package rotation

import (
	"context"
	"time"
)

const (
	// deniedProbeGap spaces the trials of a list whose keys are all refused.
	deniedProbeGap = 3 * time.Second
	eagerProbing   = 10 * time.Second
)

// Retry starts the trial of an endpoint that is out of service, whatever is
// left of its cooldown.
func (r *Rotor[E]) Retry(target E) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.member(target); m != nil && !m.health.Load().usable() {
		r.probe(m, time.Now())
	}
}

// worthASpareTrial reports whether to try an endpoint that calls would not go to anyway. If it
// has been out for a while, trials must not add much to the bill of a client that makes few calls.
func (r *Rotor[E]) worthASpareTrial(m *member[E], h *health, now time.Time) bool {
	const callsPerTrial, longestGap = 32, 2 * time.Minute
	firstTrial := h.state != Slow && h.cooldowns < 2
	return firstTrial || h.throttled() || r.calls.Load()-m.probedAtCall.Load() >= callsPerTrial || now.Sub(h.until) > longestGap
}

// probeIfDue starts the trial of an endpoint whose cooldown is over. Calls trigger it, so an idle client
// sends nothing, and it is a probe, so that no caller's own read is risked.
func (r *Rotor[E]) probeIfDue(m *member[E], now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.health.Load().trialDue(now) {
		r.probe(m, now)
	}
}

// probe starts a trial in the background. The caller holds mu.
func (r *Rotor[E]) probe(m *member[E], now time.Time) {
	m.health.Store(new(m.health.Load().onTrial(now)))
	m.probedAt = now
	m.probedAtCall.Store(r.calls.Load())
	r.spawn(func() {
		ctx, cancel := context.WithTimeout(r.ctx, m.Timeout.Light)
		defer cancel()
		v := r.cfg.Probe(ctx, m.Target)
		if r.ctx.Err() == nil {
			r.record(m, sample{Verdict: v, origin: fromTrial, start: now, took: time.Since(now)})
		}
	})
}

// probeHealthy tests the endpoints still in service after two have failed in a row,
// as the fault may be common to all. Calls wait for the result, and do not spend their attempts down the list.
// The caller holds mu.
func (r *Rotor[E]) probeHealthy(now time.Time) {
	for _, m := range r.list() {
		if m.health.Load().state == Healthy && !m.Reserved {
			r.probe(m, now)
		}
	}
}

// claimTrial lets a call with nowhere else to go be the trial of a throttled
// endpoint. A probe there could use up the very request that the limit allows.
func (r *Rotor[E]) claimTrial(m *member[E], now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := m.health.Load()
	if !h.throttled() || !h.trialDue(now) {
		return false
	}
	m.health.Store(new(h.onTrial(now)))
	return true
}

// probeOnSchedule probes one of the given endpoints, none of which is in service, if
// the schedule that all waiting calls share allows it. It returns when to look again.
func (r *Rotor[E]) probeOnSchedule(down []*member[E], now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	var (
		next   *member[E]
		lostAt time.Time
		wake   = now.Add(time.Minute)
	)
	for _, m := range down {
		h := m.health.Load()
		if h.since.After(lostAt) {
			lostAt = h.since
		}
		mustRest := h.throttled() || h.denied() || h.verdict.Wait > 0
		switch {
		case h.usable():
			return now
		case mustRest && now.Before(h.until):
			wake = earliest(wake, h.until)
		case h.throttled(): // left to claimTrial
		case next == nil || m.probedAt.Before(next.probedAt):
			next = m
		}
	}
	if next == nil {
		return wake
	}
	// The schedule may be left from an older outage, when probes were rarer.
	gap := probeGap(now.Sub(lostAt), len(down))
	r.nextProbe = earliest(r.nextProbe, now.Add(gap))
	if !now.Before(r.nextProbe) {
		r.nextProbe = now.Add(jitter(gap))
		r.probe(next, now)
	}
	return earliest(wake, r.nextProbe)
}

// probeGap is the time between probes across n endpoints that have been down
// for so long: at least two a second at first, slowing to one a minute for each.
func probeGap(down time.Duration, n int) time.Duration {
	const fastest, eager = 100 * time.Millisecond, 450 * time.Millisecond
	if down < eagerProbing {
		return min(max(down/4, fastest), eager)
	}
	return max(min(down/20, time.Minute/time.Duration(n)), eager)
}

// probeDenied keeps a trial going out every few seconds while calls are being
// turned away, so that a mended key is noticed soon.
func (r *Rotor[E]) probeDenied(denied []*member[E], now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := denied[0]
	for _, m := range denied {
		if now.Sub(m.probedAt) < deniedProbeGap || now.Sub(m.health.Load().since) < deniedProbeGap {
			return
		}
		if m.probedAt.Before(next.probedAt) {
			next = m
		}
	}
	r.probe(next, now)
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
