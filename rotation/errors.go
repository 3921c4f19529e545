package rotation

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrClosed ends calls on a closed Rotor.
	ErrClosed = errors.New("client is closed")
	// ErrUnavailable ends a call that no endpoint could take.
	ErrUnavailable = errors.New("no endpoint is available")

	errSlow = errors.New("markedly slower than another endpoint")
)

// Attempt describes one attempt of a call that has ended.
type Attempt struct {
	Endpoint string
	Class    Class
	Took     time.Duration
	Err      error
	Start    time.Time
	Hedge    bool
}

// Error is the error of a call that gave up. It unwraps to Cause and Stop.
type Error struct {
	Kind     string
	Attempts []Attempt
	Budget   int // the attempts that the call could have made
	// Class and Cause are those of the last failure. For a call that made no
	// attempt, that is the failure that took an endpoint out of service.
	Class Class
	Cause error
	// Stop is what ended the call before its attempts did, if anything:
	// the context's error, ErrUnavailable, or both, or ErrClosed.
	Stop error
}

func (e *Error) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s gave up after %d of %d attempts", e.Kind, len(e.Attempts), e.Budget)
	if len(e.Attempts) > 0 {
		list := make([]string, len(e.Attempts))
		for i, a := range e.Attempts {
			list[i] = fmt.Sprintf("%s %s %s", a.Endpoint, a.Class, a.Took.Round(100*time.Microsecond))
		}
		fmt.Fprintf(&b, " [%s]", strings.Join(list, ", "))
	}
	if e.Stop != nil {
		fmt.Fprintf(&b, ": %v", e.Stop)
	}
	if e.Cause != nil {
		fmt.Fprintf(&b, ": %v", e.Cause)
	}
	return b.String()
}

func (e *Error) Unwrap() []error {
	var errs []error
	for _, err := range []error{e.Cause, e.Stop} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}
