package wire

import (
	"context"
	"maps"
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

	mu sync.Mutex
	// owed holds, by first id, the calls that have had no reply, whether or not anyone still waits.
	owed map[uint64]*call
	// murky is set once owed has had to forget some.
	murky bool
	pong  chan struct{} // closed, and replaced, by the next pong
}

type call struct {
	Request
	body  sealable
	reply chan Response
	left  bool // its caller has; guarded by link.mu
}

// maxOwed bounds what is kept of calls that an endpoint never answers.
const maxOwed = 4096

func newLink() *link {
	return &link{open: make(chan struct{}), broken: make(chan struct{}), out: make(chan *call), owed: map[uint64]*call{}, pong: make(chan struct{})}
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
		switch id, _ := jsonrpc.FirstID(message); {
		case id != 0: // ours start at 1
			l.deliver(id, message)
		case jsonrpc.Field(message, "method") != nil && notify != nil:
			notify(message)
		case jsonrpc.ErrorIn(message) != nil:
			l.broadcast(message)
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
			body := c.Body
			if c.Body = nil; l.conn.WriteMessage(websocket.TextMessage, body) != nil { // a call that is never answered need not keep it
				_ = l.conn.Close()
				return
			}
		case <-l.broken:
			return
		}
	}
}

func (l *link) deliver(id uint64, message []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.owed[id]
	if c == nil { // the replies to a batch come in any order
		for _, other := range l.owed {
			if other.FirstID < id && id < other.EndID {
				c = other
			}
		}
	}
	if c != nil {
		delete(l.owed, c.FirstID)
		c.answer(Response{Body: message})
	}
}

// broadcast gives an error with no id to every call that it can be for. If there are several, each still owes its reply.
func (l *link) broadcast(message []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ambiguous := !l.alone()
	for id, c := range l.owed {
		if c.body.state.Load() != opened {
			continue
		}
		if c.answer(Response{Body: message, Ambiguous: ambiguous}); !ambiguous {
			delete(l.owed, id)
		}
	}
}

// alone reports that only one call can be the cause of what comes. The caller holds mu.
func (l *link) alone() bool { return len(l.owed) == 1 && !l.murky }

func (c *call) answer(r Response) {
	select {
	case c.reply <- r:
	default:
	}
}

func (l *link) begin(r Request) *call {
	c := &call{Request: r, reply: make(chan Response, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.owed) >= maxOwed && len(l.owed)%maxOwed == 0 {
		maps.DeleteFunc(l.owed, func(_ uint64, c *call) bool { return c.left })
		l.murky = true
	}
	l.owed[r.FirstID] = c
	return c
}

// leave reports whether the call never left, and whether it was the only one.
func (l *link) leave(c *call) (unsent, alone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if unsent, alone = c.body.seal(), l.alone(); unsent {
		delete(l.owed, c.FirstID)
	}
	c.left = true
	return unsent, alone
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
