package wire

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"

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
	if once {
		return h.streamOnce(req, open)
	}
	ctx := req.Context()
	body, err := open()
	if err != nil {
		return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
	}
	req.Body = body
	resp, c, err := h.roundTripPooled(ctx, req.WithContext)
	if c == nil {
		return nil, h.conns.connectFailure(ctx, err)
	} else if err != nil {
		return nil, h.conns.exchangeFailure(ctx, rotation.Reset, err)
	}
	resp.Body = &redactedBody{body: resp.Body, conns: h.conns, done: func(bool) {}}
	return resp, rotation.Verdict{Class: rotation.OK}
}

func (h *HTTP) streamOnce(req *http.Request, open func() (io.ReadCloser, error)) (*http.Response, rotation.Verdict) {
	ctx := req.Context()
	w, err := h.takeWriteConn(ctx)
	if err != nil {
		return nil, h.conns.connectFailure(ctx, err)
	}
	req.Body, err = open()
	if err != nil {
		w.close()
		return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
	}
	resp, err := w.client.RoundTrip(req)
	if err != nil {
		w.close()
		return nil, h.conns.exchangeFailure(ctx, rotation.Reset, err)
	}
	resp.Body = &redactedBody{body: resp.Body, conns: h.conns, done: func(whole bool) {
		if whole {
			h.writePool.put(w)
		} else {
			w.close()
		}
	}}
	return resp, rotation.Verdict{Class: rotation.OK}
}

// redactedBody is a body whose errors hold no secret.
type redactedBody struct {
	body  io.ReadCloser
	conns *conns
	done  func(whole bool) // called at Close; whole says that the body was read to its end
	whole atomic.Bool
	once  sync.Once
}

func (s *redactedBody) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if errors.Is(err, io.EOF) {
		s.whole.Store(true)
	} else if err != nil {
		err = s.conns.redact(err)
	}
	return n, err
}

func (s *redactedBody) Close() error {
	_ = s.body.Close()
	s.once.Do(func() { s.done(s.whole.Load()) })
	return nil
}
