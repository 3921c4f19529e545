// Package wire makes one exchange with one endpoint. It never repeats a
// request, and it can prove that a failed one was not sent.
package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Config describes the way to one endpoint.
type Config struct {
	URL            *url.URL
	Header         http.Header
	TLS            *tls.Config
	Dial           func(ctx context.Context, network, address string) (net.Conn, error)
	ConnectTimeout time.Duration
	MaxReply       int64
	Redactor       *endpoint.Redactor
}

// Request is one body to send.
type Request struct {
	Body []byte
	// Once says that it must not arrive twice. The verdict's NotSent is then a proof.
	Once bool
	// Lend lets the reply come in a used buffer, which the caller should [Recycle].
	Lend bool
}

// Response is a reply of any status, read to its end.
type Response struct {
	Status     int
	RetryAfter time.Duration
	Body       []byte
	Proto      string
	TLS        *tls.ConnectionState
}

// IdleTimeout is how long a connection for reads is kept without use.
const IdleTimeout = 90 * time.Second

// HTTP posts to one endpoint over HTTP/1.1 or HTTP/2.
type HTTP struct {
	cfg       Config
	request   *http.Request // the template; never changed
	transport atomic.Pointer[http.Transport]
	conns     *conns
	spares    spares
}

// NewHTTP connects to nothing until it is used.
func NewHTTP(cfg Config) (*HTTP, error) {
	target := *cfg.URL
	target.User = nil
	proxy, err := httpproxy.FromEnvironment().ProxyFunc()(&target)
	if err != nil {
		return nil, errProxySetting
	}
	request := &http.Request{Method: http.MethodPost, URL: &target, Header: headerOf(cfg), Host: cfg.Header.Get("Host")}
	h := &HTTP{cfg: cfg, request: request, conns: newConns(cfg)}
	h.transport.Store(&http.Transport{
		Proxy:                  http.ProxyURL(proxy),
		DialContext:            h.conns.dial,
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    cfg.ConnectTimeout,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    1024,
		IdleConnTimeout:        IdleTimeout,
		MaxResponseHeaderBytes: 1 << 20,
	})
	return h, nil
}

func headerOf(cfg Config) http.Header {
	header := http.Header{"Content-Type": {"application/json"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"rpcrotor"}}
	if user := cfg.URL.User; user != nil {
		password, _ := user.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, values := range cfg.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	return header
}

// Close ends every connection, and the exchanges on them.
func (h *HTTP) Close() {
	h.spares.close()
	h.conns.close()
	h.transport.Load().CloseIdleConnections()
}

// Losses counts the connections that broke or were closed from the other
// side. When it moves, another server may be answering at the address.
func (h *HTTP) Losses() uint64 { return h.conns.losses.Load() }

// newRequest leaves GetBody nil, which is what stops net/http from sending a request again.
func (h *HTTP) newRequest(ctx context.Context, body io.ReadCloser, size int) *http.Request {
	req := h.request.WithContext(ctx)
	req.Body, req.ContentLength = body, int64(size)
	return req
}

// Exchange posts a request. The verdict is OK if a whole reply came, whatever its status.
func (h *HTTP) Exchange(ctx context.Context, r Request) (Response, rotation.Verdict) {
	if r.Once {
		return h.write(ctx, r.Body)
	}
	return h.read(ctx, r.Body, r.Lend)
}

// read uses a pooled connection.
func (h *HTTP) read(ctx context.Context, body []byte, lend bool) (Response, rotation.Verdict) {
	var used atomic.Pointer[conn]
	var heard atomic.Uint64
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		c := underlying(info.Conn)
		c.idle.Store(false)
		heard.Store(c.reads.Load())
		used.Store(c)
	}}
	req := h.newRequest(httptrace.WithClientTrace(ctx, trace), io.NopCloser(bytes.NewReader(body)), len(body))
	transport, start := h.transport.Load(), time.Now()
	resp, err := transport.RoundTrip(req)
	c := used.Load()
	if c == nil {
		return Response{}, h.connectFailure(ctx, err)
	}
	reply, v := h.receive(ctx, c, resp, err, lend)
	// HTTP/2 would go on using a connection that has gone silent. A new pool
	// leaves that one to the calls still on it, which may only be slow.
	if v.Class == rotation.Timeout && c.reads.Load() == heard.Load() && time.Since(start) >= h.cfg.ConnectTimeout &&
		h.transport.CompareAndSwap(transport, transport.Clone()) {
		transport.CloseIdleConnections()
	}
	return reply, v
}

// write uses a line, and a body that can prove that it never left.
func (h *HTTP) write(ctx context.Context, body []byte) (Response, rotation.Verdict) {
	line, err := h.line(ctx)
	if err != nil {
		return Response{}, h.connectFailure(ctx, err)
	}
	sealable := newSealable(body)
	resp, err := line.client.RoundTrip(h.newRequest(ctx, sealable, len(body)))
	reply, v := h.receive(ctx, line.conn, resp, err, false)
	if v.Class == rotation.OK {
		h.spares.put(line)
		return reply, v
	}
	v.NotSent = sealable.seal()
	line.close()
	return reply, v
}

// receive turns the result of a round trip on c into a whole reply or a failure.
func (h *HTTP) receive(ctx context.Context, c *conn, resp *http.Response, err error, lend bool) (Response, rotation.Verdict) {
	if err != nil {
		return Response{}, h.exchangeFailure(ctx, rotation.Reset, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode < http.StatusOK { // an upgraded body would not heed the context
		return Response{Status: resp.StatusCode}, rotation.Verdict{Class: rotation.OK}
	}
	body, err := readAll(resp, h.cfg.MaxReply, lend)
	switch {
	case err == errTooLarge: //nolint:errorlint // readAll returns it bare
		return Response{}, rotation.Verdict{Class: rotation.TooLarge, Err: fmt.Errorf("the reply is over the limit of %d bytes", h.cfg.MaxReply)}
	case err != nil:
		return Response{}, h.exchangeFailure(ctx, rotation.Server, fmt.Errorf("reading the reply: %w", err))
	}
	c.idle.Store(!resp.Close)
	return Response{resp.StatusCode, retryAfter(resp.Header), body, resp.Proto, resp.TLS}, rotation.Verdict{Class: rotation.OK}
}
