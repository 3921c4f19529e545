package rotation

import (
	"context"
	"errors"
	"fmt"
	"time"
)

func (t *try[E]) summary() Attempt {
	return Attempt{Endpoint: t.member.Name, Class: t.verdict.Class, Took: t.took, Err: t.verdict.Err, Start: t.start, Hedge: t.hedge}
}

func (c *run[E, T]) attemptEvent(t *try[E]) Event {
	return Event{
		Type:     Attempted,
		Endpoint: t.member.Name,
		Class:    t.verdict.Class,
		Err:      t.verdict.Err,
		Took:     t.took,
		Kind:     c.call.Kind,
		Method:   c.call.Method,
		Attempt:  t.number,
		Budget:   c.maxTries,
		Hedge:    t.hedge,
	}
}

func (c *run[E, T]) endEvent(end *result[E, T]) Event {
	e := Event{
		Type:   CallEnded,
		Err:    end.err,
		Took:   time.Since(c.start),
		Kind:   c.call.Kind,
		Method: c.call.Method,
		Budget: c.maxTries,
		Spare:  c.rotor.Spare(),
	}
	for _, t := range c.tries {
		e.Attempts = append(e.Attempts, t.summary())
	}
	if end.from != nil {
		e.Class, e.Endpoint = end.from.verdict.Class, end.from.member.Name
	} else if gaveUp, ok := errors.AsType[*Error](end.err); ok {
		e.Class = gaveUp.Class
	}
	return e
}

// giveUp returns the error of a call that ended with no result.
func (c *run[E, T]) giveUp() *Error {
	e := &Error{Kind: c.call.Kind, Budget: c.maxTries, Class: Canceled, Stop: c.ended()}
	timedOut := errors.Is(e.Stop, context.DeadlineExceeded)
	if timedOut {
		e.Class = Timeout
	}
	if c.unavailable != nil {
		if v := c.unavailable.verdict; v.Err != nil {
			e.Class, e.Cause = v.Class, v.Err
		}
		unavailable := ErrUnavailable
		if c.denied != nil {
			// As text, so that errors.Is does not take the denial for the cause.
			unavailable = fmt.Errorf("%w (another is set aside: %s)", ErrUnavailable, fmt.Sprint(c.denied.verdict.Err))
		}
		if e.Stop == nil {
			e.Stop = unavailable
		} else {
			e.Stop = fmt.Errorf("%w: %w", unavailable, e.Stop)
		}
	}
	for _, t := range c.tries {
		a := t.summary()
		if a.Class != Canceled {
			e.Class, e.Cause = a.Class, a.Err
		} else if timedOut {
			a.Class = Timeout
		}
		e.Attempts = append(e.Attempts, a)
	}
	if c.rotor.ctx.Err() != nil {
		e.Stop = ErrClosed
	}
	return e
}
