package rotation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"
)

// Config holds what applies to all endpoints of a Rotor.
type Config[E comparable] struct {
	// MaxRetries caps the attempts after the first. A call gets
	// min(MaxRetries, 2 × endpoints) of them, so 0 means one attempt.
	MaxRetries int
	// Timeout bounds a call whose context has no deadline.
	Timeout Limits
	// FailFast makes a call fail, not wait, when no endpoint can take it.
	FailFast bool
	// Slack is how long this process may stall. No reply counts as late within it, so it
	// delays hedges and lengthens the wait for a second opinion. Most leave it 0.
	Slack time.Duration
	// Probe is a cheap read that serves as the trial of an endpoint.
	Probe func(context.Context, E) Verdict
	// NetworkCheck, if set, runs when an outage begins. An error means that
	// the fault is on this side.
	NetworkCheck func(context.Context) error
	// Hook, if set, sees every Event. It must be quick, and safe for concurrent use.
	Hook func(context.Context, Event)
	// OnOutage, if set, is told when an outage begins and when it ends. Unlike Hook, it costs calls nothing.
	OnOutage func(began bool)
	// Logger gets state changes, and failed attempts at debug level.
	Logger zerolog.Logger
}

// Limits is a time limit for ordinary calls and one for heavy calls.
type Limits struct{ Light, Heavy time.Duration }

// For returns the limit of a heavy call, or of an ordinary one.
func (t Limits) For(heavy bool) time.Duration {
	if heavy {
		return t.Heavy
	}
	return t.Light
}

func (t Limits) valid() bool { return t.Light > 0 && t.Heavy > 0 }

// Endpoint describes one place that calls can go.
type Endpoint[E comparable] struct {
	// Target is handed to each attempt, and identifies the endpoint.
	Target E
	// Name appears in errors, events and statuses.
	Name string
	// Timeout bounds one attempt.
	Timeout Limits
	// Domain is shared by endpoints that tend to fail together.
	Domain string
	// Tier keeps an endpoint unused while one of a lower tier can serve.
	Tier int
	// RateLimit is the most attempts a second; 0 means no limit.
	RateLimit float64
	// Archive marks an endpoint that keeps what others drop. A Thorough call asks it whatever its Tier.
	Archive bool
	// Reserved marks an endpoint that serves only special calls, so that its
	// health neither starts nor ends an outage.
	Reserved bool
}

// member is an endpoint of the list, with what is known of it.
type member[E comparable] struct {
	Endpoint[E]
	limiter *rate.Limiter          // nil without a RateLimit
	health  atomic.Pointer[health] // written under Rotor.mu

	capacity capacity

	attempts, failures, limited atomic.Uint64
	// reservedUntil is the time, in Unix nanoseconds, until which its RateLimit gives turns to urgent calls only.
	reservedUntil atomic.Int64
	probedAtCall  atomic.Uint64 // Rotor.calls at its last trial

	// Guarded by Rotor.mu.
	checks   [maxStrikes]time.Duration // the latest round trips of checks, newest first
	probedAt time.Time
}

// Rotor chooses among endpoints of type E and keeps their health.
// It is safe for concurrent use. Calls to a healthy endpoint take no shared lock.
type Rotor[E comparable] struct {
	cfg        Config[E]
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	background sync.WaitGroup

	members atomic.Pointer[[]*member[E]]  // replaced under mu, never changed
	changed atomic.Pointer[chan struct{}] // closed, and replaced, to wake waiting calls
	kinds   sync.Map                      // kind of call -> *latencies
	budget  budget
	events  eventQueue

	calls          atomic.Uint64 // all so far
	spreadUntil    atomic.Int64  // in Unix nanoseconds
	running        atomic.Int64  // calls under way
	waiting        atomic.Int64  // calls that no endpoint can take
	failedInARow   atomic.Int64  // endpoints that calls have put out of service since the last success
	secondOpinions atomic.Uint64 // counts them, to spread them over the list
	roundTrip      atomic.Int64  // of the latest health check

	// mu orders changes of health, and guards the rest. No function of the user's runs while it is held.
	mu        sync.Mutex
	outage    *Outage
	announced *Outage // the last outage whose OutageBegan was queued
	nextProbe time.Time
}

// New returns a Rotor over the endpoints, most preferred first.
func New[E comparable](cfg Config[E], endpoints []Endpoint[E]) (*Rotor[E], error) {
	switch {
	case cfg.MaxRetries < 0:
		return nil, fmt.Errorf("MaxRetries is %d: it must not be negative", cfg.MaxRetries)
	case !cfg.Timeout.valid():
		return nil, errors.New("the call Timeout must be positive")
	case cfg.Probe == nil:
		return nil, errors.New("a Probe is required")
	}
	r := &Rotor[E]{cfg: cfg}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.members.Store(new([]*member[E]))
	r.changed.Store(new(make(chan struct{})))
	if err := r.Replace(endpoints); err != nil {
		r.cancel()
		return nil, err
	}
	return r, nil
}

// Replace swaps the list. An endpoint whose description is unchanged keeps its
// health, and attempts under way finish where they are.
func (r *Rotor[E]) Replace(endpoints []Endpoint[E]) error {
	if len(endpoints) == 0 {
		return errors.New("no endpoints")
	}
	for _, e := range endpoints {
		switch {
		case !e.Timeout.valid():
			return fmt.Errorf("endpoint %s: Timeout must be positive", e.Name)
		case e.Tier < 0:
			return fmt.Errorf("endpoint %s: Tier must not be negative", e.Name)
		case !(e.RateLimit >= 0) || math.IsInf(e.RateLimit, 0):
			return fmt.Errorf("endpoint %s: RateLimit must be a number, and not negative", e.Name)
		}
	}
	r.mu.Lock()
	members := make([]*member[E], len(endpoints))
	for i, e := range endpoints {
		members[i] = r.member(e.Target)
		if members[i] == nil || members[i].Endpoint != e {
			members[i] = newMember(e)
		}
	}
	r.members.Store(&members)
	r.reviewOutage(time.Now())
	r.wake()
	r.mu.Unlock()
	r.deliverEvents()
	return nil
}

func newMember[E comparable](e Endpoint[E]) *member[E] {
	m := &member[E]{Endpoint: e}
	if e.RateLimit > 0 {
		m.limiter = rate.NewLimiter(rate.Limit(e.RateLimit), burstOf(e.RateLimit))
	}
	m.health.Store(&health{state: Healthy, since: time.Now()})
	return m
}

// Spare is what is left of the budget that all calls share for retries and hedges.
func (r *Rotor[E]) Spare() float64 { return r.budget.left(time.Now()) }

// Close fails waiting and later calls with ErrClosed, and ends the probes.
func (r *Rotor[E]) Close() {
	r.mu.Lock()
	r.cancel()
	r.wake()
	r.mu.Unlock()
	r.background.Wait()
}

// Attempts is the most attempts that one call may make.
func (r *Rotor[E]) Attempts() int { return 1 + min(r.cfg.MaxRetries, 2*len(r.list())) }

func (r *Rotor[E]) list() []*member[E] { return *r.members.Load() }

func (r *Rotor[E]) member(target E) *member[E] {
	for _, m := range r.list() {
		if m.Target == target {
			return m
		}
	}
	return nil
}

// spawn runs f in the background, unless the Rotor is closed. The caller holds mu.
func (r *Rotor[E]) spawn(f func()) {
	if r.ctx.Err() == nil {
		r.background.Go(f)
	}
}

func (r *Rotor[E]) wake() {
	close(*r.changed.Swap(new(make(chan struct{}))))
}

// sleep returns when until comes, a channel is closed or ctx ends.
func sleep(ctx context.Context, until time.Time, changed, finished <-chan struct{}) {
	wait := time.Until(until)
	if wait <= 0 { // under synctest, timers that are due at once can crash the race detector
		return
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-changed:
	case <-finished:
	case <-ctx.Done():
	}
}
