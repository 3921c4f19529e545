package rotation

import (
	"cmp"
	"context"
	"errors"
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
	c := &run[E, T]{ctx: ctx, start: time.Now(), rotor: r, call: call, attempt: attempt, runners: 1}
	c.tries = c.firstTries[:0]
	c.budget = r.Attempts()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = c.start.Add(r.cfg.Timeout.For(call.Heavy))
	}
	c.deadline = deadline
	r.budget.calls.Add(1)
	r.running.Add(1)
	defer r.running.Add(-1)

	c.loop(false)
	c.hedges.Wait()

	end := cmp.Or(c.final, c.held)
	if end == nil {
		end = &result[T]{err: c.giveUp(), try: -1}
	}
	if r.cfg.Hook != nil {
		c.announce(end)
	}
	return end.value, end.err
}

// run is one call. Its runners are the caller's goroutine and one for each
// hedge. All run the same loop, and the first final verdict ends them all.
type run[E comparable, T any] struct {
	rotor           *Rotor[E]
	call            Call[E]
	attempt         func(context.Context, E) (T, Verdict)
	budget          int
	start, deadline time.Time
	ctx             context.Context
	hedges          sync.WaitGroup

	mu         sync.Mutex
	runners    int
	tries      []try[E]
	firstTries [1]try[E]     // saves most calls an allocation
	firstClock clock         // as does this
	over       chan struct{} // made by the first runner to wait, and closed with final
	final      *result[T]
	first      result[T]  // room for final
	held       *result[T] // awaiting a second opinion
	blocked    *health    // of an endpoint that the call could not wait for, or was waiting for
	denied     *health    // of one that was up meanwhile, and of no use
}

// try is the record of one attempt.
type try[E comparable] struct {
	member  *member[E]
	source  source
	hedge   bool
	start   time.Time
	timeout time.Duration
	clock   *clock

	done    bool
	took    time.Duration
	verdict Verdict
	again   time.Time // when the call may come back to this endpoint
}

type result[T any] struct {
	value T
	err   error
	try   int
}

// loop is the only place that repeats an attempt.
func (c *run[E, T]) loop(hedge bool) {
	for {
		i, t, ok := c.acquire(hedge)
		if !ok {
			return
		}
		value, v := c.send(i, &t)
		if c.conclude(i, &t, value, v) {
			return
		}
		hedge = false
	}
}

// send makes one attempt, within its timeout.
func (c *run[E, T]) send(i int, t *try[E]) (T, Verdict) {
	k := t.clock
	alarm := c.rotor.alarms.Get().(*alarm)
	alarm.watch(k, t.start.Add(c.lateAfter(i, t)), c, i)
	defer func() {
		alarm.release()
		c.rotor.alarms.Put(alarm)
		k.cancel()
	}()
	value, v := c.attempt(k, t.member.Target)
	t.took = time.Since(t.start)
	// An attempt cannot tell why its context ended, and only its own timeout is the endpoint's fault.
	interrupted := v.Class == Timeout || v.Class == Connection || v.Class == Reset
	if interrupted && (c.ended() != nil || errors.Is(k.Err(), context.Canceled) || c.rotor.ctx.Err() != nil) {
		v.Class = Canceled
	}
	return value, v
}

// conclude records an attempt, and reports whether the call is over.
func (c *run[E, T]) conclude(i int, t *try[E], value T, v Verdict) bool {
	step := v.Class.policy().step
	if c.call.Mode == Once && !v.NotSent || c.call.Splits && v.Class == TooLarge {
		step = finish
	}

	c.mu.Lock()
	t.done, t.verdict = true, v
	if step != finish && v.Class != Resized {
		tried, _ := c.triesOn(t.member)
		t.again = t.start.Add(t.took + backoff(tried, v.Wait))
	}
	c.tries[i] = *t
	var outvoted, overtaken []try[E]
	switch {
	case c.final != nil, v.Class == Canceled && (v.NotSent || c.call.Mode != Once):
	case step == finish:
		c.first = result[T]{value, v.Err, i}
		c.final = &c.first
		if v.Class.policy().blame == credit {
			outvoted, overtaken = c.losers(i)
		}
	case step == consult && c.held != nil:
		c.final = c.held
	case step == consult:
		c.held = &result[T]{value, v.Err, i}
	}
	over := c.final != nil
	if over {
		c.dismiss()
	}
	c.mu.Unlock()

	c.learn(t, outvoted, overtaken)
	if v.Class != OK || c.rotor.cfg.Hook != nil {
		c.rotor.emit(c.ctx, Event{
			Type: Attempted, Endpoint: t.member.Name, Class: v.Class, Err: v.Err, Took: t.took,
			Kind: c.call.Kind, Attempt: i + 1, Budget: c.budget, Hedge: t.hedge,
		})
	}
	return over
}

// dismiss ends the attempts and waits of the other runners. The caller holds c.mu.
func (c *run[E, T]) dismiss() {
	for i := range c.tries {
		if t := &c.tries[i]; !t.done {
			t.clock.cancel()
		}
	}
	if c.over != nil {
		close(c.over)
		c.over = nil
	}
}

// losers lists the attempts that the winner has shown up: one whose unknown
// error it contradicts, and those that began earlier and are still running.
// The caller holds c.mu.
func (c *run[E, T]) losers(winner int) (outvoted, overtaken []try[E]) {
	for _, t := range c.tries[:winner] {
		switch {
		case !t.done:
			overtaken = append(overtaken, t)
		case t.verdict.Class == Unrecognized:
			outvoted = append(outvoted, t)
		}
	}
	return outvoted, overtaken
}

// fairTrial is the least time after which a timeout that was cut short for
// the caller's sake is held against the endpoint.
const fairTrial = time.Second

// learn passes what an attempt has shown to the endpoints' records.
func (c *run[E, T]) learn(t *try[E], outvoted, overtaken []try[E]) {
	s := sample{Verdict: t.verdict, source: t.source, kind: c.call.Kind, start: t.start, took: t.took}
	rushed := t.timeout < min(t.member.Timeout.For(c.call.Heavy), fairTrial) && t.took >= t.timeout
	if blame := s.Class.policy().blame; rushed && blame != credit || s.Shared && blame == strike {
		s.Class = Canceled
	}
	t.member.attempts.Add(1)
	switch s.Class.policy().blame {
	case strike, bench, deny:
		t.member.failures.Add(1)
	case credit:
		if c.call.Mode == Hedge && !c.call.Cold {
			c.rotor.latenciesOf(c.call.Kind).add(t.took)
		}
	case neutral, remember:
	}
	c.rotor.record(t.member, s)

	for _, loser := range outvoted {
		loser.member.failures.Add(1)
		c.rotor.update(loser.member, true, func(h health, now time.Time) health {
			if !h.usable() {
				return h
			}
			return h.struck(now, loser.verdict, false)
		})
	}
	for _, loser := range overtaken {
		c.rotor.update(loser.member, true, health.lostRace)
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

// triesOn counts the call's attempts on m, and returns the last. One that was
// Resized says nothing of m. The caller holds c.mu.
func (c *run[E, T]) triesOn(m *member[E]) (n int, last *try[E]) {
	for i := range c.tries {
		if c.tries[i].member == m && c.tries[i].verdict.Class != Resized {
			n, last = n+1, &c.tries[i]
		}
	}
	return n, last
}
