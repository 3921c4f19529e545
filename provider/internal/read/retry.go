package read

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Retry ends the outer chain. It runs a batch through rotation.Do, which
// chooses the endpoints and decides on retries, hedges and second opinions.
// Each attempt sends the reads that have no final reply yet through that endpoint's own chain.
type Retry struct {
	Router Router
	absent absences
}

type urgentKey struct{}

// Urgently returns a context whose reads go ahead of others that wait for a rate limit.
func Urgently(ctx context.Context) context.Context { return context.WithValue(ctx, urgentKey{}, true) }

// Handle implements call.Handler.
func (r *Retry) Handle(ctx context.Context, b call.Batch) []call.Reply {
	rotor := r.Router.Pool.Rotor
	route := r.Router.route(b)
	if !b.Baseline.Taken {
		b.Baseline = r.Router.Heads.Begin(b.Any((*call.Request).FollowsHead))
	}
	// A shared request that is refused costs each of its calls an attempt, so they need one to spare.
	// Old state can be slow to read, and would hold up the others.
	b.Shareable = rotor.Attempts() > 1 && !b.OneAttempt && !route.old

	p := &progress{batch: b, best: slices.Repeat([]call.Reply{{BatchWide: true}}, len(b.Requests)), from: make([]int, len(b.Requests))}
	described := route.describe(b)
	described.Thorough = b.Any(func(request *call.Request) bool { return r.absent.worthAskingAll(request, route.tip) })
	described.Urgent = ctx.Value(urgentKey{}) != nil
	_, err := rotation.Do(ctx, rotor, described, p.attempt)
	replies := p.finish(err)
	r.absent.record(b, replies, p.nulls, !p.anyFailed)
	return replies
}

// progress is the state of one batch across its attempts.
type progress struct {
	mu    sync.Mutex // hedged attempts run side by side
	batch call.Batch
	best  []call.Reply // for each request; it has no Class until an attempt has ended
	// attempts counts those that have begun, and from holds the number of the one that gave each best reply.
	attempts  int
	from      []int
	nulls     []null
	anyFailed bool // an endpoint that was asked gave no answer
}

func (p *progress) attempt(ctx context.Context, n *node.Node) (struct{}, rotation.Verdict) {
	b, indexes, number := p.unanswered()
	if len(indexes) == 0 { // a concurrent attempt has just answered the last
		return struct{}{}, rotation.Verdict{Class: rotation.Canceled}
	}
	head := n.Head.Head()
	replies := n.Reads.Handle(ctx, b)

	p.mu.Lock()
	defer p.mu.Unlock()
	for i, reply := range replies {
		at := indexes[i]
		reply.Endpoint = n.Name
		if reply.Class == rotation.Missing {
			p.nulls = append(p.nulls, null{request: at, from: n, head: head})
		}
		p.anyFailed = p.anyFailed || !isFinal(reply) && reply.Class != rotation.Missing
		if p.replaces(reply, p.best[at], number < p.from[at], ctx.Err() != nil) {
			p.best[at], p.from[at] = reply, number
		}
	}
	verdict := call.Worst(replies)
	verdict.Weak = slices.ContainsFunc(p.best, isWeak)
	return struct{}{}, verdict
}

// isWeak reports a final reply that an endpoint with less data, or lower limits, would give in place of the true one.
func isWeak(reply call.Reply) bool {
	switch string(reply.Result) {
	case "[]", `"0x"`, "null":
		return isFinal(reply)
	}
	return isFinal(reply) && reply.Err != nil
}

// unanswered returns the batch for the next attempt, where its requests are in the whole, and the attempt's number.
func (p *progress) unanswered() (call.Batch, []int, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var indexes []int
	for i, reply := range p.best {
		if !isFinal(reply) {
			indexes = append(indexes, i)
		}
	}
	b := p.batch
	if len(indexes) < len(b.Requests) {
		b = b.Pick(indexes)
	}
	p.batch.Shareable = false // sharing may be why the first attempt fails
	p.attempts++
	return b, indexes, p.attempts
}

func isFinal(reply call.Reply) bool {
	return reply.Class != "" && reply.Class != rotation.Canceled && reply.Class.Final()
}

// replaces reports whether a new reply is better than the best so far. A final
// reply beats a tentative one, such as a null, and that beats a failure. A weak one
// yields to any other final reply, unless that is weak too and from a later attempt.
func (p *progress) replaces(reply, best call.Reply, earlier, interrupted bool) bool {
	switch {
	case isFinal(best):
		return isWeak(best) && isFinal(reply) && (earlier || !isWeak(reply))
	case isFinal(reply):
		return true
	case best.Class.Tentative():
		// The error that no rule knew was probably about size too.
		return p.batch.Splittable && reply.Class == rotation.TooLarge
	}
	// An attempt that was cut short must not hide why an earlier one failed.
	return !interrupted || !reply.BatchWide
}

// finish gives each request that has no answer the reason why. Err is what rotation.Do returned.
func (p *progress) finish(err error) []call.Reply {
	gaveUp, _ := errors.AsType[*rotation.Error](err)
	for i := range p.best {
		reply := &p.best[i]
		switch {
		case isFinal(*reply) || reply.Class.Tentative():
		case gaveUp == nil && p.batch.Splittable:
			reply.Oversize = true
		case gaveUp != nil && p.batch.Array && reply.Err != nil:
			own := *gaveUp // with this request's last failure, which may not be the batch's
			own.Class, own.Cause = reply.Class, reply.Err
			reply.Err = call.WithCode(&own)
		case gaveUp != nil || reply.Err == nil:
			reply.Verdict = call.Failure(err).Verdict
		case p.batch.OneAttempt:
			reply.Err = call.WithCode(&rotation.Error{Kind: p.batch.Kind(), Budget: 1, Class: reply.Class, Cause: reply.Err})
		}
	}
	return p.best
}
