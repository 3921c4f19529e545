package write

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxLookups bounds the writes of one batch that are looked up at a time.
const maxLookups = 32

// Outcomes decides what became of writes that were sent. It is the write column of the retry matrix.
type Outcomes struct {
	Finder  *Finder
	History *History
	Heads   *heads.Tracker
}

// decide returns the caller's reply for each write of a batch that went to n, and looks up those in doubt.
// It marks in received the replies that the caller's own cancellation caused.
func (o Outcomes) decide(ctx context.Context, n *node.Node, b call.Batch, received []call.Reply, sentAt time.Time) []call.Reply {
	for i, reply := range received {
		if reply.BatchWide && reply.Class == rotation.Timeout && errors.Is(ctx.Err(), context.Canceled) {
			received[i].Class, received[i].Err = rotation.Canceled, ctx.Err()
		}
	}
	deadline := time.Now().Add(LookupWindow) // for all lookups together
	var lookups errgroup.Group
	lookups.SetLimit(maxLookups)
	replies := make([]call.Reply, len(received))
	for i, r := range b.Requests {
		reply := received[i]
		// Nethermind also says "already known" of a transaction that it has just refused.
		if reply.Class == rotation.AlreadyKnown && o.History.wasRejected(r.Signed) {
			reply.InDoubt = true
		}
		switch {
		case !r.IsWrite():
		case reply.Class == rotation.OK:
			replies[i] = o.record(n, r, reply, call.Accepted)
		default:
			lookups.Go(func() error {
				ctx, cancel := context.WithDeadline(ctx, deadline)
				defer cancel()
				replies[i] = o.record(n, r, reply, o.outcomeOfFailure(ctx, n, r, reply, sentAt))
				return nil
			})
		}
	}
	_ = lookups.Wait() // failures are in the replies
	return replies
}

func (o Outcomes) outcomeOfFailure(ctx context.Context, n *node.Node, r *call.Request, reply call.Reply, sentAt time.Time) call.Outcome {
	switch {
	case reply.InDoubt:
		if outcome := o.ofUsedNonce(ctx, n, r.Signed, reply, sentAt); outcome != call.Unknown {
			return outcome
		}
		if r.Signed != nil && o.Finder.find(ctx, r.Signed.ID, n, true) == found {
			return call.Accepted
		}
		return call.Unknown
	case reply.Class == rotation.AlreadyKnown:
		return call.Accepted
	case reply.Class == rotation.Answer && r.Signed != nil && r.Signed.Tx != nil:
		// Some nodes check fees or funds before the nonce, and so refuse a transaction that they have mined.
		if o.Finder.ask(ctx, r.Signed.ID, n, true) == found {
			return call.Accepted
		}
	}
	return call.Rejected
}

// record remembers the outcome of a write, and returns the caller's reply.
func (o Outcomes) record(n *node.Node, r *call.Request, reply call.Reply, outcome call.Outcome) call.Reply {
	o.History.add(r, n, outcome)
	if r.Signed != nil {
		n.WriteHealth.Record(outcome, reply.Class, reply.Err)
	}
	switch {
	case reply.Class == rotation.OK:
		if reply.ShowsBlock { // the receipt of a synchronous send
			o.Heads.RecordHas(&n.Head, reply.Block)
			o.Heads.RecordServed(&n.Head, reply.Block)
			o.Heads.RecordSeen(reply.Block, true)
		}
		return reply
	case outcome == call.Accepted && r.Signed != nil && r.Method.Write.Result != nil:
		return call.Success(r.Method.Write.Result(r.Signed.ID))
	}
	failure := call.Failure(r.WriteError(outcome, reply.Class, n.Name, reply.Err))
	if outcome == call.Rejected && !jsonrpc.IsNull(reply.Result) {
		failure.Result = reply.Result // a refusal that came as a result, which the caller gets as well
	}
	return failure
}
