package wire

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// HTTP posts to one endpoint over HTTP/1.1 or HTTP/2.
type HTTP struct {
	cfg       Config
	request   *http.Request   // the template; never changed
	transport *http.Transport // only makes connections
	conns     *conns
	pool      pool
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
	h.transport = &http.Transport{
		Proxy:                  proxy,
		DialContext:            h.conns.dial,
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    cfg.ConnectTimeout,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: cfg.ConnectTimeout},
		MaxResponseHeaderBytes: 1 << 20,
	}
	h.pool = pool{dial: h.dial, conns: h.conns, multiplexed: endpoint.Secure(cfg.URL), standby: standby{always: cfg.AlwaysReady}}
	return h, nil
}

// dial makes a connection, and bounds that as a whole, proxy and TLS included.
func (h *HTTP) dial() (*pooled, error) {
	ctx, cancel := context.WithTimeout(h.conns.ctx, 2*h.cfg.ConnectTimeout)
	defer cancel()
	c, u := new(pooled), h.request.URL
	ctx = context.WithValue(ctx, dialedKey{}, &c.conn)
	client, err := h.transport.NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), endpoint.Port(u)))
	if err != nil {
		if c.conn != nil {
			_ = c.conn.Close()
		}
		return nil, err
	}
	c.client, c.multiplexed = client, client.Available() > 1
	return c, nil
}

// Close implements Transport.
func (h *HTTP) Close() {
	h.conns.close()
	h.pool.stopUpkeep()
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
	l, err := h.pool.take(ctx, r.Once)
	if err != nil {
		return Response{}, h.conns.connectFailure(ctx, err)
	}
	// A write has a body that can prove that it never left. That of a read is one which net/http sends together with the headers.
	var sealable *sealableBody
	body := io.NopCloser(bytes.NewReader(r.Body))
	if r.Once {
		sealable = newSealableBody(r.Body)
		body = sealable
	}
	resp, v := h.roundTrip(l, h.newRequest(ctx, body, len(r.Body)))
	var reply Response
	if resp != nil {
		reply, v = h.receive(ctx, resp, r)
		_ = resp.Body.Close()
	}
	h.pool.release(l, v.Class == rotation.OK)
	v.NotSent = v.Class != rotation.OK && r.Once && sealable.seal()
	return reply, v
}

// roundTrip returns a response, or else the verdict on its failure.
func (h *HTTP) roundTrip(l lease, req *http.Request) (*http.Response, rotation.Verdict) {
	resp, err := l.client.RoundTrip(req)
	if err == nil {
		h.pool.learnKeepAlive(resp.Header)
		return resp, rotation.Verdict{Class: rotation.OK}
	}
	if req.Context().Err() == nil { // the request may have crossed the server's close
		h.pool.closedAfter(l.idled)
	}
	return nil, h.conns.exchangeFailure(req.Context(), rotation.Reset, err)
}

// receive reads a response to its end.
func (h *HTTP) receive(ctx context.Context, resp *http.Response, r Request) (Response, rotation.Verdict) {
	if resp.StatusCode < http.StatusOK { // an upgraded body would not heed the context
		return Response{Status: resp.StatusCode}, rotation.Verdict{Class: rotation.OK}
	}
	limit := cmp.Or(r.MaxReply, h.cfg.MaxReply)
	body, err := readAll(ctx, resp, limit, h.cfg.Memory)
	switch {
	case err == errTooLarge: //nolint:errorlint // readAll returns it bare
		return Response{}, overLimit(limit)
	case err != nil:
		return Response{}, h.conns.exchangeFailure(ctx, rotation.Server, fmt.Errorf("reading the reply: %w", err))
	}
	return Response{Status: resp.StatusCode, RetryAfter: RetryAfter(resp.Header), Body: body}, rotation.Verdict{Class: rotation.OK}
}
