package rotation

import (
	"context"
	"errors"
	"time"
)

var errRateLimit = errors.New("the endpoint's RateLimit allows no request in time")

// Wait counts one request that is made outside Do against an endpoint's
// RateLimit, and waits until it may be sent. If that would be after the
// context's deadline, Wait fails at once and counts nothing.
func (r *Rotor[E]) Wait(ctx context.Context, target E) error { return r.reserve(ctx, target, false) }

// Borrow is Wait for a request that calls are waiting on, such as a health
// check. It may run ahead of the limit by a second's worth and two requests, which later calls make up for.
func (r *Rotor[E]) Borrow(ctx context.Context, target E) error { return r.reserve(ctx, target, true) }

func (r *Rotor[E]) reserve(ctx context.Context, target E, early bool) error {
	m := r.member(target)
	if m == nil || m.limiter == nil {
		return nil
	}
	now := time.Now()
	reservation := m.limiter.ReserveN(now, 1)
	due := now.Add(reservation.DelayFrom(now))
	if early {
		due = due.Add(-time.Second - 2*m.interval())
	}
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
