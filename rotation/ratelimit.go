package rotation

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
)

var errRateLimit = errors.New("the endpoint's RateLimit allows no request in time")

// burstOf is a tenth of a second's worth, so that no second goes far over the limit.
func burstOf(perSecond float64) int { return int(min(perSecond/10, 1e6)) + 1 }

// SetRate lowers an endpoint's RateLimit for now, or puts it back. It does nothing to one that has none.
func (r *Rotor[E]) SetRate(target E, perSecond float64) {
	if m := r.member(target); m != nil && m.limiter != nil && perSecond > 0 {
		perSecond = min(perSecond, m.RateLimit)
		m.limiter.SetLimit(rate.Limit(perSecond))
		m.limiter.SetBurst(burstOf(perSecond))
	}
}

// atRateLimit reports that the endpoint's rate limit allows no attempt now, and counts that for Status.Limited.
func (m *member[E]) atRateLimit(now time.Time) bool {
	if m.limiter == nil || m.limiter.TokensAt(now) >= 1 {
		return false
	}
	m.limited.Add(1)
	return true
}

// reserved reports that an urgent call is waiting for the endpoint's next turn.
func (m *member[E]) reserved(now time.Time) bool { return now.UnixNano() < m.reservedUntil.Load() }

// takeRate counts an attempt of so many calls against the rate limit, if that allows
// one call now. Later attempts wait for the rest, up to a second's worth.
func (m *member[E]) takeRate(now time.Time, calls int) bool {
	if m.limiter == nil {
		return true
	}
	if !m.limiter.AllowN(now, 1) {
		return false
	}
	for range int(min(float64(calls-1), m.RateLimit)) {
		m.limiter.ReserveN(now, 1)
	}
	return true
}

// Wait waits until an endpoint's RateLimit allows one request that is made outside Do,
// and counts it. It books no turn ahead, and for up to a second it lets waiting calls go first.
// It fails if ctx ends first, or at once if no turn can come before its deadline.
func (r *Rotor[E]) Wait(ctx context.Context, target E) error {
	m := r.member(target)
	if m == nil || m.limiter == nil {
		return nil
	}
	start, limited := time.Now(), m.limited.Load()
	for ctx.Err() == nil && r.ctx.Err() == nil {
		now := time.Now()
		callsWait := m.limited.Load() != limited
		yield := callsWait && now.Sub(start) < time.Second
		if !yield && m.limiter.AllowN(now, 1) {
			return nil
		}
		limited = m.limited.Load()
		turn := now.Add(time.Duration(max(1-m.limiter.TokensAt(now), 0) * float64(m.interval())))
		if deadline, ok := ctx.Deadline(); ok && !turn.Before(deadline) {
			break
		}
		if callsWait { // they look for their turn only now and then
			turn = turn.Add(min(m.interval(), 2*budgetPoll))
		}
		if !turn.After(now) { // by rounding, or as another has just taken it
			turn = now.Add(time.Microsecond)
		}
		sleep(ctx, turn, nil, r.ctx.Done())
	}
	return errRateLimit
}

// Borrow is Wait for a request that calls are waiting on, such as a health
// check. It may run ahead of the limit by a second's worth and three requests, which later calls make up for.
func (r *Rotor[E]) Borrow(ctx context.Context, target E) error {
	m, now := r.member(target), time.Now()
	if m != nil && r.spreading(now) {
		m.capacity.take(now, 1)
	}
	if m == nil || m.limiter == nil {
		return nil
	}
	reservation := m.limiter.ReserveN(now, 1)
	due := now.Add(reservation.DelayFrom(now) - time.Second - 3*m.interval())
	if !due.After(now) {
		return nil
	}
	if deadline, ok := ctx.Deadline(); !ok || due.Before(deadline) {
		sleep(ctx, due, nil, r.ctx.Done())
	}
	if time.Now().Before(due) {
		reservation.Cancel()
		return errRateLimit
	}
	return nil
}

// interval is the time between requests at the endpoint's rate limit.
func (m *member[E]) interval() time.Duration {
	const longest = 24 * time.Hour // so that a tiny rate cannot overflow
	return time.Duration(min(float64(time.Second)/float64(m.limiter.Limit()), float64(longest)))
}
