package rotation

import (
	"context"
	"time"

	"github.com/rs/zerolog"
)

// EventType says what an Event reports.
type EventType string

// The types of event.
const (
	Attempted    EventType = "attempt"      // an attempt has ended
	CallEnded    EventType = "call"         // so has a call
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
	Attempt int    // counted from 1
	Budget  int    // the attempts that the call may make
	Hedge   bool

	Attempts []Attempt // of a call that has ended
	Spare    float64   // what is then left of the budget that all calls share
	Outcome  string    // of a write

	State  State
	Outage *Outage
}

// maxQueuedEvents bounds what a stuck hook can leave behind.
const maxQueuedEvents = 4096

// unlock releases mu and delivers the queued events. They are delivered in
// order and outside the lock, so that a hook may call the Rotor.
func (r *Rotor[E]) unlock() {
	if r.flushing {
		r.events = r.events[:min(len(r.events), maxQueuedEvents)]
		r.mu.Unlock()
		return
	}
	for len(r.events) > 0 {
		events := r.events
		r.events, r.flushing = nil, true
		r.mu.Unlock()
		for _, e := range events {
			r.emit(r.ctx, e)
		}
		r.mu.Lock()
	}
	r.flushing = false
	r.mu.Unlock()
}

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
