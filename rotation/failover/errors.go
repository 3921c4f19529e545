package failover

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/text"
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

// StatusFailed is the status with which [Reflect] reports a failure. No server gives it.
const StatusFailed = 600

// Reflect turns a transport's errors into replies of status 600, for a caller
// whose protocol cannot carry an error. The body is the error's text. The header
// Failover-Class has its class, and Failover-Sent is "false" only if [NotSent] holds.
func Reflect(next http.RoundTripper) http.RoundTripper { return reflector{next} }

type reflector struct{ next http.RoundTripper }

func (r reflector) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err == nil {
		return resp, nil
	}
	header := http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Failover-Sent": {strconv.FormatBool(!NotSent(err))}}
	if e, ok := errors.AsType[*Error](err); ok {
		header.Set("Failover-Class", string(e.Class))
	}
	message := text.Clean(err.Error(), 2000)
	return &http.Response{
		Status: "600 Transport Failure", StatusCode: StatusFailed, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: io.NopCloser(strings.NewReader(message)), ContentLength: int64(len(message)), Request: req,
	}, nil
}
