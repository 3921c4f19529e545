package provider

import (
	"context"
	"sync"
)

// oneAtATime runs a job in the background, for any number of waiters.
// Unlike singleflight, it starts the job through the client, so Close can wait for it.
type oneAtATime[T any] struct {
	mu      sync.Mutex
	running *job[T]
}

type job[T any] struct {
	done   chan struct{}
	result T
}

// join returns the job under way, or starts f. On a closed client, f runs in
// place, and ends at once.
func (s *oneAtATime[T]) join(c *RPC, f func() T) *job[T] {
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
	if !c.spawn(run) {
		run()
	}
	return j
}

// wait returns false if ctx ends first.
func (j *job[T]) wait(ctx context.Context) (result T, ok bool) {
	select {
	case <-j.done:
		return j.result, true
	case <-ctx.Done():
		return result, false
	}
}
