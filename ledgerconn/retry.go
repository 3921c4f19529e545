package ledgerconn

import (
	"context"
	"errors"
	"time"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

const maxSleep = time.Minute

// schedule says how often, and for how long, a request is tried.
type schedule struct {
	attempts int
	step     time.Duration
	timeout  time.Duration // of one attempt; 0 leaves that to the provider and the pool
	again    func(error) bool
	// wake, if set, brings a try forward, without using an attempt or moving the next.
	wake <-chan struct{}
	// needed, if set, is asked before each attempt but the first and the last.
	needed func() bool
}

// retry sleeps between attempts, and so must run outside the pool. It returns the last attempt's result.
func retry[T any](ctx context.Context, c *chain, s schedule, try func(context.Context) (T, error)) (result T, err error) {
	over := func() bool { return err == nil || ctx.Err() != nil || !s.again(err) }
	for attempt := 1; ; attempt++ {
		if attempt == 1 || attempt == s.attempts || s.needed == nil || s.needed() {
			result, err = within(ctx, s.timeout, try)
		}
		if over() || attempt >= s.attempts {
			return result, err
		}
		next := time.Now().Add(min(min(s.step, maxSleep)*time.Duration(attempt), maxSleep))
		for {
			if woken, ended := c.sleep(ctx, next, s.wake); ended != nil {
				return result, ended
			} else if !woken {
				break
			}
			result, err = within(ctx, max(min(s.timeout, time.Until(next)), 1), try)
			if over() {
				return result, err
			}
		}
	}
}

// within runs f with a timeout, unless that is 0.
func within[T any](ctx context.Context, timeout time.Duration, f func(context.Context) (T, error)) (T, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return f(ctx)
}

func (c *chain) sleep(ctx context.Context, until time.Time, wake <-chan struct{}) (woken bool, err error) {
	wait := time.Until(until)
	if wait <= 0 { // under synctest, timers that are due at once can crash the race detector
		return false, nil
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
		return false, nil
	case <-wake:
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-c.closing.Done():
		return false, workerpool.ErrClosed
	}
}

// read runs a task that only reads, on a worker. The provider has already tried
// every endpoint, so by default a task that it gave up on is not tried again.
func read[T any](ctx context.Context, d dispatcher, task func(context.Context) (T, error)) (T, error) {
	s := schedule{attempts: d.cfg.ReadAttempts, step: d.cfg.RetryTimeout, again: gaveUp}
	result, err := retry(ctx, d.chain, s, func(ctx context.Context) (T, error) { return workerpool.Do(ctx, d.lane, task) })
	return result, d.explain(err)
}

func gaveUp(err error) bool { return is[*rotation.Error](err) && !errors.Is(err, provider.ErrClosed) }
