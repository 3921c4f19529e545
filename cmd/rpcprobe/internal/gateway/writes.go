package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxRemembered bounds the transactions that are known to have been sent. A repeat of an older one is sent without a lookup.
	maxRemembered = 100_000
	// repeatLookup is how long a repeat looks for its transaction before it is sent.
	repeatLookup = time.Second
)

// writes keeps the repeats of a signed transaction from being sent needlessly, as clients resend by themselves.
type writes struct {
	mu      sync.Mutex
	running map[writeKey]*runningWrite
	sent    lru.BasicLRU[writeKey, struct{}] // those that may have arrived
}

type writeKey struct{ chain, id string }

type runningWrite struct {
	method string
	done   chan struct{} // closed once result and err are set
	result json.RawMessage
	err    error
}

func newWrites() *writes {
	return &writes{running: map[writeKey]*runningWrite{}, sent: lru.NewBasicLRU[writeKey, struct{}](maxRemembered)}
}

// claim returns the write that is running under the key. If that is new, the caller must make it, and call end.
func (s *writes) claim(key writeKey, method string) (w *runningWrite, isNew, repeat bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.running[key]; w != nil {
		return w, false, true
	}
	w = &runningWrite{method: method, done: make(chan struct{})}
	s.running[key] = w
	return w, true, s.sent.Contains(key)
}

func (s *writes) end(key writeKey, w *runningWrite) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, key)
	if outcome := provider.OutcomeOf(w.err); outcome == provider.Accepted || outcome == provider.Unknown {
		s.sent.Add(key, struct{}{})
	}
	close(w.done)
}

// write makes a call that is not a read. A repeat of a signed transaction
// joins a send that is running, or succeeds if a node holds it, and is otherwise sent.
func (g *Gateway) write(ctx context.Context, on *chain, method string, params []byte) (json.RawMessage, error) {
	m, _ := on.dialect.Method(method)
	signed := m.SignedIn(params)
	if signed == nil {
		return g.send(ctx, on, method, params, "")
	}
	key := writeKey{on.Name, signed.ID}
	w, isNew, repeat := g.writes.claim(key, method)
	if !isNew {
		return on.join(ctx, w, method, m, signed.ID)
	}
	defer g.writes.end(key, w)
	if repeat && on.holds(ctx, signed.ID) {
		on.log.Info().Str("method", method).Str("hash", signed.ID).Msg("a repeated write was not sent, as a node holds it")
		w.result, w.err = on.resultOfHeld(ctx, method, m, signed.ID)
	} else {
		w.result, w.err = g.send(ctx, on, method, params, signed.ID)
	}
	return w.result, w.err
}

// send makes a write once, and logs its outcome.
func (g *Gateway) send(ctx context.Context, c *chain, method string, params []byte, id string) (json.RawMessage, error) {
	// A caller that hangs up must not cut the send short, and leave its own repeat in doubt.
	deadline, _ := ctx.Deadline()
	if time.Until(deadline) < time.Second { // late in a batch: better not sent than left in doubt
		deadline = time.Now()
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	defer context.AfterFunc(g.aborted, cancel)()
	result, err := c.forward(ctx, method, params)

	outcome, level := provider.OutcomeOf(err), zerolog.InfoLevel
	if outcome == provider.Unknown || outcome == provider.NotSent {
		level = zerolog.WarnLevel
	}
	entry := c.log.WithLevel(level).Str("method", text.Clean(method, 64)).Stringer("outcome", outcome)
	if id != "" {
		entry = entry.Str("hash", id)
	}
	entry.Err(err).Msg("write")
	return result, err
}

func (c *chain) holds(ctx context.Context, id string) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), repeatLookup)
	defer cancel()
	outcome, _ := c.LookupID(ctx, id)
	return outcome == provider.Accepted
}

func (c *chain) join(ctx context.Context, w *runningWrite, method string, m *dialect.Method, id string) (json.RawMessage, error) {
	select {
	case <-w.done:
	case <-ctx.Done():
		return nil, &provider.WriteError{Outcome: provider.Unknown, Class: rotation.Timeout, ID: id, Err: errors.New("its first send is still under way")}
	}
	if w.method == method || provider.OutcomeOf(w.err) != provider.Accepted {
		return w.result, w.err
	}
	return c.resultOfHeld(ctx, method, m, id)
}

// resultOfHeld is the answer to a send of a transaction that a node already holds.
func (c *chain) resultOfHeld(ctx context.Context, method string, m *dialect.Method, id string) (json.RawMessage, error) {
	const pollEvery = 500 * time.Millisecond
	if m.Write.Result != nil {
		return m.Write.Result(id), nil
	}
	for waits := method == "eth_sendRawTransactionSync"; waits; waits = background.Sleep(ctx, pollEvery) {
		var receipt json.RawMessage
		if c.CallContext(ctx, &receipt, "eth_getTransactionReceipt", id) == nil && !jsonrpc.IsNull(receipt) {
			return receipt, nil
		}
	}
	return nil, &provider.WriteError{Outcome: provider.Accepted, Class: rotation.AlreadyKnown, ID: id, Endpoint: "an earlier send", Err: errors.New("ask for its receipt")}
}
