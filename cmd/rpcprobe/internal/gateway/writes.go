package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// window outlasts web3.py's five tries of 30 s.
	window = 5 * time.Minute
	// maxRemembered bounds the writes in the window. Past it, a new one is refused: forgetting an old one could repeat it.
	maxRemembered = 250_000
)

var errRemembering = errors.New("the gateway remembers too many recent writes to take another")

// writes lets a repeat of a signed transaction join or replay the first, as clients resend by themselves.
type writes struct {
	mu     sync.Mutex
	recent map[[2]string]*write // by chain and id
	order  []*write             // those that have ended and may have arrived, oldest first
}

type write struct {
	key     [2]string
	method  string
	done    chan struct{}
	endedAt time.Time
	result  json.RawMessage
	err     error
}

func newWrites() *writes { return &writes{recent: map[[2]string]*write{}} }

func (s *writes) send(ctx context.Context, on *chain, method string, params []byte) (json.RawMessage, error) {
	m, _ := on.dialect.Method(method)
	signed := m.SignedIn(params)
	w, first := &write{method: method, done: make(chan struct{})}, true
	if signed != nil {
		w.key = [2]string{on.Name, signed.ID}
		w, first = s.claim(w)
		if w == nil {
			return nil, &provider.WriteError{Outcome: provider.NotSent, Class: rotation.Resources, ID: signed.ID, Err: errRemembering}
		}
	}
	if first {
		// A caller that hangs up must not cut the send short, and leave its own repeat in doubt.
		deadline, _ := ctx.Deadline()
		if time.Until(deadline) < time.Second { // late in a batch: better not sent than left in doubt
			deadline = time.Now()
		}
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
		defer cancel()
		w.err = on.CallContext(ctx, &w.result, method, provider.Params(params))
		if signed != nil {
			s.end(w)
		}
		return w.result, w.err
	}

	select {
	case <-w.done:
	case <-ctx.Done():
		return nil, &provider.WriteError{Outcome: provider.Unknown, Class: rotation.Timeout, ID: signed.ID, Err: errors.New("its first send is still under way")}
	}
	outcome := provider.OutcomeOf(w.err)
	if outcome == provider.Unknown {
		outcome, _ = on.LookupID(ctx, signed.ID)
		if outcome == provider.Unknown {
			return nil, w.err
		}
	}
	switch {
	case outcome != provider.Accepted || w.err == nil && w.method == method:
		return w.result, w.err
	case m.Write.Result != nil:
		return m.Write.Result(signed.ID), nil
	}
	return nil, &provider.WriteError{Outcome: provider.Accepted, Class: rotation.AlreadyKnown, ID: signed.ID, Endpoint: "an earlier send", Err: errors.New("ask for its receipt")}
}

// claim returns the write that has the key, which is w itself if that is the first; nil if there is no room.
func (s *writes) claim(w *write) (_ *write, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.order) > 0 && time.Since(s.order[0].endedAt) > window {
		delete(s.recent, s.order[0].key)
		s.order[0], s.order = nil, s.order[1:]
	}
	if earlier := s.recent[w.key]; earlier != nil || len(s.recent) >= maxRemembered {
		return earlier, false
	}
	s.recent[w.key] = w
	return w, true
}

func (s *writes) end(w *write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if failure, ok := errors.AsType[*provider.WriteError](w.err); ok {
		failure.Tx = nil // which can be large
	}
	if outcome := provider.OutcomeOf(w.err); outcome == provider.NotSent || outcome == provider.Rejected {
		delete(s.recent, w.key)
	} else {
		w.endedAt, s.order = time.Now(), append(s.order, w)
	}
	close(w.done)
}
