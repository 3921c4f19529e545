package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Socket carries all exchanges with one endpoint on one WebSocket. When that
// breaks, they fail. Only a later exchange opens another.
type Socket struct {
	cfg    Config
	conns  *conns
	dialer websocket.Dialer
	notify func([]byte)

	mu      sync.Mutex
	session *session
}

// NewSocket connects to nothing until it is used. Notify, if set, gets each notification, and must not block.
func NewSocket(cfg Config, notify func(message []byte)) (*Socket, error) {
	proxy, err := cfg.proxy()
	s := &Socket{cfg: cfg, conns: newConns(cfg), notify: notify}
	s.dialer = websocket.Dialer{NetDialContext: s.conns.dial, Proxy: proxy, TLSClientConfig: cfg.TLS.Clone(), HandshakeTimeout: 2 * cfg.ConnectTimeout}
	return s, err
}

// Disconnects implements Transport.
func (s *Socket) Disconnects() uint64 { return s.conns.disconnects.Load() }

// Close implements Transport.
func (s *Socket) Close() { s.conns.close() }

// Broken is closed when the connection of the latest exchange has ended.
func (s *Socket) Broken() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session.broken
}

// current returns the connection that is open or opening, or begins one.
func (s *Socket) current() *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil || s.session.ended() {
		s.session = newSession()
		go s.run(s.session)
	}
	return s.session
}

func (s *Socket) run(ws *session) {
	target := *s.cfg.URL
	target.User = nil
	conn, resp, err := s.dialer.DialContext(s.conns.ctx, target.String(), s.cfg.header()) //nolint:bodyclose // it is in memory
	if errors.Is(err, websocket.ErrBadHandshake) {
		body, _ := io.ReadAll(resp.Body)
		ws.refusal = &Response{Status: resp.StatusCode, RetryAfter: RetryAfter(resp.Header), Body: body, NotSent: true}
	}
	if err == nil {
		conn.SetReadLimit(s.cfg.MaxReply)
		err = ws.serve(conn, s.notify, s.cfg.ConnectTimeout*2/3)
		s.conns.disconnects.Add(1)
	}
	ws.end(err)
}

// Exchange implements Transport. A request counts as sent once its frame begins.
func (s *Socket) Exchange(ctx context.Context, r Request) (Response, rotation.Verdict) {
	ws := s.current()
	select {
	case <-ws.open:
	case <-ctx.Done():
		return Response{}, s.conns.connectFailure(ctx, ctx.Err())
	case <-ws.broken:
		if ws.refusal != nil {
			return *ws.refusal, rotation.Verdict{Class: rotation.OK}
		}
		return Response{}, s.conns.connectFailure(ctx, ws.err)
	}
	// A write on a socket that has died unnoticed would count as sent, though it never arrived.
	if r.Once && ws.silence() > pingAfter+deadAfter && !ws.ping(ctx, s.cfg.ConnectTimeout) {
		v := s.conns.exchangeFailure(ctx, rotation.Reset, errNoReply)
		v.NotSent = true
		return Response{}, v
	}
	c := ws.begin(r)
	reply, ok := ws.await(ctx, c)
	unsent, alone := ws.finish(c)
	limit := cmp.Or(r.MaxReply, s.cfg.MaxReply)
	var v rotation.Verdict
	switch {
	case ok && int64(len(reply.Body)) <= limit:
		reply.Status = http.StatusOK
		return reply, rotation.Verdict{Class: rotation.OK}
	case ok, ctx.Err() == nil && errors.Is(ws.err, websocket.ErrReadLimit) && alone:
		return Response{}, overLimit(limit)
	case ctx.Err() == nil:
		v = s.conns.exchangeFailure(ctx, rotation.Reset, ws.err)
	default:
		v = s.conns.exchangeFailure(ctx, rotation.Timeout, nil)
	}
	v.NotSent = unsent
	return Response{}, v
}
