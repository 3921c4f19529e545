package wire

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// link is one WebSocket connection, from its dial to its end.
type link struct {
	open   chan struct{} // closed once conn is set
	broken chan struct{} // closed once err is set
	out    chan *call
	conn   *websocket.Conn
	err    error
	// refusal is the reply to a handshake that failed.
	refusal *Response

	heardAt atomic.Int64 // in Unix nanoseconds
	owed    atomic.Int64 // requests that left and have had no reply, given up on or not

	mu      sync.Mutex
	waiting map[uint64]*call // by first id
	pong    chan struct{}    // closed, and replaced, by the next pong
}

type call struct {
	Request
	body  sealable
	reply chan Response
}

func newLink() *link {
	return &link{open: make(chan struct{}), broken: make(chan struct{}), out: make(chan *call), waiting: map[uint64]*call{}, pong: make(chan struct{})}
}

func (l *link) end(err error) {
	l.err = err
	close(l.broken)
}

func (l *link) ended() bool {
	select {
	case <-l.broken:
		return true
	default:
		return false
	}
}

func (l *link) heard()                 { l.heardAt.Store(time.Now().UnixNano()) }
func (l *link) silence() time.Duration { return time.Since(time.Unix(0, l.heardAt.Load())) }

// serve reads until the connection fails.
func (l *link) serve(conn *websocket.Conn, notify func([]byte)) error {
	defer conn.NetConn().Close()
	conn.SetPongHandler(func(string) error {
		l.heard()
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.pong)
		l.pong = make(chan struct{})
		return nil
	})
	l.conn = conn
	l.heard()
	close(l.open)
	go l.write()
	for {
		_, message, err := conn.ReadMessage()
		if err != nil {
			return err
		}
		l.heard()
		if id, ok := jsonrpc.FirstID(message); ok || jsonrpc.Field(message, "method") == nil {
			l.deliver(id, message)
		} else if notify != nil {
			notify(message)
		}
	}
}

// write has a goroutine of its own, so that no caller's context can cut a frame short.
func (l *link) write() {
	for {
		select {
		case c := <-l.out:
			if !c.body.open() {
				continue
			}
			l.owed.Add(1)
			if l.conn.WriteMessage(websocket.TextMessage, c.Body) != nil {
				_ = l.conn.Close()
				return
			}
		case <-l.broken:
			return
		}
	}
}

// deliver gives a reply to its call. One with id 0, which is none of ours, goes to every call that has left.
func (l *link) deliver(id uint64, message []byte) {
	unclaimed := l.owed.Add(-1) != 0 && id == 0
	l.mu.Lock()
	defer l.mu.Unlock()
	hand := func(c *call) {
		delete(l.waiting, c.FirstID)
		c.reply <- Response{Body: message, Unclaimed: unclaimed}
	}
	if c := l.waiting[id]; c != nil {
		hand(c)
		return
	}
	for _, c := range l.waiting {
		if c.FirstID < id && id < c.EndID || id == 0 && c.body.state.Load() == opened {
			hand(c)
		}
	}
}

func (l *link) begin(r Request) *call {
	c := &call{Request: r, reply: make(chan Response, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[r.FirstID] = c
	return c
}

// await sends the call, and returns false if ctx or the connection ends before its reply.
func (l *link) await(ctx context.Context, c *call) (Response, bool) {
	for out := l.out; ; out = nil {
		select {
		case out <- c:
			continue
		case reply := <-c.reply:
			return reply, true
		case <-ctx.Done():
		case <-l.broken:
		}
		l.mu.Lock()
		delete(l.waiting, c.FirstID)
		l.mu.Unlock()
		if len(c.reply) > 0 {
			return <-c.reply, true
		}
		return Response{}, false
	}
}

// alive pings, and closes a connection from which nothing comes in time.
func (l *link) alive(ctx context.Context, limit time.Duration) bool {
	l.mu.Lock()
	pong := l.pong
	l.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	go func() { _ = l.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(limit)) }()
	select {
	case <-pong:
		return true
	case <-timer.C:
		if l.silence() < limit {
			return true
		}
		_ = l.conn.Close()
	case <-l.broken:
	case <-ctx.Done():
	}
	return false
}
