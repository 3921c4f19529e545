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

// maxWriteIdle is how long a connection may have been idle and still carry a write. It is
// below the shortest keep-alive timeouts in common use (2 s and up).
const maxWriteIdle = time.Second

// writeConn is a connection that carries one write at a time. Writes stay out of
// net/http's pool: one put on a connection that the server has just closed
// would count as sent, though it never arrived.
type writeConn struct {
	client *http.ClientConn
	conn   *conn
	expiry *time.Timer // runs while it is in the writePool
}

func (w *writeConn) close() {
	w.conn.idle.Store(false)
	_ = w.conn.Close() // first, so that TLS cannot wait on a silent peer
	_ = w.client.Close()
}

// takeWriteConn returns a connection that was just used and is still open, or a fresh one.
func (h *HTTP) takeWriteConn(ctx context.Context) (*writeConn, error) {
	for w := h.writePool.take(); w != nil; w = h.writePool.take() {
		if w.client.Available() > 0 && nothingToRead(w.conn.Conn) {
			w.conn.idle.Store(false)
			return w, nil
		}
		w.close()
	}
	// Unlike a dial of net/http's pool, this one is ours to bound as a whole, proxy and TLS included.
	ctx, cancel := context.WithTimeout(ctx, 2*h.cfg.ConnectTimeout)
	defer cancel()
	var (
		w   writeConn
		err error
		u   = h.request.URL
	)
	ctx = context.WithValue(ctx, dialedKey{}, &w.conn)
	w.client, err = h.transport.Load().NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), endpoint.Port(u)))
	if err != nil && w.conn != nil {
		_ = w.conn.Close()
	}
	return &w, err
}

// writePool keeps write connections for maxWriteIdle after use.
type writePool struct {
	mu     sync.Mutex
	idle   []*writeConn
	closed bool
}

func (p *writePool) take() *writeConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		w := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if w.expiry.Stop() {
			return w
		}
	}
	return nil
}

func (p *writePool) put(w *writeConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) >= maxIdle {
		w.close()
		return
	}
	p.idle = append(p.idle, w)
	w.expiry = time.AfterFunc(maxWriteIdle, func() {
		p.mu.Lock()
		p.idle = slices.DeleteFunc(p.idle, func(o *writeConn) bool { return o == w })
		p.mu.Unlock()
		w.close()
	})
}

func (p *writePool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for w := p.take(); w != nil; w = p.take() {
		w.close()
	}
}
