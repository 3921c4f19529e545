package rotation

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Cause says on which side an outage seems to be.
type Cause string

// The causes of an outage.
const (
	CauseRemote  Cause = "remote"  // the endpoints fail
	CauseNetwork Cause = "network" // this host has no route to them
	CauseDNS     Cause = "dns"     // no name resolves
	CauseDenied  Cause = "denied"  // every key is refused or spent, or the chain is wrong
)

const networkCheckTimeout = 3 * time.Second

// Outage describes the loss of every endpoint. A throttled endpoint is not lost.
type Outage struct {
	Since   time.Time
	Cause   Cause
	Waiting int // calls waiting for the return
	// Denied names an endpoint that is up and of no use, with its refused key or wrong chain, if there is one.
	Denied string
}

func (o *Outage) String() string {
	s := fmt.Sprintf("offline since %s (%s)", o.Since.UTC().Format(time.RFC3339), o.Cause)
	if o.Denied != "" {
		s += ", with " + o.Denied
	}
	return s
}

// Outage returns the current outage, or nil.
func (r *Rotor[E]) Outage() *Outage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.snapshotOutage()
}

func (r *Rotor[E]) snapshotOutage() *Outage {
	if r.outage == nil {
		return nil
	}
	o := &Outage{Since: r.outage.Since, Cause: r.outage.Cause, Waiting: int(r.waiting.Load())}
	for _, m := range r.unreserved() {
		if h := m.health.Load(); h.denied() {
			o.Denied = fmt.Sprintf("%s set aside: %v", m.Name, h.verdict.Err)
			break
		}
	}
	return o
}

// WaitOnline returns nil as soon as there is no outage. It waits as long as ctx allows.
func (r *Rotor[E]) WaitOnline(ctx context.Context) error {
	for {
		changed := *r.changed.Load()
		outage := r.Outage()
		switch {
		case r.ctx.Err() != nil:
			return ErrClosed
		case outage == nil:
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%w: %v: %w", ErrUnavailable, outage, ctx.Err())
		}
	}
}

// unreserved lists the endpoints whose health decides an outage.
func (r *Rotor[E]) unreserved() []*member[E] {
	return slices.DeleteFunc(slices.Clone(r.list()), func(m *member[E]) bool { return m.Reserved })
}

// reviewOutage begins or ends the outage. The caller holds mu.
func (r *Rotor[E]) reviewOutage(now time.Time) {
	members := r.unreserved()
	online := len(members) == 0 || slices.ContainsFunc(members, func(m *member[E]) bool {
		h := m.health.Load()
		return h.usable() || h.throttled() || h.precautionary()
	})
	switch {
	case !online && r.outage == nil:
		outage := &Outage{Since: now, Cause: causeOf(members)}
		r.outage = outage
		r.spawn(func() { r.watch(outage) })
	case online && r.outage != nil:
		r.announce(r.outage, r.outage.Cause)
		r.events.push(Event{Type: OutageEnded, Outage: r.snapshotOutage(), Took: now.Sub(r.outage.Since)})
		r.outage = nil
		// What brought one endpoint back has probably brought back the rest.
		for _, m := range members {
			h := *m.health.Load()
			if h.state == Cooling && !h.denied() && !h.throttled() && h.verdict.Wait == 0 {
				h.until, h.cooldowns = now, 0
				m.health.Store(&h)
			}
		}
	}
}

// causeOf blames this side only if every endpoint that could have worked points to it.
func causeOf[E comparable](members []*member[E]) Cause {
	cause := CauseDenied
	for _, m := range members {
		switch h := m.health.Load(); {
		case h.denied():
		case h.verdict.Cause == "":
			return CauseRemote
		case cause != CauseNetwork:
			cause = h.verdict.Cause
		}
	}
	return cause
}

// announce queues the OutageBegan event, once for each outage. The caller holds mu.
func (r *Rotor[E]) announce(outage *Outage, cause Cause) {
	if r.outage == outage && r.announced != outage {
		r.announced = outage
		outage.Cause = cause
		r.events.push(Event{Type: OutageBegan, Outage: r.snapshotOutage()})
	}
}

// watch names the cause of an outage, and looks for its end even when no call is waiting.
func (r *Rotor[E]) watch(outage *Outage) {
	cause := r.diagnose()
	r.mu.Lock()
	r.announce(outage, cause)
	r.spawn(r.deliverEvents) // apart, as a hook may wait for the end of the outage, which needs the probes below
	r.mu.Unlock()
	for r.ctx.Err() == nil {
		changed := *r.changed.Load()
		r.mu.Lock()
		over := r.outage != outage
		r.mu.Unlock()
		if over {
			return
		}
		sleep(r.ctx, r.probeOnSchedule(r.unreserved(), time.Now()), changed, nil)
	}
}

func (r *Rotor[E]) diagnose() Cause {
	cause := causeOf(r.unreserved())
	if r.cfg.NetworkCheck == nil || cause == CauseDenied {
		return cause
	}
	ctx, cancel := context.WithTimeout(r.ctx, networkCheckTimeout)
	defer cancel()
	if r.cfg.NetworkCheck(ctx) != nil {
		return CauseNetwork
	}
	return CauseRemote
}
