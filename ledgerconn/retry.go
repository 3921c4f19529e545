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
	timeout  time.Duration // of one attempt, with its wait for a worker; 0 leaves that to the provider and the pool
	again    func(error) bool
	// wake, if set, brings a try forward, without using an attempt or moving the next.
	wake <-chan struct{}
	// needed, if set, is asked before each attempt but the first and the last.
	needed func() bool
}

// retry runs each attempt as a task, and sleeps outside the pool, so that a
// request that is waiting holds no worker. It returns the last attempt's result.
func retry[T any](ctx context.Context, d dispatcher, s schedule, task func(context.Context) (T, error)) (result T, err error) {
	over := func() bool { return err == nil || ctx.Err() != nil || !s.again(err) }
	for attempt := 1; ; attempt++ {
		if attempt == 1 || attempt == s.attempts || s.needed == nil || s.needed() {
			result, err = runTask(ctx, d.lane, s.timeout, task)
		}
		if over() || attempt >= s.attempts {
			return result, err
		}
		next := time.Now().Add(min(min(s.step, maxSleep)*time.Duration(attempt), maxSleep))
		for {
			if woken, ended := d.sleep(ctx, next, s.wake); ended != nil {
				return result, ended
			} else if !woken {
				break
			}
			if result, err = runTask(ctx, d.lane, max(min(s.timeout, time.Until(next)), 1), task); over() {
				return result, err
			}
		}
	}
}

func runTask[T any](ctx context.Context, lane *workerpool.Lane, timeout time.Duration, task func(context.Context) (T, error)) (T, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return workerpool.Do(ctx, lane, task)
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

// read runs a task that only reads. The provider has already tried every
// endpoint, so this is only a backstop for when it gave up.
func read[T any](ctx context.Context, d dispatcher, task func(context.Context) (T, error)) (T, error) {
	result, err := retry(ctx, d, schedule{attempts: d.cfg.ReadAttempts, step: d.cfg.RetryTimeout, again: gaveUp}, task)
	return result, d.explain(err)
}

func gaveUp(err error) bool { return is[*rotation.Error](err) && !errors.Is(err, provider.ErrClosed) }
