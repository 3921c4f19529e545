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
	defer r.unlock()
	if m := r.member(target); m != nil && !m.health.Load().usable() {
		r.probe(m, time.Now())
	}
}

// probeIfDue lets traffic start trials, so that no caller's own read is risked on them.
func (r *Rotor[E]) probeIfDue(m *member[E], now time.Time) {
	r.mu.Lock()
	defer r.unlock()
	if m.health.Load().due(now) {
		r.probe(m, now)
	}
}

// probe starts a trial in the background. The caller holds mu.
func (r *Rotor[E]) probe(m *member[E], now time.Time) {
	m.health.Store(new(m.health.Load().onTrial(now)))
	m.probedAt = now
	r.spawn(func() {
		ctx, cancel := context.WithTimeout(r.ctx, m.Timeout.Light)
		defer cancel()
		v := r.cfg.Probe(ctx, m.Target)
		if r.ctx.Err() == nil {
			r.record(m, sample{Verdict: v, source: fromTrial, start: now, took: time.Since(now)})
		}
	})
}

// scout tests the endpoints still in service after two have failed in a row.
// Calls wait for the result, and do not spend their attempts down the list.
// The caller holds mu.
func (r *Rotor[E]) scout(now time.Time) {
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
	defer r.unlock()
	h := m.health.Load()
	if !h.throttled() || !h.due(now) {
		return false
	}
	m.health.Store(new(h.onTrial(now)))
	return true
}

// search probes one of the given endpoints, none of which is in service, if
// the schedule that all waiting calls share allows it. It returns when to look again.
func (r *Rotor[E]) search(down []*member[E], now time.Time) time.Time {
	r.mu.Lock()
	defer r.unlock()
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
		asked := h.throttled() || h.denied() || h.verdict.Wait > 0
		switch {
		case h.usable():
			return now
		case asked && now.Before(h.until):
			wake = earliest(wake, h.until)
		case h.throttled(): // left to claimTrial
		case next == nil || m.probedAt.Before(next.probedAt):
			next = m
		}
	}
	if next == nil {
		return wake
	}
	// The schedule may be left from an older, slower search.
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

// retryDenied keeps a trial going out every few seconds while calls are being
// turned away, so that a mended key is noticed soon.
func (r *Rotor[E]) retryDenied(denied []*member[E], now time.Time) {
	r.mu.Lock()
	defer r.unlock()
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
