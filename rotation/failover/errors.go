package failover

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// ErrNotJSON is what [JSON] finds wrong.
var ErrNotJSON = errors.New("the body is not JSON")

var (
	errRedirect = errors.New("a redirect that is not followed")
	errNoReply  = errors.New("no reply in time")
)

// Error is the error of a request that got no reply to return.
type Error struct {
	Class rotation.Class
	// Sent is false only on proof that no server can have seen the request.
	Sent bool
	Err  error
}

func (e *Error) Error() string {
	if e.Sent {
		return e.Err.Error()
	}
	return "not sent: " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// NotSent reports proof that a request never left, so that it can be made again freely.
func NotSent(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && !e.Sent
}

// ReplyError is a reply that was not good.
type ReplyError struct {
	Endpoint string
	Status   int
	// Preview is the start of a body that Check refused, on one printable line, and Err what Check said.
	Preview string
	Err     error
}

func (e *ReplyError) Error() string {
	message := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.Endpoint, e.Status, http.StatusText(e.Status)))
	if e.Err != nil {
		message += ": " + e.Err.Error()
	}
	if e.Preview != "" {
		message += ": " + strconv.Quote(e.Preview)
	}
	return message
}

func (e *ReplyError) Unwrap() error { return e.Err }
