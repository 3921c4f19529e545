package read

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// joinWindow is how long after it began a read may be joined, unless it names its block by hash.
// It bounds how much older than its own read a caller's answer can be.
const joinWindow = 50 * time.Millisecond

// Flights is the reads of a client that are under way. It is safe for concurrent use.
type Flights struct {
	// changes counts the things after which a caller may know more than an earlier read would show: answers and writes.
	changes atomic.Uint64

	mu      sync.Mutex
	running map[readKey]*flight
}

// flight is one read, for any number of callers.
type flight struct {
	began    time.Time
	deadline time.Time // of its first caller; zero for none
	changes  uint64
	floor    uint64
	done     chan struct{} // made by the first to join, and closed once reply is set
	reply    *call.Reply   // nil if the first caller left before there was an answer
}

// lastsFor reports that a caller with the given deadline, which may be zero, is unlikely to be left by the first.
func (f *flight) lastsFor(deadline, now time.Time) bool {
	const ample = 10 * time.Second
	return f.deadline.IsZero() || f.deadline.Sub(now) > ample || !deadline.IsZero() && deadline.Sub(f.deadline) < joinWindow
}

// Changed keeps later reads from joining those that are under way.
func (f *Flights) Changed() { f.changes.Add(1) }

// Coalesce is the stage that gives one reply to identical reads which are under way together.
// The first caller makes the read, and the others wait for it.
type Coalesce struct {
	Next    call.Handler
	Flights *Flights
	Router  Router
	// Timeout bounds a wait whose context has no deadline.
	Timeout rotation.Limits
}

// Handle implements call.Handler.
func (s *Coalesce) Handle(ctx context.Context, b call.Batch) []call.Reply {
	r := b.Requests[0]
	fixed := !b.Array && namesHash(r)
	if !fixed {
		defer s.Flights.Changed()
	}
	if b.Array || b.Endpoint != "" || b.Splittable || r.ReadsPool() {
		return s.Next.Handle(ctx, b)
	}
	key := keyOf(r)
	f, role := s.join(ctx, key, fixed)
	if role != leader {
		if reply, ok := s.wait(ctx, b, f, role); ok {
			return []call.Reply{reply}
		}
		return s.Next.Handle(ctx, b)
	}
	replies := s.Next.Handle(ctx, b)
	if deadline, ok := ctx.Deadline(); replies[0].Err == nil || ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
		f.reply = new(replies[0])
	}
	s.finish(key, f)
	return replies
}

// role is a caller's part in a flight.
type role uint8

const (
	leader role = iota // it makes the read, and must finish the flight
	equal              // its own read would have gone the same way, so it takes any reply
	// A latecomer may know of more than the leader did, or have more time. It takes a result, but not a null or a failure.
	latecomer
)

// join returns a flight that the caller can wait for, or else a new one.
func (s *Coalesce) join(ctx context.Context, key readKey, fixed bool) (*flight, role) {
	now, changes, floor := time.Now(), s.Flights.changes.Load(), s.Router.Heads.Floor()
	deadline, _ := ctx.Deadline()
	s.Flights.mu.Lock()
	defer s.Flights.mu.Unlock()
	f := s.Flights.running[key]
	current := f != nil && f.changes == changes && f.floor == floor && now.Sub(f.began) < joinWindow
	if f != nil && f.lastsFor(deadline, now) && (fixed || current) {
		if f.done == nil {
			f.done = make(chan struct{})
		}
		if current && deadline.Sub(f.deadline).Abs() < joinWindow {
			return f, equal
		}
		return f, latecomer
	}
	if s.Flights.running == nil {
		s.Flights.running = map[readKey]*flight{}
	}
	f = &flight{began: now, deadline: deadline, changes: changes, floor: floor}
	s.Flights.running[key] = f
	return f, leader
}

func (s *Coalesce) finish(key readKey, f *flight) {
	s.Flights.mu.Lock()
	defer s.Flights.mu.Unlock()
	if s.Flights.running[key] == f {
		delete(s.Flights.running, key)
	}
	if f.done != nil {
		close(f.done)
	}
}

// wait returns false if the caller must make the read itself.
func (s *Coalesce) wait(ctx context.Context, b call.Batch, f *flight, as role) (call.Reply, bool) {
	if _, ok := ctx.Deadline(); !ok && b.Requests[0].Method.Shape != dialect.ShapeLogs { // a range that is split has no overall limit
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout.For(b.Heavy()))
		defer cancel()
	}
	select {
	case <-f.done:
		if f.reply == nil || as == latecomer && (f.reply.Class != rotation.OK || jsonrpc.IsNull(f.reply.Result)) {
			return call.Reply{}, false
		}
		return *f.reply, true
	case <-ctx.Done():
	}
	err := fmt.Errorf("%s, which had joined an identical read: %w", b.Method(), ctx.Err())
	if errors.Is(err, context.DeadlineExceeded) && s.Router.Pool.Rotor.Outage() != nil {
		err = fmt.Errorf("%w: %w", rotation.ErrUnavailable, err)
	}
	return call.Failure(err), true
}
