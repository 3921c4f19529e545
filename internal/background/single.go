package background

import (
	"context"
	"sync"
)

// Single runs one job at a time, for any number of waiters. Unlike
// singleflight, it runs the job in a Group. Its zero value is ready for use.
type Single[T any] struct {
	mu      sync.Mutex
	running *job[T]
}

type job[T any] struct {
	done   chan struct{}
	result T // set before done is closed
}

// Do returns the result of the job under way, or else of f. If ctx ends first,
// Do returns false and the job goes on.
func (s *Single[T]) Do(ctx context.Context, g *Group, f func() T) (result T, ok bool) {
	j := s.join(g, f)
	select {
	case <-j.done:
		return j.result, true
	case <-ctx.Done():
		return result, false
	}
}

func (s *Single[T]) join(g *Group, f func() T) *job[T] {
	s.mu.Lock()
	if j := s.running; j != nil {
		s.mu.Unlock()
		return j
	}
	j := &job[T]{done: make(chan struct{})}
	s.running = j
	s.mu.Unlock()

	run := func() {
		j.result = f()
		s.mu.Lock()
		s.running = nil
		s.mu.Unlock()
		close(j.done)
	}
	if !g.Go(run) {
		run() // the group's context has ended, so f fails at once
	}
	return j
}
