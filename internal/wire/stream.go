package wire

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Stream sends any request, with the endpoint's own headers over the caller's, and
// returns when the reply's headers have come. The request's context governs its body.
//
// One that must not arrive twice counts as sent once it has a connection, as a
// server can act on headers alone. Until then, open is not called for its body.
func (h *HTTP) Stream(req *http.Request, once bool, open func() (io.ReadCloser, error)) (*http.Response, rotation.Verdict) {
	maps.Copy(req.Header, h.cfg.credentials())
	req.Host, req.GetBody = h.request.Host, nil
	l, err := h.pool.take(req.Context(), once)
	if err != nil {
		return nil, h.conns.connectFailure(req.Context(), err)
	}
	req.Body, err = open()
	if err != nil {
		h.pool.release(l, true)
		return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
	}
	resp, v := h.roundTrip(l, req)
	if resp == nil {
		h.pool.release(l, false)
		return nil, v
	}
	release := sync.OnceFunc(func() { h.pool.release(l, true) })
	if resp.Body == http.NoBody { // callers often leave such a body unclosed, which net/http allows
		release()
		return resp, v
	}
	stop := context.AfterFunc(req.Context(), release)
	resp.Body = &redactedBody{body: resp.Body, conns: h.conns, release: func() {
		stop()
		release()
	}}
	return resp, v
}

// redactedBody is a body whose errors hold no secret.
type redactedBody struct {
	body    io.ReadCloser
	conns   *conns
	release func() // gives the connection back
}

func (s *redactedBody) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if err == nil {
		return n, nil
	}
	s.release()
	if errors.Is(err, io.EOF) {
		return n, err
	}
	return n, s.conns.redact(err)
}

func (s *redactedBody) Close() error {
	_ = s.body.Close()
	s.release()
	return nil
}
