package wire

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// conns dials an endpoint's connections and keeps track of them, so that all can be closed.
type conns struct {
	cfg         Config
	ctx         context.Context // ends at close
	cancel      context.CancelFunc
	disconnects atomic.Uint64

	mu   sync.Mutex
	open map[*conn]struct{}
}

type conn struct {
	net.Conn
	owner   *conns
	heardAt atomic.Int64 // when bytes last came, in Unix nanoseconds
	// idle is set between exchanges. We have no reason to close a connection
	// then, so a close means that the other side ended it.
	idle atomic.Bool
}

// dialedKey carries a **conn, in which dial leaves the connection that it made.
type dialedKey struct{}

func newConns(cfg Config) *conns {
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &conns{cfg: cfg, ctx: ctx, cancel: cancel, open: map[*conn]struct{}{}}
}

func (s *conns) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.ConnectTimeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if s.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	raw, err := s.cfg.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, owner: s}
	c.heardAt.Store(time.Now().UnixNano())
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	s.open[c] = struct{}{}
	if dialed, ok := ctx.Value(dialedKey{}).(**conn); ok {
		*dialed = c
	}
	return c, nil
}

func (s *conns) close() {
	s.mu.Lock()
	s.cancel()
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, c := range open {
		_ = c.Close()
	}
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heardAt.Store(time.Now().UnixNano())
	}
	return n, err
}

func (c *conn) lastHeard() time.Time { return time.Unix(0, c.heardAt.Load()) }

func (c *conn) heardSince(t time.Time) bool { return c.lastHeard().After(t) }

func (c *conn) Close() error {
	if c.idle.Swap(false) {
		c.owner.disconnects.Add(1)
	}
	c.owner.mu.Lock()
	delete(c.owner.open, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}

// underlying finds our connection below any TLS, of which a proxy can add a second layer.
func underlying(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		return underlying(secure.NetConn())
	}
	return c.(*conn)
}
