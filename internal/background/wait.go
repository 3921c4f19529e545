package background

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return SleepOrWake(ctx, d, nil) }

// SleepOrWake is Sleep, but also returns true as soon as it receives from wake.
func SleepOrWake(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	if d <= 0 { // under synctest, timers that are due at once can crash the race detector
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-wake:
		return true
	case <-ctx.Done():
		return false
	}
}

// Wake sends on a channel with room for one, unless an earlier send is still waiting there.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

const maxParallel = 8

// Map calls fetch for a few items at a time, and returns the results in order. The first error cancels the rest.
func Map[In, Out any](ctx context.Context, items []In, fetch func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallel)
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = fetch(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}
