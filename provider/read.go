package provider

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// reading is one call of reads, of which each attempt sends those still open.
type reading struct {
	client *RPC
	parcel parcel
	view   view

	mu        sync.Mutex // hedged attempts run side by side
	batchable bool       // until its first attempt begins
	slots     []slot
	one       [1]slot // saves a lone read an allocation
}

// readings can be reused, as no attempt outlives its call.
var readings = sync.Pool{New: func() any { return new(reading) }}

func (r *reading) release() {
	*r = reading{}
	readings.Put(r)
}

// slot is the state of one read.
type slot struct {
	answer
	settled bool
	held    bool // awaiting a second opinion
}

// read runs a parcel of reads, on any endpoint or on the given one.
func (c *RPC) read(ctx context.Context, p parcel, only *node) ([]response, error) {
	r := readings.Get().(*reading)
	defer r.release()
	r.client, r.parcel, r.view = c, p, c.newView(p.requests)
	// A batch that is refused costs its calls an attempt, so they must have one to spare.
	r.batchable = !p.batch && !p.oneAttempt && p.requests[0].batchable(&r.view) && c.cfg.maxRetries > 0
	if r.slots = r.one[:]; len(p.requests) > 1 {
		r.slots = make([]slot, len(p.requests))
	}
	call := r.view.call(p)
	if only != nil {
		call.Rank, call.FailFast = pinnedTo(only), true
	}
	if p.oneAttempt {
		call.Mode = rotation.Once
	}
	_, err := rotation.Do(ctx, c.rotor, call, r.attempt)
	return r.responses(err)
}

func (r *request) readsPool() bool {
	return r.method.Access == dialect.PoolRead || r.target.At == dialect.AtPending
}

func pinnedTo(only *node) func(*node) rotation.Rank {
	return func(n *node) rotation.Rank {
		if n != only {
			return rotation.Ineligible
		}
		return rotation.Neutral
	}
}

func (r *reading) attempt(ctx context.Context, n *node) (struct{}, rotation.Verdict) {
	p, places := r.open()
	if len(p.requests) == 0 { // another attempt has just finished the job
		return struct{}{}, rotation.Verdict{Class: rotation.Canceled}
	}
	answers := r.client.fetch(ctx, n, p, &r.view)
	if r.parcel.splits || p.requests[0].piece {
		n.noteSize(p, answers)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	worst := answers[0].Verdict
	for i, a := range answers {
		if places != nil {
			i = places[i]
		}
		if r.parcel.splits && a.Class == rotation.TooLarge { // which explains an error that no rule knew
			r.slots[i].held = false
		}
		r.slots[i].take(a, ctx.Err() != nil)
		if gravity(a.Class) > gravity(worst.Class) {
			worst = a.Verdict
		}
	}
	return struct{}{}, worst
}

// open returns the reads that are not settled and, unless that is all of them, their places.
func (r *reading) open() (p parcel, places []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.slots, func(s slot) bool { return s.settled }) {
		p = r.parcel
		p.batchable, r.batchable = r.batchable, false
		return p, nil
	}
	p.batch = true
	for i := range r.slots {
		if !r.slots[i].settled {
			p.requests, places = append(p.requests, r.parcel.requests[i]), append(places, i)
		}
	}
	return p, places
}

func (s *slot) take(a answer, interrupted bool) {
	switch {
	case s.settled:
	case a.Class.Final() && a.Class != rotation.Canceled:
		s.answer, s.settled = a, true
	case s.held:
		s.settled = a.Class.Tentative()
	case !interrupted || a.own:
		s.answer, s.held = a, a.Class.Tentative()
	}
}

// gravity picks the verdict of a batch from those of its calls: the one that
// asks most of the attempt loop, and among those one that is the endpoint's fault.
func gravity(class Class) int {
	switch {
	case class == rotation.OK:
		return 0
	case class.Final():
		return 1
	case class == rotation.Missing:
		return 2
	case class.Tentative():
		return 3
	case class == rotation.Pruned || class == rotation.Unsupported || class == rotation.TooLarge:
		return 4
	case class == rotation.Behind:
		return 5
	default:
		return 6
	}
}

// responses gives each read its answer, or the account of the call that gave up on it.
func (r *reading) responses(err error) ([]response, error) {
	gaveUp, _ := errors.AsType[*rotation.Error](err)
	responses := make([]response, len(r.slots))
	answered := false
	for i, s := range r.slots {
		answered = answered || s.own
		switch {
		case s.settled || s.held:
			s.result = r.client.sent.mendNonce(r.parcel.requests[i], s.answer)
			responses[i] = response{payload: s.payload, err: s.Err}
		case r.parcel.splits && gaveUp == nil:
			responses[i] = response{err: s.Err, oversize: true}
		case gaveUp != nil && r.parcel.batch && s.Err != nil:
			own := *gaveUp
			own.Class, own.Cause = s.Class, s.Err
			responses[i].err = withCode(&own)
		case gaveUp != nil || s.Err == nil:
			responses[i].err = withCode(err)
		case r.parcel.oneAttempt:
			responses[i].err = withCode(&rotation.Error{Kind: r.parcel.kind(), Budget: 1, Class: s.Class, Cause: s.Err})
		default:
			responses[i].err = s.Err
		}
	}
	if answered {
		return responses, nil
	}
	return responses, withCode(err)
}
