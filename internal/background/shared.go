package background

import (
	"context"
	"sync"
	"time"
)

// Shared is a value that many callers need, and that may be a little old. Its zero value is ready for use.
type Shared[T any] struct {
	mu      sync.Mutex
	value   T
	readAt  time.Time // when the read of value began; zero if there is none
	reading *reading[T]
}

type reading[T any] struct {
	done  chan struct{}
	value T
	err   error
	// abandoned says that the reader's own context ended it, which is no answer for the others.
	abandoned bool
}

// Get returns the value if it is newer than maxAge. Otherwise it waits for the read that is under way, or reads it.
func (s *Shared[T]) Get(ctx context.Context, now time.Time, maxAge time.Duration, read func(context.Context) (T, error)) (T, error) {
	for {
		if value, ok := s.Peek(now, maxAge); ok {
			return value, nil
		}
		r, first := s.join()
		if first {
			s.run(ctx, now, r, read)
			return r.value, r.err
		}
		select {
		case <-r.done:
		case <-ctx.Done():
			var none T
			return none, ctx.Err()
		}
		if !r.abandoned {
			return r.value, r.err
		}
	}
}

func (s *Shared[T]) join() (r *reading[T], first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first = s.reading == nil
	if first {
		s.reading = &reading[T]{done: make(chan struct{}), abandoned: true}
	}
	return s.reading, first
}

func (s *Shared[T]) run(ctx context.Context, now time.Time, r *reading[T], read func(context.Context) (T, error)) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.err == nil && !r.abandoned {
			s.value, s.readAt = r.value, now
		}
		s.reading = nil
		close(r.done)
	}()
	r.value, r.err = read(ctx)
	r.abandoned = r.err != nil && ctx.Err() != nil
}

// Peek returns the value if it is newer than maxAge.
func (s *Shared[T]) Peek(now time.Time, maxAge time.Duration) (value T, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.value, maxAge > 0 && now.Sub(s.readAt) < maxAge
}

// Forget makes the next Get read the value again.
func (s *Shared[T]) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readAt = time.Time{}
}
