package workerpool

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// FullError is the error of a task that did not run because its lane was too busy.
type FullError struct {
	Lane string
	// Err is context.DeadlineExceeded if the task waited, and nil if it was refused at once.
	Err error
}

func (e *FullError) Error() string {
	if e.Err != nil {
		return fmt.Sprintf("lane %s had no free worker in time: %v", e.Lane, e.Err)
	}
	return fmt.Sprintf("the queue of lane %s is full", e.Lane)
}

func (e *FullError) Unwrap() error { return e.Err }

// PanicError is the error of a task that panicked.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n%s", e.Value, e.Stack) }

// Do runs the task once a worker is free, and returns what it returns.
//
// If the lane's queue is full, Do waits for room until the deadline of ctx, or
// not at all if there is none, and then returns a [*FullError]. So does a task
// with no deadline after 30 s in the queue. A task whose context ends while it
// waits does not run. A panic becomes a [*PanicError].
func Do[T any](ctx context.Context, lane *Lane, task func(context.Context) (T, error)) (result T, err error) {
	if err := lane.acquire(ctx); err != nil {
		return result, err
	}
	defer lane.pool.release(lane)
	if err := lane.interrupted(ctx); err != nil {
		return result, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(lane.pool.aborted, cancel)()
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{value, debug.Stack()}
		}
	}()
	return task(ctx)
}

func (l *Lane) interrupted(ctx context.Context) error {
	if l.pool.aborted.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// acquire returns nil once the caller holds a worker.
func (l *Lane) acquire(ctx context.Context) error {
	if _, started, err := l.enter(nil); started || err != nil {
		return err
	}
	_, patient := ctx.Deadline()
	w := &waiter{since: time.Now(), granted: make(chan struct{})}
	if !l.room.TryAcquire(1) && (!patient || !l.awaitRoom(ctx)) {
		return l.leave(ctx, w, nil)
	}
	defer l.room.Release(1)
	place, started, err := l.enter(w)
	if started || err != nil {
		return err
	}
	var limit <-chan time.Time
	if !patient {
		timer := time.NewTimer(maxWait)
		defer timer.Stop()
		limit = timer.C
	}
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	case <-l.pool.aborted.Done():
	case <-limit:
	}
	return l.leave(ctx, w, place)
}

func (l *Lane) awaitRoom(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.pool.aborted, cancel)()
	return l.room.Acquire(ctx, 1) == nil
}

// enter takes a worker if one is free. Otherwise it queues w, unless that is nil.
func (l *Lane) enter(w *waiter) (place *list.Element, started bool, err error) {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, false, ErrClosed
	case l.queue.Len() == 0 && p.mayStart(l):
		p.start(l)
		return nil, true, nil
	case w != nil:
		place = l.queue.PushBack(w)
	}
	return place, false, nil
}

// leave gives up a wait, and says why. It returns nil if a worker came at the last moment.
func (l *Lane) leave(ctx context.Context, w *waiter, place *list.Element) error {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	select {
	case <-w.granted:
		return nil
	default:
	}
	if place != nil {
		l.queue.Remove(place)
	}
	l.stats.Waited += time.Since(w.since)
	err := l.interrupted(ctx)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err == nil && place != nil { // maxWait has passed
		err = context.DeadlineExceeded
	}
	l.stats.Refused++
	return &FullError{l.stats.Name, err}
}
