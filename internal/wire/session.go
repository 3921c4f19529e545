package wire

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// session is one WebSocket connection, from its dial to its end.
type session struct {
	open   chan struct{} // closed once conn is set
	broken chan struct{} // closed once err is set
	out    chan *call
	conn   *websocket.Conn
	err    error
	// refusal is the reply to a handshake that failed.
	refusal *Response

	// asked has the time of a call for the watchdog, unless that has yet to take an earlier one.
	asked chan time.Time

	mu sync.Mutex
	// pending holds, by first id, the calls that have had no reply, whether or not anyone still waits.
	pending map[uint64]*call
	// forgotSome is set once calls have been dropped from pending to bound it. An error with no id may then be theirs.
	forgotSome bool
	pong       chan struct{} // closed, and replaced, by the next pong
}

// call is one exchange on a session.
type call struct {
	Request
	body      sealableBody
	reply     chan Response
	abandoned bool // its caller no longer waits; guarded by session.mu
}

// maxPending bounds what is kept of calls that an endpoint never answers.
const maxPending = 4096

func newSession() *session {
	return &session{
		open: make(chan struct{}), broken: make(chan struct{}), out: make(chan *call), asked: make(chan time.Time, 1),
		pending: map[uint64]*call{}, pong: make(chan struct{}),
	}
}

func (s *session) end(err error) {
	s.err = err
	close(s.broken)
}

func (s *session) ended() bool {
	select {
	case <-s.broken:
		return true
	default:
		return false
	}
}

func (s *session) silence() time.Duration {
	return time.Since(underlying(s.conn.NetConn()).lastHeard())
}

// serve delivers the messages of the connection until it fails.
func (s *session) serve(conn *websocket.Conn, notify func([]byte), pingLimit time.Duration) error {
	defer conn.NetConn().Close()
	conn.SetPongHandler(func(string) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.pong)
		s.pong = make(chan struct{})
		return nil
	})
	s.conn = conn
	close(s.open)
	go s.write()
	go s.watch(pingLimit)
	for {
		_, message, err := conn.ReadMessage()
		if err != nil {
			return err
		}
		switch id, _ := jsonrpc.FirstID(message); {
		case id != 0: // ours start at 1
			s.deliver(id, message)
		case jsonrpc.Field(message, "method") != nil && notify != nil:
			notify(message)
		case jsonrpc.ErrorIn(message) != nil:
			s.broadcast(message)
		}
	}
}

// write has a goroutine of its own, so that no caller's context can cut a frame short.
func (s *session) write() {
	for {
		select {
		case c := <-s.out:
			if !c.body.open() {
				continue
			}
			err := s.conn.WriteMessage(websocket.TextMessage, c.Body)
			c.Body = nil // a call that is never answered need not keep it
			if err != nil {
				_ = s.conn.Close()
				return
			}
		case <-s.broken:
			return
		}
	}
}

func (s *session) deliver(id uint64, message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.pending[id]
	if c == nil { // the replies to a batch come in any order
		for _, other := range s.pending {
			if other.FirstID < id && id < other.EndID {
				c = other
			}
		}
	}
	if c != nil {
		delete(s.pending, c.FirstID)
		c.answer(Response{Body: message})
	}
}

// broadcast gives an error with no id to every call that it can be for. If there are several, each stays pending.
func (s *session) broadcast(message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ambiguous := !s.alone()
	for id, c := range s.pending {
		if c.body.state.Load() != opened {
			continue
		}
		c.answer(Response{Body: message, Ambiguous: ambiguous})
		if !ambiguous {
			delete(s.pending, id)
		}
	}
}

// alone reports that only one call can be the cause of what comes. The caller holds mu.
func (s *session) alone() bool { return len(s.pending) == 1 && !s.forgotSome }

func (c *call) answer(r Response) {
	select {
	case c.reply <- r:
	default:
	}
}

// begin registers a call before it is sent.
func (s *session) begin(r Request) *call {
	c := &call{Request: r, reply: make(chan Response, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) >= maxPending && len(s.pending)%maxPending == 0 {
		maps.DeleteFunc(s.pending, func(_ uint64, c *call) bool { return c.abandoned })
		s.forgotSome = true
	}
	s.pending[r.FirstID] = c
	select {
	case s.asked <- time.Now():
	default:
	}
	return c
}

// finish ends the wait for a call. It reports whether the call was never sent, and whether it was the only one pending.
func (s *session) finish(c *call) (unsent, alone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unsent = c.body.seal()
	alone = s.alone()
	if unsent {
		delete(s.pending, c.FirstID)
	}
	c.abandoned = true
	return unsent, alone
}

// await sends the call, and returns false if ctx or the connection ends before its reply.
func (s *session) await(ctx context.Context, c *call) (Response, bool) {
	for out := s.out; ; out = nil {
		select {
		case out <- c:
			continue
		case reply := <-c.reply:
			return reply, true
		case <-ctx.Done():
		case <-s.broken:
		}
		if len(c.reply) > 0 {
			return <-c.reply, true
		}
		return Response{}, false
	}
}

// watch pings a connection that is idle, and sooner one from which nothing has come since a call.
// The endpoint may only be slow, which the ping tells.
func (s *session) watch(limit time.Duration) {
	timer := time.NewTimer(pingAfter)
	defer timer.Stop()
	for asked, allowed := s.asked, pingAfter; ; {
		select {
		case <-s.broken:
			return
		case at := <-asked:
			asked, allowed = nil, deadAfter
			timer.Reset(max(deadAfter-time.Since(at), time.Millisecond))
			continue
		case <-timer.C:
		}
		if s.silence() >= allowed {
			s.ping(context.Background(), limit)
		}
		asked, allowed = s.asked, pingAfter
		timer.Reset(max(pingAfter-s.silence(), deadAfter))
	}
}

// ping sends a ping, and closes a connection from which nothing comes in time.
func (s *session) ping(ctx context.Context, limit time.Duration) bool {
	s.mu.Lock()
	pong := s.pong
	s.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	go func() { _ = s.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(limit)) }()
	select {
	case <-pong:
		return true
	case <-timer.C:
		if s.silence() < limit {
			return true
		}
		_ = s.conn.Close()
	case <-s.broken:
	case <-ctx.Done():
	}
	return false
}
