package wire

import (
	"context"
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
	ctx := req.Context()
	maps.Copy(req.Header, h.cfg.credentials())
	req.Host, req.GetBody = h.request.Host, nil
	var (
		l   *line
		err error
	)
	if once {
		if l, err = h.line(ctx); err != nil {
			return nil, h.conns.connectFailure(ctx, err)
		}
	}
	if req.Body, err = open(); err != nil {
		if once {
			l.close()
		}
		return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
	}
	if !once {
		resp, c, err := h.pooled(ctx, func(ctx context.Context) *http.Request { return req.WithContext(ctx) })
		if c == nil {
			return nil, h.conns.connectFailure(ctx, err)
		} else if err != nil {
			return nil, h.conns.exchangeFailure(ctx, rotation.Reset, err)
		}
		resp.Body = &streamed{body: resp.Body, conns: h.conns, done: func(bool) {}}
		return resp, rotation.Verdict{Class: rotation.OK}
	}
	resp, err := l.client.RoundTrip(req)
	if err != nil {
		l.close()
		return nil, h.conns.exchangeFailure(ctx, rotation.Reset, err)
	}
	resp.Body = &streamed{body: resp.Body, conns: h.conns, done: func(whole bool) {
		if whole {
			h.spares.put(l)
		} else {
			l.close()
		}
	}}
	return resp, rotation.Verdict{Class: rotation.OK}
}

// streamed is a body whose errors hold no secret.
type streamed struct {
	body  io.ReadCloser
	conns *conns
	done  func(whole bool)
	whole atomic.Bool
	once  sync.Once
}

func (s *streamed) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if errors.Is(err, io.EOF) {
		s.whole.Store(true)
	} else if err != nil {
		err = s.conns.flatten(err)
	}
	return n, err
}

func (s *streamed) Close() error {
	_ = s.body.Close()
	s.once.Do(func() { s.done(s.whole.Load()) })
	return nil
}
