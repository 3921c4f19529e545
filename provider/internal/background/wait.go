package background

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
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
