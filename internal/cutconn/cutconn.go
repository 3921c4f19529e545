// Package cutconn breaks connections at a chosen byte, for the send-once tests.
package cutconn

import (
	"context"
	"io"
	"net"
	"sync/atomic"
)

// Plenty is an allowance that never runs out.
const Plenty = 1 << 40

// Dialer makes real connections. The one that writes past the shared allowance breaks, and sets that to Plenty.
func Dialer(allowance *atomic.Int64) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return conn{c.(*net.TCPConn), allowance}, nil
	}
}

type conn struct {
	*net.TCPConn
	allowance *atomic.Int64
}

func (c conn) Write(p []byte) (int, error) {
	left := c.allowance.Add(-int64(len(p)))
	if left >= 0 {
		return c.TCPConn.Write(p)
	}
	n, _ := c.TCPConn.Write(p[:max(int64(len(p))+left, 0)])
	c.allowance.Store(Plenty)
	_ = c.Close()
	return n, io.ErrClosedPipe
}

// ReadFrom hides the socket's own, which would get around Write.
func (c conn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{c}, r) }
