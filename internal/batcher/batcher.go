// Package batcher joins requests that are made at the same moment. It never
// retries, and as a rule a request waits only for goroutines that are ready to run.
//
// The caller who opens a batch leads it: it waits briefly for others to join,
// closes the batch, and starts the goroutine that sends it.
package batcher

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// maxHold bounds how long a batch goes on growing.
const maxHold = 500 * time.Microsecond

// burst is the number of callers from which the rest wait for a trial.
const burst = 256

// Batcher joins requests of type Q into batches, whose answers are of type A.
type Batcher[Q, A any] struct {
	// Send returns an answer for each request. It must return soon after its context ends.
	Send func(context.Context, []Q) []A
	// Sizes gives the most requests that a batch is proven to hold, and the most
	// worth trying. A batch that is larger than proven is a trial, and only one runs at a time.
	Sizes func() (proven, worthTrying int)
	// Linger, if set, keeps a batch open until no request has come for so long, and for ten times that at most.
	Linger time.Duration

	callers atomic.Int64 // in Do
	// waking counts the callers whose answers have come, and who have yet to run.
	// Most will make another request at once, so an open batch waits for them.
	waking atomic.Int64
	// trial is set while one is running. It is closed when that ends.
	trial atomic.Pointer[chan struct{}]

	mu   sync.Mutex
	open *batch[Q, A] // the one that new requests join, if any
}

type batch[Q, A any] struct {
	requests         []Q // guarded by Batcher.mu until the batch is closed
	capacity, proven int
	// waiting counts the callers who want an answer. It is negative once the answers have come.
	waiting atomic.Int64
	ctx     context.Context // ends when nobody is waiting
	cancel  context.CancelFunc
	ready   chan struct{} // tells the leader that no more requests are expected
	done    chan struct{} // closed once answers is set
	answers []A
}

// Do returns the request's answer, or false if ctx ends first. That leaves the rest of its batch alone.
func (b *Batcher[Q, A]) Do(ctx context.Context, request Q) (answer A, ok bool) {
	callers := b.callers.Add(1)
	defer b.callers.Add(-1)
	var (
		joined *batch[Q, A]
		index  int
	)
	// In a burst, one round trip's wait for a larger size spares thousands of requests.
	if trial := b.trial.Load(); trial != nil && callers > burst {
		select {
		case <-*trial:
		case <-ctx.Done():
			return answer, false
		}
	}
	if callers > 1 {
		joined, index = b.join(request)
	}
	if joined == nil {
		return b.Send(ctx, []Q{request})[0], true
	}
	if index == 0 {
		b.fill(joined)
		if len(joined.requests) == 1 {
			joined.cancel()
			return b.Send(ctx, joined.requests)[0], true
		}
		go b.send(joined)
	}
	defer b.leave(joined)
	select {
	case <-joined.done:
		return joined.answers[index], true
	case <-ctx.Done():
		return answer, false
	}
}

// join adds a request to the open batch, or opens one. It returns no batch if the request must go alone.
func (b *Batcher[Q, A]) join(request Q) (joined *batch[Q, A], index int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		b.open = b.newBatch()
	}
	joined = b.open
	if joined == nil {
		return nil, 0
	}
	joined.waiting.Add(1)
	joined.requests = append(joined.requests, request)
	if len(joined.requests) >= joined.capacity {
		b.open = nil
		joined.wakeLeader()
	}
	return joined, len(joined.requests) - 1
}

// newBatch returns nil if no batch may hold two requests now.
func (b *Batcher[Q, A]) newBatch() *batch[Q, A] {
	proven, capacity := b.Sizes()
	proven = max(min(proven, capacity), 1)
	if capacity > proven && !b.trial.CompareAndSwap(nil, new(make(chan struct{}))) {
		capacity = proven
	}
	if capacity < 2 {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &batch[Q, A]{capacity: capacity, proven: proven, ctx: ctx, cancel: cancel, ready: make(chan struct{}, 1), done: make(chan struct{})}
}

// fill waits for as long as more requests are on their way, and then closes the batch.
func (b *Batcher[Q, A]) fill(led *batch[Q, A]) {
	if b.Linger > 0 {
		b.linger(led)
	} else {
		b.awaitReady(led)
	}
	if led.capacity > led.proven && !led.isTrial() { // it claimed the trial, and did not grow enough to be one
		b.endTrial()
	}
}

func (b *Batcher[Q, A]) linger(led *batch[Q, A]) {
	deadline := time.Now().Add(10 * b.Linger)
	for size, open := b.closeIfStill(led, 0, deadline); open; size, open = b.closeIfStill(led, size, deadline) {
		background.SleepOrWake(context.Background(), b.Linger, led.ready)
	}
}

// awaitReady waits only for goroutines that are ready to run.
func (b *Batcher[Q, A]) awaitReady(led *batch[Q, A]) {
	deadline := time.Now().Add(maxHold)
	if b.waking.Load() > 0 {
		timer := time.NewTimer(maxHold)
		select {
		case <-led.ready:
		case <-timer.C:
		}
		timer.Stop()
	}
	// Let the goroutines that are ready run, until a turn of theirs adds no request.
	for size, open := b.closeIfStill(led, 0, deadline); open; size, open = b.closeIfStill(led, size, deadline) {
		runtime.Gosched()
	}
}

// closeIfStill closes the batch if it still has the given size, or if the deadline has passed.
func (b *Batcher[Q, A]) closeIfStill(led *batch[Q, A], size int, deadline time.Time) (newSize int, open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == led && (len(led.requests) == size || time.Now().After(deadline)) {
		b.open = nil
	}
	return len(led.requests), b.open == led
}

func (b *Batcher[Q, A]) send(closed *batch[Q, A]) {
	defer closed.cancel()
	closed.answers = b.Send(closed.ctx, closed.requests)
	if closed.isTrial() {
		b.endTrial()
	}
	b.waking.Add(closed.waiting.Swap(-1))
	close(closed.done)
}

func (b *Batcher[Q, A]) endTrial() { close(*b.trial.Swap(nil)) }

// Callers returns how many calls are under way.
func (b *Batcher[Q, A]) Callers() int { return int(b.callers.Load()) }

// leave cancels a batch that nobody waits for any more. That is never an open one, as its leader stays until it is closed.
func (b *Batcher[Q, A]) leave(joined *batch[Q, A]) {
	waiting := joined.waiting.Add(-1)
	if waiting == 0 {
		joined.cancel()
	}
	if waiting >= 0 {
		return
	}
	if stillWaking := b.waking.Add(-1); stillWaking == 0 && b.Linger == 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.open != nil {
			b.open.wakeLeader()
		}
	}
}

func (bt *batch[Q, A]) isTrial() bool { return len(bt.requests) > bt.proven }

func (bt *batch[Q, A]) wakeLeader() { background.Wake(bt.ready) }
