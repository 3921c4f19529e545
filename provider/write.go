package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/settle"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxLookups bounds the writes of one batch that are looked up at a time.
const maxLookups = 32

var errWrongHash = errors.New("the reply does not name the transaction that was sent")

// sendOnce runs a parcel that must not arrive twice: one that holds a write or a filter call.
func (c *RPC) sendOnce(ctx context.Context, p parcel) ([]response, error) {
	call := rotation.Call[*node]{Kind: p.kind(), Mode: rotation.Once, Size: len(p.requests), Heavy: p.heavy()}
	p, holder, err := c.filters.route(p)
	if err != nil {
		return p.refuse(err)
	}
	writes := slices.ContainsFunc(p.requests, (*request).isWrite)
	relay := writes && c.roster.Load().relays
	call.Rank = func(n *node) rotation.Rank {
		if n.spec.WriteOnly != relay || holder != nil && n != holder {
			return rotation.Ineligible
		}
		if writes {
			return rankForWrite(n, p.avoid)
		}
		return freshFirst(n)
	}
	call.FailFast = holder != nil
	if err := c.checkChain(p); err != nil {
		return p.refuse(err)
	}
	view := c.newView(p.requests)

	p.once = true
	answers, err := rotation.Do(ctx, c.rotor, call, func(ctx context.Context, n *node) ([]answer, rotation.Verdict) {
		if v := c.verify(ctx, n); v.Class != rotation.OK {
			return nil, v
		}
		if err := c.checkChain(p); err != nil { // the chain may only now be known
			return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
		}
		answers := c.fetch(ctx, n, p, &view)
		if answers[0].NotSent { // which is true of all or none
			return nil, answers[0].Verdict
		}
		worst := rotation.Verdict{Class: rotation.OK}
		for i := range answers {
			if c.checkReceipt(p.requests[i], &answers[i]); gravity(answers[i].Class) > gravity(worst.Class) {
				worst = answers[i].Verdict
			}
		}
		return answers, worst
	})
	if answers == nil {
		if holder != nil && ctx.Err() == nil && ClassOf(err) != rotation.RateLimit {
			err = fmt.Errorf("%w: %w", ErrFilterLost, err)
		}
		return p.refuse(err)
	}
	return c.conclude(ctx, p, answers)
}

// rankForWrite puts last an endpoint that lags or fails writes. A resend ranks
// those that it avoids lower still, so that it reaches every endpoint in turn.
func rankForWrite(n *node, avoid []string) rotation.Rank {
	sound := !n.head.Suspect() && n.writes.problem() == ""
	switch {
	case slices.Contains(avoid, n.label), len(avoid) == 0 && !sound:
		return rotation.LastResort
	case len(avoid) > 0 && sound:
		return rotation.Preferred
	}
	return rotation.Neutral
}

// checkChain refuses a parcel that holds a transaction for another chain.
func (c *RPC) checkChain(p parcel) error {
	want := c.chain.id()
	for _, r := range p.requests {
		if chain := r.signed.Chain(); chain != nil && want != 0 && (!chain.IsUint64() || chain.Uint64() != want) {
			return fmt.Errorf("%w: transaction %s is signed for chain %d, and the endpoints serve %d", ErrWrongChain, r.signed.Hash, chain, want)
		}
	}
	return nil
}

// checkReceipt holds a success to its word: it must name the transaction that was sent.
func (c *RPC) checkReceipt(r *request, a *answer) {
	write := r.method.Write
	if write == nil || a.Class != rotation.OK {
		return
	}
	var refusal *jsonrpc.Error
	if write.Refusal != nil {
		refusal = write.Refusal(a.result)
	}
	if refusal != nil { // the application's, whose words say nothing of the endpoint
		j := c.dialect.Classify(dialect.Failure{Status: http.StatusOK, Error: refusal})
		a.Class, a.Err, a.doubt = rotation.Answer, newNodeError(a.from, refusal, rotation.Answer, nil), j.Class.Final() && j.Doubt
	} else if r.signed != nil && !r.signed.Is(write.Names(a.result)) {
		a.Class, a.Err, a.doubt = rotation.Server, errWrongHash, true
	}
}

// conclude turns the answers to a parcel that was sent into responses, looking up the writes in doubt.
func (c *RPC) conclude(ctx context.Context, p parcel, answers []answer) ([]response, error) {
	responses := make([]response, len(answers))
	var lookups errgroup.Group
	lookups.SetLimit(maxLookups)
	until := time.Now().Add(settle.Window)
	for i, r := range p.requests {
		a := answers[i]
		if ctx.Err() != nil && !a.own && a.Class == rotation.Timeout && errors.Is(ctx.Err(), context.Canceled) {
			a.Class, a.Err = rotation.Canceled, ctx.Err()
		}
		// Nethermind also says "already known" of a transaction that it has just refused.
		a.doubt = a.doubt || a.Class == rotation.AlreadyKnown && c.sent.wasRejected(r.signed)
		switch {
		case !r.isWrite():
			responses[i] = c.filters.conclude(p.kind(), r, a)
		case a.doubt && r.signed != nil:
			lookups.Go(func() error {
				ctx, cancel := context.WithDeadline(ctx, until)
				defer cancel()
				_, found := c.find(ctx, r.signed.ID, a.from)
				responses[i] = c.concludeWrite(r, a, found)
				return nil
			})
		case a.Class == rotation.Answer && r.signed != nil && r.signed.Tx != nil:
			// Some nodes check fees or funds before the nonce, and so refuse a transaction that they have mined.
			lookups.Go(func() error {
				ctx, cancel := context.WithDeadline(ctx, until)
				defer cancel()
				_, found := c.findAt(ctx, r.signed.ID, a.from)
				responses[i] = c.concludeWrite(r, a, found)
				return nil
			})
		default:
			responses[i] = c.concludeWrite(r, a, false)
		}
	}
	_ = lookups.Wait()
	for i := range responses {
		responses[i].sentTo = answers[i].from.label
	}

	failure := slices.IndexFunc(responses, func(r response) bool { return r.err != nil })
	if failure < 0 || slices.ContainsFunc(answers, func(a answer) bool { return a.own }) {
		return responses, nil
	}
	whole := &WriteError{Class: answers[failure].Class, Endpoint: answers[failure].from.label, Err: answers[failure].Err}
	for i, r := range p.requests {
		if r.isWrite() {
			whole.Outcome = whole.Outcome.and(OutcomeOf(responses[i].err))
		}
	}
	if whole.Outcome == "" {
		return responses, responses[failure].err
	}
	return responses, withCode(whole)
}

// concludeWrite is the write column of the retry matrix, for a write that was sent.
func (c *RPC) concludeWrite(r *request, a answer, found bool) response {
	outcome := Rejected
	switch {
	case a.Class == rotation.OK || found:
		outcome = Accepted
	case a.doubt:
		outcome = Unknown
	case a.Class == rotation.AlreadyKnown:
		outcome = Accepted
	}
	c.sent.add(r, a.from, outcome)
	if r.signed != nil {
		a.from.writes.record(outcome, a.Class, a.Err)
	}
	switch {
	case a.Class == rotation.OK:
		if r.method.Shows != nil {
			if block, ok := r.method.Shows(a.result); ok {
				c.heads.Holds(&a.from.head, block)
				c.heads.Served(&a.from.head, block)
			}
		}
		return resultOf(a.result)
	case outcome == Accepted && r.signed != nil && r.method.Write.Result != nil:
		return resultOf(r.method.Write.Result(r.signed.ID))
	}
	resp := response{err: withCode(r.writeError(outcome, a.Class, a.from, a.Err))}
	if outcome == Rejected && !jsonrpc.IsNull(a.result) { // a refusal that came as a result
		resp.result = a.result
	}
	return resp
}

func (r *request) writeError(outcome Outcome, class Class, at *node, err error) *WriteError {
	e := &WriteError{Outcome: outcome, Class: class, Err: err}
	if r.signed != nil {
		e.ID, e.Hash, e.Tx = r.signed.ID, r.signed.Hash, r.signed.Tx
	}
	if at != nil {
		e.Endpoint = at.label
	} else if gaveUp, ok := errors.AsType[*rotation.Error](err); ok && len(gaveUp.Attempts) > 0 {
		e.Endpoint = gaveUp.Attempts[len(gaveUp.Attempts)-1].Endpoint
	}
	return e
}
