package failover

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/text"
)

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
