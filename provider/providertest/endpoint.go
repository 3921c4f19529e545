package providertest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wsbridge"
)

// Endpoint is a loopback URL that counts what it receives, and fails on demand.
type Endpoint struct {
	URL string
	// WS is the same endpoint over WebSocket, with the same counts and faults.
	WS string

	backend http.Handler
	port    freeport.Port // it stays reserved while the endpoint is down
	catchUp func()
	node    *rpc.Server // nil unless the backend is a real one
	state   atomic.Pointer[state]

	switching sync.Mutex
	server    *http.Server // nil while down
	listener  net.Listener
	end       context.CancelFunc
	closed    bool

	mu     sync.Mutex
	calls  map[string]int
	total  int
	writes []common.Hash
}

// state is the sum of the faults that are set.
type state struct {
	handler                    http.Handler
	lagging, isolated, stalled bool
}

// Serve puts any JSON-RPC handler behind an Endpoint. [Start] does so for its nodes.
func Serve(backend http.Handler) (*Endpoint, error) {
	node, _ := backend.(*rpc.Server)
	return serve(backend, node)
}

func serve(backend http.Handler, node *rpc.Server) (*Endpoint, error) {
	port, err := freeport.Reserve()
	if err != nil {
		return nil, err
	}
	e := &Endpoint{backend: backend, node: node, port: port, catchUp: func() {}, calls: map[string]int{}}
	e.state.Store(&state{handler: backend})
	if err := e.listen(); err != nil {
		port.Release()
		return nil, err
	}
	e.URL, e.WS = "http://"+port.Address(), "ws://"+port.Address()
	return e, nil
}

func (e *Endpoint) listen() (err error) {
	if e.listener, err = net.Listen("tcp", e.port.Address()); err != nil {
		return err
	}
	life, end := context.WithCancel(context.Background()) // Close does not reach WebSockets
	server := &http.Server{
		Handler:           wsbridge.Bridge{Calls: http.HandlerFunc(e.serve), Subscribe: e.subscribe},
		ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0), BaseContext: func(net.Listener) context.Context { return life },
	}
	e.end = end
	go func(l net.Listener) { _ = server.Serve(l) }(e.listener)
	e.server = server
	return nil
}

func (e *Endpoint) stop() {
	if e.server != nil {
		_ = e.listener.Close() // Serve may not have taken it over yet
		_ = e.server.Close()
		e.end()
		e.server = nil
	}
}

// Set replaces the endpoint's faults. A request meets them in the order given.
func (e *Endpoint) Set(faults ...Fault) {
	e.switching.Lock()
	defer e.switching.Unlock()
	next, down := &state{handler: e.backend}, e.closed
	for _, f := range slices.Backward(faults) {
		if f.wrap != nil {
			next.handler = f.wrap(next.handler)
		}
		next.lagging, next.isolated, down = next.lagging || f.lagging, next.isolated || f.isolated, down || f.down
		next.stalled = next.stalled || f.stalled
	}
	if was := e.state.Swap(next); was.lagging && !next.lagging {
		e.catchUp()
	}
	if down {
		e.stop()
		return
	}
	// Where a port cannot be reserved, it may have been lent to a passing connection.
	for tries := 0; e.server == nil; tries++ {
		if err := e.listen(); err != nil && tries == 500 {
			panic(fmt.Errorf("providertest: the endpoint's port was taken while it was down: %w", err))
		} else if err != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// Heal removes every fault. A node that lagged catches up.
func (e *Endpoint) Heal() { e.Set() }

// Close stops the endpoint for good.
func (e *Endpoint) Close() {
	e.switching.Lock()
	defer e.switching.Unlock()
	e.closed = true
	e.stop()
	e.port.Release()
}

func (e *Endpoint) faults() *state { return e.state.Load() }

func (e *Endpoint) serve(w http.ResponseWriter, r *http.Request) {
	e.count(rewind(r))
	e.faults().handler.ServeHTTP(w, r)
}

// subscribe passes a subscription to the node, and what comes of it back, until ctx ends.
func (e *Endpoint) subscribe(ctx context.Context, call []byte, send func([]byte)) {
	e.count(call)
	if e.node == nil {
		return
	}
	near, far := net.Pipe()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	go e.node.ServeCodec(rpc.NewCodec(far), 0)
	_, _ = near.Write(call)
	for messages, first := json.NewDecoder(near), true; ; first = false {
		var message json.RawMessage
		if messages.Decode(&message) != nil {
			return
		}
		if first || !e.faults().stalled {
			send(message)
		}
	}
}

func (e *Endpoint) count(body []byte) {
	calls, _, err := jsonrpc.ParseCalls(body)
	if err != nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, call := range calls {
		e.total++
		e.calls[call.Method]++
		m, _ := dialect.Ethereum.Method(call.Method)
		if signed := m.SignedIn(call.Params); signed != nil {
			e.writes = append(e.writes, signed.Hash)
		}
	}
}

// Calls counts the calls of the methods that have arrived, answered or not.
// With no method it counts all. Each call of a batch counts.
func (e *Endpoint) Calls(methods ...string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(methods) == 0 {
		return e.total
	}
	n := 0
	for _, method := range methods {
		n += e.calls[method]
	}
	return n
}

// Writes lists the hash of each signed transaction that has arrived, in order, with any repeats.
func (e *Endpoint) Writes() []common.Hash {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.writes)
}
