package wire

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// idleTimeout is how long a connection for reads is kept without use.
const idleTimeout = 90 * time.Second

// maxIdle bounds the connections that are kept for reads, and those for writes.
const maxIdle = 1024

// HTTP posts to one endpoint over HTTP/1.1 or HTTP/2.
type HTTP struct {
	cfg       Config
	request   *http.Request // the template; never changed
	transport atomic.Pointer[http.Transport]
	conns     *conns
	writePool writePool
}

// NewHTTP connects to nothing until it is used.
func NewHTTP(cfg Config) (*HTTP, error) {
	target := *cfg.URL
	target.User = nil
	proxy, err := cfg.proxy()
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {"application/json"}, "Accept-Encoding": {"gzip"}}
	maps.Copy(header, cfg.header())
	request := &http.Request{Method: http.MethodPost, URL: &target, Header: header, Host: cfg.Header.Get("Host")}
	h := &HTTP{cfg: cfg, request: request, conns: newConns(cfg)}
	h.transport.Store(&http.Transport{
		Proxy:                  proxy,
		DialContext:            h.conns.dial,
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    cfg.ConnectTimeout,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    maxIdle,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: 1 << 20,
	})
	return h, nil
}

// Close implements Transport.
func (h *HTTP) Close() {
	h.writePool.close()
	h.conns.close()
	h.transport.Load().CloseIdleConnections()
}

// Disconnects implements Transport.
func (h *HTTP) Disconnects() uint64 { return h.conns.disconnects.Load() }

// newRequest leaves GetBody nil, which is what stops net/http from sending a request again.
func (h *HTTP) newRequest(ctx context.Context, body io.ReadCloser, size int) *http.Request {
	req := h.request.WithContext(ctx)
	req.Body, req.ContentLength = body, int64(size)
	return req
}

// Exchange posts a request. The verdict is OK if a whole reply came, whatever its status.
func (h *HTTP) Exchange(ctx context.Context, r Request) (Response, rotation.Verdict) {
	if r.Once {
		return h.write(ctx, r)
	}
	return h.read(ctx, r)
}

// read uses a connection of net/http's pool.
func (h *HTTP) read(ctx context.Context, r Request) (Response, rotation.Verdict) {
	resp, c, err := h.roundTripPooled(ctx, func(ctx context.Context) *http.Request {
		return h.newRequest(ctx, io.NopCloser(bytes.NewReader(r.Body)), len(r.Body))
	})
	if c == nil {
		return Response{}, h.conns.connectFailure(ctx, err)
	}
	return h.receive(ctx, c, resp, err, r)
}

// roundTripPooled makes a round trip, and returns the connection that it used, if it got one.
func (h *HTTP) roundTripPooled(ctx context.Context, request func(context.Context) *http.Request) (*http.Response, *conn, error) {
	var got struct {
		trace httptrace.ClientTrace
		conn  atomic.Pointer[conn]
		reads atomic.Uint64 // the connection's count when the request got it
	}
	got.trace.GotConn = func(info httptrace.GotConnInfo) {
		c := underlying(info.Conn)
		c.idle.Store(false)
		got.reads.Store(c.reads.Load())
		got.conn.Store(c)
	}
	transport, start := h.transport.Load(), time.Now()
	resp, err := transport.RoundTrip(request(httptrace.WithClientTrace(ctx, &got.trace)))
	c := got.conn.Load()
	// HTTP/2 would go on using a connection that has gone silent. A new pool
	// leaves that one to the calls still on it, which may only be slow.
	timedOut := err != nil && ctx.Err() != nil && time.Since(start) >= h.cfg.ConnectTimeout
	if timedOut && c != nil && c.reads.Load() == got.reads.Load() {
		replaced := h.transport.CompareAndSwap(transport, transport.Clone())
		if replaced {
			transport.CloseIdleConnections()
		}
	}
	return resp, c, err
}

// write uses a connection of its own, and a body that can prove that it never left.
func (h *HTTP) write(ctx context.Context, r Request) (Response, rotation.Verdict) {
	w, err := h.takeWriteConn(ctx)
	if err != nil {
		return Response{}, h.conns.connectFailure(ctx, err)
	}
	body := newSealableBody(r.Body)
	resp, err := w.client.RoundTrip(h.newRequest(ctx, body, len(r.Body)))
	reply, v := h.receive(ctx, w.conn, resp, err, r)
	if v.Class == rotation.OK {
		h.writePool.put(w)
		return reply, v
	}
	v.NotSent = body.seal()
	w.close()
	return reply, v
}

// receive turns the result of a round trip on c into a whole reply or a failure.
func (h *HTTP) receive(ctx context.Context, c *conn, resp *http.Response, err error, r Request) (Response, rotation.Verdict) {
	if err != nil {
		return Response{}, h.conns.exchangeFailure(ctx, rotation.Reset, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode < http.StatusOK { // an upgraded body would not heed the context
		return Response{Status: resp.StatusCode}, rotation.Verdict{Class: rotation.OK}
	}
	limit := cmp.Or(r.MaxReply, h.cfg.MaxReply)
	body, err := readAll(resp, limit)
	switch {
	case err == errTooLarge: //nolint:errorlint // readAll returns it bare
		return Response{}, overLimit(limit)
	case err != nil:
		return Response{}, h.conns.exchangeFailure(ctx, rotation.Server, fmt.Errorf("reading the reply: %w", err))
	}
	c.idle.Store(!resp.Close)
	return Response{Status: resp.StatusCode, RetryAfter: RetryAfter(resp.Header), Body: body}, rotation.Verdict{Class: rotation.OK}
}
