package wire

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
)

// justUsed is below the shortest keep-alive timeouts in common use (2 s and up).
const justUsed = time.Second

// line is a connection that carries one write at a time. Writes stay out of
// the shared pool: one put on a connection that the server has just closed
// would count as sent, though it never arrived.
type line struct {
	client *http.ClientConn
	conn   *conn
	expiry *time.Timer
}

func (l *line) close() {
	l.conn.idle.Store(false)
	_ = l.conn.Close() // first, so that TLS cannot wait on a silent peer
	_ = l.client.Close()
}

// line returns a connection that was just used and is still open, or a fresh one.
func (h *HTTP) line(ctx context.Context) (*line, error) {
	for l := h.spares.take(); l != nil; l = h.spares.take() {
		if l.client.Available() > 0 && quiet(l.conn.Conn) {
			l.conn.idle.Store(false)
			return l, nil
		}
		l.close()
	}
	// Unlike a pooled dial, this one is ours to bound as a whole, proxy and TLS included.
	ctx, cancel := context.WithTimeout(ctx, 2*h.cfg.ConnectTimeout)
	defer cancel()
	var (
		l   line
		err error
		u   = h.request.URL
	)
	ctx = context.WithValue(ctx, dialedKey{}, &l.conn)
	l.client, err = h.transport.Load().NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), endpoint.Port(u)))
	if err != nil && l.conn != nil {
		_ = l.conn.Close()
	}
	return &l, err
}

// spares keeps lines for a moment after use.
type spares struct {
	mu     sync.Mutex
	lines  []*line
	closed bool
}

func (s *spares) take() *line {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.lines) > 0 {
		l := s.lines[len(s.lines)-1]
		s.lines = s.lines[:len(s.lines)-1]
		if l.expiry.Stop() {
			return l
		}
	}
	return nil
}

func (s *spares) put(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.lines) >= maxIdle {
		l.close()
		return
	}
	s.lines = append(s.lines, l)
	l.expiry = time.AfterFunc(justUsed, func() {
		s.mu.Lock()
		s.lines = slices.DeleteFunc(s.lines, func(o *line) bool { return o == l })
		s.mu.Unlock()
		l.close()
	})
}

func (s *spares) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for l := s.take(); l != nil; l = s.take() {
		l.close()
	}
}
