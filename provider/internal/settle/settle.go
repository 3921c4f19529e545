// Package settle finds out whether a write arrived, by reading.
package settle

import (
	"context"
	"sync"
	"time"
)

// Window is how long a write may take to show: a node may still be checking
// it, or a balancer may send the question to another node.
const Window = 2 * time.Second

// Find asks every witness at once, each again and again with growing pauses,
// until one has seen the write or ctx ends. A hung witness delays no other.
// It returns that witness; ok is false if there is none.
func Find[W any](ctx context.Context, witnesses []W, seen func(context.Context, W) bool) (found W, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, Window)
	defer cancel()
	var (
		wg    sync.WaitGroup
		first sync.Once
	)
	deadline, _ := ctx.Deadline()
	for _, w := range witnesses {
		wg.Go(func() {
			for pause := Window / 32; !seen(ctx, w); pause *= 2 {
				if time.Until(deadline) < pause {
					return
				}
				select {
				case <-time.After(pause):
				case <-ctx.Done():
					return
				}
			}
			first.Do(func() { found, ok = w, true })
			cancel()
		})
	}
	wg.Wait()
	return found, ok
}
