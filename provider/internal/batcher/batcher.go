// Package batcher joins requests that are made at the same moment. It never
// retries, and a request waits only for goroutines that are ready to run.
package batcher

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// maxHold bounds how long a batch goes on growing.
const maxHold = 500 * time.Microsecond

const answered = -1

// Batcher joins requests of type Q into batches, whose answers are of type A.
type Batcher[Q, A any] struct {
	// Send returns an answer for each request. It must return soon after its context ends.
	Send func(context.Context, []Q) []A
	// Sizes gives the most requests that a batch is known to be able to hold, and
	// the most worth trying. Only one batch at a time is larger than known.
	Sizes func() (known, worth int)

	active atomic.Int64 // callers in Do
	// woken counts those whose answers have come, and who have yet to run. Most will ask again.
	woken  atomic.Int64
	mu     sync.Mutex
	open   *batch[Q, A]
	trying atomic.Bool
}

type batch[Q, A any] struct {
	requests    []Q // guarded by Batcher.mu until the batch is closed
	size, known int
	waiting     atomic.Int64    // callers; negative once answered
	ctx         context.Context // ends when nobody is waiting
	cancel      context.CancelFunc
	ready       chan struct{} // tells the first caller that no more are expected
	done        chan struct{}
	answers     []A
}

// Do returns the request's answer, or false if ctx ends first. That leaves the rest of its batch alone.
func (b *Batcher[Q, A]) Do(ctx context.Context, request Q) (answer A, ok bool) {
	alone := b.active.Add(1) == 1
	defer b.active.Add(-1)
	var (
		own   *batch[Q, A]
		place int
	)
	if !alone {
		own, place = b.join(request)
	}
	if own == nil {
		return b.Send(ctx, []Q{request})[0], true
	}
	if place == 0 {
		b.fill(own)
		trial := len(own.requests) > own.known
		if own.size > own.known && !trial {
			b.trying.Store(false)
		}
		if len(own.requests) == 1 {
			own.cancel()
			return b.Send(ctx, own.requests)[0], true
		}
		go func() {
			defer own.cancel()
			own.answers = b.Send(own.ctx, own.requests)
			if trial {
				b.trying.Store(false)
			}
			b.woken.Add(own.waiting.Swap(answered))
			close(own.done)
		}()
	}
	select {
	case <-own.done:
		answer, ok = own.answers[place], true
	case <-ctx.Done():
	}
	b.leave(own)
	return answer, ok
}

// join returns no batch if the request must go alone.
func (b *Batcher[Q, A]) join(request Q) (own *batch[Q, A], place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		known, size := b.Sizes()
		if known = max(min(known, size), 1); size > known && b.trying.Swap(true) {
			size = known
		}
		if size < 2 {
			return nil, 0
		}
		b.open = &batch[Q, A]{
			requests: make([]Q, 0, min(size, int(b.active.Load()))), size: size, known: known, ready: make(chan struct{}, 1), done: make(chan struct{}),
		}
		b.open.ctx, b.open.cancel = context.WithCancel(context.Background())
	}
	own = b.open
	own.waiting.Add(1)
	if own.requests = append(own.requests, request); len(own.requests) >= own.size {
		b.open = nil
		own.hurry()
	}
	return own, len(own.requests) - 1
}

// fill waits for as long as more requests are on their way, and then closes the batch.
func (b *Batcher[Q, A]) fill(own *batch[Q, A]) {
	limit := time.Now().Add(maxHold)
	if b.woken.Load() > 0 {
		timer := time.NewTimer(maxHold)
		select {
		case <-own.ready:
		case <-timer.C:
		}
		timer.Stop()
	}
	for had := 0; b.growing(own, &had, limit); {
		runtime.Gosched()
	}
}

func (b *Batcher[Q, A]) growing(own *batch[Q, A], had *int, limit time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == own && (len(own.requests) == *had || time.Now().After(limit)) {
		b.open = nil
	}
	*had = len(own.requests)
	return b.open == own
}

func (own *batch[Q, A]) hurry() {
	select {
	case own.ready <- struct{}{}:
	default:
	}
}

// leave cannot end a batch that is still open, as its first caller stays until it is closed.
func (b *Batcher[Q, A]) leave(own *batch[Q, A]) {
	if left := own.waiting.Add(-1); left == 0 {
		own.cancel()
	} else if left < 0 && b.woken.Add(-1) == 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.open != nil {
			b.open.hurry()
		}
	}
}
