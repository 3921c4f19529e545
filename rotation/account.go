package rotation

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// announce gives the hook the account of a call that has ended.
func (c *run[E, T]) announce(end *result[T]) {
	e := Event{Type: CallEnded, Kind: c.call.Kind, Err: end.err, Took: time.Since(c.start), Budget: c.budget, Spare: c.rotor.Spare()}
	for _, t := range c.tries {
		e.Attempts = append(e.Attempts, t.account())
	}
	if gaveUp, ok := errors.AsType[*Error](end.err); ok && end.try < 0 {
		e.Class = gaveUp.Class
	} else {
		e.Class, e.Endpoint = e.Attempts[end.try].Class, e.Attempts[end.try].Endpoint
	}
	c.rotor.emit(c.ctx, e)
}

func (t *try[E]) account() Attempt {
	return Attempt{t.member.Name, t.verdict.Class, t.took, t.verdict.Err, t.start, t.hedge}
}

func (c *run[E, T]) giveUp() *Error {
	e := &Error{Kind: c.call.Kind, Budget: c.budget, Class: Canceled, Stop: c.ended()}
	late := errors.Is(e.Stop, context.DeadlineExceeded)
	if late {
		e.Class = Timeout
	}
	if c.blocked != nil {
		if c.blocked.verdict.Err != nil {
			e.Class, e.Cause = c.blocked.verdict.Class, c.blocked.verdict.Err
		}
		unavailable := ErrUnavailable
		if c.denied != nil {
			unavailable = fmt.Errorf("%w (another is set aside: %s)", ErrUnavailable, fmt.Sprint(c.denied.verdict.Err))
		}
		if e.Stop == nil {
			e.Stop = unavailable
		} else {
			e.Stop = fmt.Errorf("%w: %w", unavailable, e.Stop)
		}
	}
	for _, t := range c.tries {
		a := t.account()
		if a.Class != Canceled {
			e.Class, e.Cause = a.Class, a.Err
		} else if late {
			a.Class = Timeout
		}
		e.Attempts = append(e.Attempts, a)
	}
	if c.rotor.ctx.Err() != nil {
		e.Stop = ErrClosed
	}
	return e
}
