package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/text"
)

const (
	maxSockets = 4096
	// maxSocketRequests bounds the messages of one socket that are being answered. Later ones wait to be read.
	maxSocketRequests = 256
	// A socket is pinged so often, and closed if nothing comes from it for two such times and its writeTime.
	pingEvery = 30 * time.Second
	// freeMessage is the size up to which a message is read without reserving memory for it.
	freeMessage = 16 << 10
	// maxBuffered is how much of a reply is gathered before it has the socket to itself.
	maxBuffered = 256 << 10
)

// upgrader takes any Origin, as ServeHTTP has refused all.
var upgrader = websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }, WriteBufferPool: new(sync.Pool)}

// socket is one caller's WebSocket, to the chain at one path.
type socket struct {
	gateway *Gateway
	conn    *websocket.Conn
	path    string
	log     zerolog.Logger
	// ctx ends with the socket.
	ctx context.Context
	end context.CancelFunc
	// writing is held for each message, as the connection takes one at a time.
	writing *semaphore.Weighted
	working sync.WaitGroup

	mu            sync.Mutex
	subscriptions map[string]*subscription
}

func (g *Gateway) serveSocket(w http.ResponseWriter, r *http.Request) {
	c := g.use(r.URL.Path)
	if c == nil {
		g.refuseChain(w)
		return
	}
	c.users.Done()
	if !g.sockets.TryAcquire(1) {
		refuse(w, http.StatusTooManyRequests, "the gateway has its limit of %d WebSockets", maxSockets)
		return
	}
	defer g.sockets.Release(1)
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil { // which it has answered
		return
	}
	s := &socket{gateway: g, conn: conn, path: c.Name, log: c.log, writing: semaphore.NewWeighted(1), subscriptions: map[string]*subscription{}}
	s.ctx, s.end = context.WithCancel(context.Background())
	s.serve()
}

// serve returns once the socket is closed, and all of its work has ended.
func (s *socket) serve() {
	s.conn.SetReadLimit(maxBody)
	s.conn.SetPongHandler(func(string) error { return s.allowSilence() })
	slots := semaphore.NewWeighted(maxSocketRequests)
	s.working.Go(func() { s.keepAlive(slots) })
	for slots.Acquire(s.ctx, 1) == nil {
		message, release, err := s.read()
		if err != nil {
			break
		}
		s.working.Go(func() {
			defer slots.Release(1)
			defer release()
			s.answer(message)
		})
	}
	s.end()
	_ = s.conn.Close()
	s.working.Wait()
}

func (s *socket) allowSilence() error {
	return s.conn.SetReadDeadline(time.Now().Add(2*pingEvery + writeTime))
}

// keepAlive pings the caller. When the gateway closes, it lets the calls under way finish, and closes the socket.
func (s *socket) keepAlive(slots *semaphore.Weighted) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = s.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(writeTime)) // if it fails, no pong comes
		case <-s.gateway.closing.Done():
			waiting, cancel := context.WithTimeout(s.ctx, writeLimit)
			_ = slots.Acquire(waiting, maxSocketRequests-1) // the reader holds one
			cancel()
			s.close(websocket.CloseGoingAway, "the gateway is stopping")
			return
		case <-s.ctx.Done():
			return
		}
	}
}

// close tells the caller why, if it is still listening.
func (s *socket) close(code int, reason string) {
	const maxReason = 100 // a frame has room for 123 bytes
	_ = s.conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, text.Clean(reason, maxReason)), time.Now().Add(time.Second))
	s.end()
	_ = s.conn.Close()
}

// read returns the next message. The caller must call release when it is done with it.
func (s *socket) read() (message []byte, release func(), err error) {
	_ = s.allowSilence()
	_, from, err := s.conn.NextReader()
	if err != nil {
		return nil, nil, err
	}
	message, err = io.ReadAll(io.LimitReader(from, freeMessage))
	if err != nil || len(message) < freeMessage {
		return message, func() {}, err
	}
	budget := s.gateway.bytes
	if err := budget.Acquire(s.ctx, maxBody); err != nil {
		return nil, nil, err
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(readTime))
	message, err = io.ReadAll(io.MultiReader(bytes.NewReader(message), from))
	held := min(int64(len(message)), maxBody)
	if err != nil {
		held = 0
	}
	budget.Release(maxBody - held)
	return message, func() { budget.Release(held) }, err
}

func (s *socket) answer(message []byte) {
	g := s.gateway
	// A refusal would need the ids of the calls, and a socket can simply wait.
	if g.requests.Acquire(s.ctx, 1) != nil {
		return
	}
	defer g.requests.Release(1)
	c := g.use(s.path)
	if c == nil {
		s.close(websocket.CloseGoingAway, "the chain is no longer served")
		return
	}
	defer c.users.Done()
	r, reply := &request{gateway: g, chain: c, socket: s}, &socketReply{socket: s}
	r.answer(s.ctx, message, reply)
	reply.finish()
	for _, sub := range r.subscriptions {
		s.working.Go(func() { s.notify(sub) })
	}
}

// send writes one whole message.
func (s *socket) send(message []byte) error {
	reply := socketReply{socket: s, buffer: message}
	reply.finish()
	return reply.err
}

// socketReply is one message. A small one is gathered first, so that a slow call holds up no other.
type socketReply struct {
	socket *socket
	buffer []byte
	stream io.WriteCloser // set once it has the socket
	err    error
}

func (r *socketReply) write(part []byte, _ bool) error {
	if len(r.buffer)+len(part) <= maxBuffered && r.stream == nil {
		r.buffer = append(r.buffer, part...)
		return r.err
	}
	r.flush(r.buffer)
	r.flush(part)
	r.buffer = nil
	return r.err
}

func (r *socketReply) blocksOthers() bool { return r.stream != nil }

func (r *socketReply) flush(part []byte) {
	s := r.socket
	if r.err != nil || len(part) == 0 {
		return
	}
	if r.stream == nil {
		r.err = s.writing.Acquire(s.ctx, 1)
		if r.err != nil {
			return
		}
		r.stream, r.err = s.conn.NextWriter(websocket.TextMessage)
		if r.err != nil {
			s.writing.Release(1)
			return
		}
	}
	_ = s.conn.SetWriteDeadline(time.Now().Add(writeTime))
	_, r.err = r.stream.Write(part)
}

// finish ends the message, and the socket if that could not be sent.
func (r *socketReply) finish() {
	s := r.socket
	r.flush(r.buffer)
	if r.stream != nil {
		r.err = cmp.Or(r.err, r.stream.Close())
		s.writing.Release(1)
	}
	if r.err == nil || s.ctx.Err() != nil {
		return
	}
	if timeout, ok := errors.AsType[net.Error](r.err); ok && timeout.Timeout() {
		s.log.Warn().Stringer("caller", s.conn.RemoteAddr()).Msg("a WebSocket was closed, as its caller has stopped reading")
	}
	s.close(websocket.ClosePolicyViolation, "a message could not be sent")
}
