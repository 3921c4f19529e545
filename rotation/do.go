package rotation

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"
)

// Do runs attempt against one endpoint after another until one gives a final
// verdict, and returns that attempt's value and error. A call that gives up
// returns an *Error. In mode Once, the first attempt that may have sent
// anything is final, whatever its class.
//
// In mode Hedge, attempts run concurrently. Each must return soon after its
// context ends; none outlives Do.
//
// If every endpoint is down for an hour, Do sends nothing of its own, waits
// until ctx or the call timeout ends, and returns an *Error that wraps
// ErrUnavailable. It returns that at once under FailFast, or when every
// endpoint has refused its key.
func Do[E comparable, T any](ctx context.Context, r *Rotor[E], call Call[E], attempt func(context.Context, E) (T, Verdict)) (T, error) {
	c := &run[E, T]{rotor: r, call: call, attempt: attempt, ctx: ctx, start: time.Now(), maxTries: r.Attempts(), workers: 1}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = c.start.Add(r.cfg.Timeout.For(call.Heavy))
	}
	c.deadline = deadline
	r.calls.Add(1)
	r.budget.calls.Add(1)
	r.running.Add(1)
	defer r.running.Add(-1)

	c.work(false)
	c.hedges.Wait()

	end := cmp.Or(c.final, c.tentative)
	if end == nil {
		end = &result[E, T]{err: c.giveUp()}
	}
	if r.cfg.Hook != nil {
		r.emit(ctx, c.endEvent(end))
	}
	return end.value, end.err
}

// run is the state of one call. Its workers are the caller's goroutine and one
// more for each hedge. All run the same loop, and the first final verdict ends them all.
type run[E comparable, T any] struct {
	rotor           *Rotor[E]
	call            Call[E]
	attempt         func(context.Context, E) (T, Verdict)
	ctx             context.Context
	start, deadline time.Time
	maxTries        int
	hedges          sync.WaitGroup

	// mu guards the rest. It may be held while Rotor.mu is taken, and never the other way round.
	mu        sync.Mutex
	workers   int
	tries     []*try[E]
	final     *result[E, T]
	tentative *result[E, T] // is returned unless a second opinion gives a final one
	// held is a weak or twice tentative result. It waits for the attempts before number heldBehind, and no new one starts.
	held       *result[E, T]
	heldBehind int
	finished   chan struct{} // made by the first worker that waits, and closed when final is set
	// unavailable is the health of an endpoint that the call was waiting for, or could not wait for.
	// denied is that of one which refused our key or serves another chain. Both are used in the error.
	unavailable, denied *health
}

// try is the record of one attempt.
type try[E comparable] struct {
	number  int // counted from 1
	member  *member[E]
	origin  origin
	hedge   bool
	start   time.Time
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelFunc

	// These are set under run.mu when the attempt ends.
	done    bool
	took    time.Duration
	verdict Verdict
	retryAt time.Time // when the call may come back to this endpoint
}

type result[E comparable, T any] struct {
	value T
	err   error
	from  *try[E] // nil if the call gave up
}

// work is the only place that repeats an attempt.
func (c *run[E, T]) work(hedge bool) {
	for t := c.nextTry(hedge); t != nil; t = c.nextTry(false) {
		hedgeTimer := c.scheduleHedge(t)
		value, v := c.attempt(t.ctx, t.member.Target)
		if hedgeTimer != nil {
			hedgeTimer.Stop()
		}
		if c.wasCanceled(t, v) {
			v.Class = Canceled
		}
		t.cancel()
		if over := c.endTry(t, value, v); over {
			return
		}
	}
}

// wasCanceled reports a failure that the caller, Close or a faster attempt caused.
// An attempt cannot tell why its context ended, and only its own timeout is the endpoint's fault.
func (c *run[E, T]) wasCanceled(t *try[E], v Verdict) bool {
	interrupted := v.Class == Timeout || v.Class == Connection || v.Class == Reset
	return interrupted && (c.ended() != nil || errors.Is(t.ctx.Err(), context.Canceled) || c.rotor.ctx.Err() != nil)
}

// endTry records the end of an attempt, and reports whether the call is over.
func (c *run[E, T]) endTry(t *try[E], value T, v Verdict) (over bool) {
	next := v.Class.policy().next
	if c.call.Mode == Once && !v.NotSent || c.call.Splits && v.Class == TooLarge {
		next = finish
	}
	// A canceled attempt is no result, unless it is a write that may have been sent.
	abandoned := v.Class == Canceled && (v.NotSent || c.call.Mode != Once)

	c.mu.Lock()
	t.done, t.took, t.verdict = true, time.Since(t.start), v
	if failures, _ := c.triesOn(t.member); next != finish && (failures > 1 || !v.Balanced) {
		t.retryAt = time.Now().Add(backoff(max(failures, 1), v.Wait))
	}
	var beaten losers[E]
	if c.final == nil {
		if !abandoned {
			c.consider(&result[E, T]{value, v.Err, t}, next)
		}
		c.releaseHeld()
		beaten = c.beaten(t)
	}
	over = c.final != nil
	if over {
		c.stopWorkers()
	}
	c.mu.Unlock()

	c.updateHealth(t, beaten)
	if v.Class != OK || c.rotor.cfg.Hook != nil {
		c.rotor.emit(c.ctx, c.attemptEvent(t))
	}
	return over
}

// consider makes the result of an attempt the call's final, held or tentative one. The caller holds c.mu.
func (c *run[E, T]) consider(r *result[E, T], next nextStep) {
	t := r.from
	switch {
	case next == finish && t.verdict.Weak:
		if c.held == nil || c.held == c.tentative || t.number < c.held.from.number {
			c.held, c.heldBehind = r, t.number
		}
	case next == finish:
		c.final = r
	case next != secondOpinion || c.held != nil:
	case c.tentative == nil:
		c.tentative = r
	case !c.call.Thorough || !c.checkingNull():
		c.held, c.heldBehind = c.tentative, t.number
	}
}

// releaseHeld makes the held result final, once no earlier attempt can contradict it. The caller holds c.mu.
func (c *run[E, T]) releaseHeld() {
	if c.final != nil || c.held == nil {
		return
	}
	if !slices.ContainsFunc(c.tries[:c.heldBehind-1], func(t *try[E]) bool { return !t.done }) {
		c.final = c.held
	}
}

// stopWorkers ends the attempts and waits of the other workers. The caller holds c.mu.
func (c *run[E, T]) stopWorkers() {
	for _, t := range c.tries {
		t.cancel()
	}
	if c.finished != nil {
		close(c.finished)
		c.finished = nil
	}
}

// ended is c.ctx.Err, and also tells when the call's own time is up.
func (c *run[E, T]) ended() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if !time.Now().Before(c.deadline) {
		return context.DeadlineExceeded
	}
	return nil
}

// history yields the attempts that bear on where and when the next one goes. The caller holds c.mu.
func (c *run[E, T]) history() iter.Seq[*try[E]] {
	return func(yield func(*try[E]) bool) {
		for _, t := range c.tries {
			if t.verdict.Class.policy().next != startOver && !yield(t) {
				return
			}
		}
	}
}

// triesOn counts the call's attempts on m, and returns the last. The caller holds c.mu.
func (c *run[E, T]) triesOn(m *member[E]) (count int, last *try[E]) {
	for t := range c.history() {
		if t.member == m {
			count++
			last = t
		}
	}
	return count, last
}
