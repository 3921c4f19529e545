package rotation

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// EventType says what an Event reports.
type EventType string

// The types of event.
const (
	Attempted    EventType = "attempt"      // an attempt has ended
	CallEnded    EventType = "call"         // a call has ended
	Wrote        EventType = "write"        // a write has its outcome; the layer above reports this
	StateChanged EventType = "state"        // an endpoint left service, came back, or fails in a new way
	OutageBegan  EventType = "outage_began" // every endpoint is lost
	OutageEnded  EventType = "outage_ended" // one is back
)

// Event is one thing that happened. Fields that do not apply to its Type are zero.
type Event struct {
	Type     EventType
	Endpoint string
	Class    Class
	Err      error
	Took     time.Duration // by the attempt, the call, or the outage that ended

	Kind    string // of the call
	Method  string // of the call: for JSON-RPC its method, or "batch"
	Attempt int    // counted from 1
	Budget  int    // the attempts that the call may make
	Hedge   bool

	Attempts []Attempt // of a call that has ended
	Spare    float64   // what is then left of the budget that all calls share
	Outcome  string    // of a write

	State  State
	Outage *Outage
}

// maxQueuedEvents bounds what a hook that is stuck can leave waiting. Later events are dropped.
const maxQueuedEvents = 4096

// eventQueue keeps changes of state in order. They are pushed under Rotor.mu,
// and delivered after that is released, so that a hook may call the Rotor.
type eventQueue struct {
	mu         sync.Mutex
	events     []Event
	delivering bool // a goroutine is in deliverEvents
}

func (q *eventQueue) push(e Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) < maxQueuedEvents {
		q.events = append(q.events, e)
	}
}

// claim makes the caller the one goroutine that delivers, unless there is one already.
func (q *eventQueue) claim() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	claimed := !q.delivering
	q.delivering = true
	return claimed
}

func (q *eventQueue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.delivering = false
}

// take empties the queue. If it was empty, take also gives up the claim.
func (q *eventQueue) take() []Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = nil
	q.delivering = len(events) > 0
	return events
}

// deliverEvents emits the queued events, or leaves them to the goroutine that is already doing so. The caller holds no lock.
func (r *Rotor[E]) deliverEvents() {
	if !r.events.claim() {
		return
	}
	done := false
	defer func() {
		if !done { // a hook has panicked, and its caller may recover
			r.events.release()
		}
	}()
	for events := r.events.take(); len(events) > 0; events = r.events.take() {
		for _, e := range events {
			if r.cfg.OnOutage != nil && (e.Type == OutageBegan || e.Type == OutageEnded) {
				r.cfg.OnOutage(e.Type == OutageBegan)
			}
			r.emit(r.ctx, e)
		}
	}
	done = true
}

// emit shows an event to the hook and the log. The caller holds no lock.
func (r *Rotor[E]) emit(ctx context.Context, e Event) {
	if r.cfg.Hook != nil {
		r.cfg.Hook(ctx, e)
	}
	log := &r.cfg.Logger
	switch {
	case e.Type == Attempted && e.Class != OK:
		e.describe(log.Debug()).Str("call", e.Kind).Int("attempt", e.Attempt).Int("budget", e.Budget).
			Bool("hedge", e.Hedge).Dur("took", e.Took).Msg("attempt gave no result")
	case e.Type == StateChanged && e.State == Healthy:
		log.Info().Str("endpoint", e.Endpoint).Str("state", string(e.State)).Msg("endpoint is back")
	case e.Type == StateChanged:
		e.describe(log.Warn()).Str("state", string(e.State)).Msg("endpoint is set aside")
	case e.Type == OutageBegan:
		e.Outage.describe(log.Error()).Msg("every endpoint is down")
	case e.Type == OutageEnded:
		e.Outage.describe(log.Info()).Dur("took", e.Took).Msg("outage is over")
	}
}

func (e Event) describe(line *zerolog.Event) *zerolog.Event {
	return line.Str("endpoint", e.Endpoint).Str("class", string(e.Class)).Err(e.Err)
}

func (o *Outage) describe(line *zerolog.Event) *zerolog.Event {
	if o.Denied != "" {
		line = line.Str("denied", o.Denied)
	}
	return line.Time("since", o.Since).Str("cause", string(o.Cause)).Int("waiting", o.Waiting)
}
