package failover

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Transport is an http.RoundTripper. It is safe for concurrent use.
//
// If every endpoint is down for an hour, each request waits until its context
// ends, or for Config.Timeout, and fails with an error that wraps rotation.ErrUnavailable.
type Transport struct {
	cfg   Config
	bases []*base
	rotor *rotation.Rotor[*base]
}

// Close ends the requests under way, and every connection.
func (t *Transport) Close() {
	t.rotor.Close()
	for _, b := range t.bases {
		b.wire.Close()
	}
}

// Status returns a snapshot of each endpoint.
func (t *Transport) Status() []rotation.Status {
	all := make([]rotation.Status, len(t.bases))
	for i, b := range t.bases {
		all[i], _ = t.rotor.Status(b)
	}
	return all
}

func (t *Transport) mode(req *http.Request) rotation.Mode {
	marked := slices.ContainsFunc(t.cfg.Writes, func(start string) bool {
		return strings.HasPrefix(strings.ToLower(path.Clean("/"+req.URL.Path)+"/"), strings.ToLower("/"+strings.TrimPrefix(start, "/")))
	})
	switch {
	case req.Body != nil && req.Body != http.NoBody && req.GetBody == nil: // it can be read only once
		return rotation.Once
	case t.cfg.SharedKeys && req.Header.Get("Idempotency-Key") != "" && (marked || !safe(req.Method)):
		return rotation.Repeat
	case marked:
		return rotation.Once
	case safe(req.Method):
		return rotation.Hedge
	case req.Method == http.MethodPut || req.Method == http.MethodDelete:
		return rotation.Repeat
	}
	return rotation.Once
}

func safe(method string) bool {
	return slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, method)
}

// trip is one request, over all its attempts.
type trip struct {
	*Transport
	req  *http.Request
	mode rotation.Mode

	mu      sync.Mutex
	opened  bool // an attempt has taken the request's own body
	sent    bool
	replies []*http.Response
}

// RoundTrip implements http.RoundTripper. Its error is an [*Error].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	tr := &trip{Transport: t, req: req, mode: t.mode(req)}
	var resp *http.Response
	err := errors.New(`the path has a ".." in it, which could lead out of a base URL`)
	if !slices.Contains(strings.Split(req.URL.Path, "/"), "..") {
		kind := map[rotation.Mode]string{rotation.Hedge: "safe request", rotation.Repeat: "idempotent request", rotation.Once: "write"}[tr.mode]
		resp, err = rotation.Do(req.Context(), t.rotor, rotation.Call[*base]{Kind: kind, Mode: tr.mode}, tr.attempt)
	}
	if t.cfg.Attempts == 1 && len(tr.replies) == 1 { // with nothing to fail over to, any status is the answer
		resp = tr.replies[0]
	}
	for _, other := range tr.replies {
		if other != resp {
			_ = other.Body.Close()
		}
	}
	if req.Body != nil && !tr.opened {
		_ = req.Body.Close()
	}
	if resp != nil {
		return resp, nil
	}
	e := &Error{Class: rotation.Local, Sent: tr.sent, Err: err}
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok {
		e.Class = gaveUp.Class
	} else if failure, ok := errors.AsType[*classed](err); ok {
		e.Class, e.Err = failure.class, failure.error
	}
	return nil, e
}

// classed carries the class of a write's only attempt through rotation.Do.
type classed struct {
	error
	class rotation.Class
}

func (tr *trip) open() (io.ReadCloser, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.opened && tr.req.GetBody != nil {
		return tr.req.GetBody()
	}
	tr.opened = true
	return tr.req.Body, nil
}

// attempt returns a reply only if the caller may be given it.
func (tr *trip) attempt(ctx context.Context, b *base) (*http.Response, rotation.Verdict) {
	// The body outlives the attempt.
	streaming, cancel := context.WithCancel(tr.req.Context())
	detach := context.AfterFunc(ctx, cancel)
	out := tr.req.Clone(streaming)
	out.URL = b.join(tr.req.URL)
	if out.Header == nil {
		out.Header = http.Header{}
	}
	// The pool may repeat a request by itself, if a connection turns out to be closed.
	resp, v := b.wire.Stream(out, tr.mode == rotation.Once || tr.cfg.Attempts == 1, tr.open)
	if resp != nil {
		resp.Body = &body{ReadCloser: resp.Body, caller: tr.req.Context(), cancel: cancel, patience: tr.cfg.AttemptTimeout}
		resp.Request = tr.req
		var usable bool
		v, usable = tr.judge(b, out.URL, resp)
		if !detach() {
			v, usable = rotation.Verdict{Class: rotation.Timeout, Err: errNoReply}, false
		}
		if !usable {
			_ = resp.Body.Close()
			resp = nil
		}
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.sent = tr.sent || !v.NotSent
	if resp != nil {
		tr.replies = append(tr.replies, resp)
		return resp, v
	}
	detach()
	cancel()
	if tr.mode == rotation.Once && !v.NotSent {
		v.Err = &classed{v.Err, v.Class}
	}
	return nil, v
}

func (b *base) join(ref *url.URL) *url.URL {
	u := *b.url
	u.User = nil
	if ref.Path != "" {
		u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + "/" + strings.TrimPrefix(ref.EscapedPath(), "/")
		u.Path, _ = url.PathUnescape(u.RawPath) // both parts were escaped
	}
	u.RawQuery = strings.Trim(u.RawQuery+"&"+ref.RawQuery, "&")
	return &u
}

func (t *Transport) probe(ctx context.Context, b *base) rotation.Verdict {
	req := (&http.Request{Method: http.MethodGet, URL: b.join(&url.URL{Path: t.cfg.HealthPath}), Header: http.Header{}}).WithContext(ctx)
	resp, v := b.wire.Stream(req, false, func() (io.ReadCloser, error) { return nil, nil })
	if resp == nil {
		return v
	}
	defer resp.Body.Close()
	v = b.verdict(resp)
	if v.Class.Final() || v.Class.Tentative() || resp.StatusCode == http.StatusNotImplemented || slices.Contains(t.cfg.Answers, resp.StatusCode) {
		return rotation.Verdict{Class: rotation.OK}
	}
	return v
}
