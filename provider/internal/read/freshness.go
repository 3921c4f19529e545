package read

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Freshness is the stage that refuses an answer from too early a block. It
// turns such an answer into a failure of class Behind, so that another endpoint
// is tried. It also tells the head tracker which blocks the answers show.
type Freshness struct {
	Next  call.Handler
	Node  *node.Node
	Heads *heads.Tracker
	Pool  *node.Pool
}

// evidence is what was known of the endpoint's head when a batch was sent.
type evidence struct {
	heads.Baseline
	head   uint64
	check  *heads.Check // a request for its head, if one was needed
	sentAt time.Time
}

// Handle implements call.Handler.
func (f *Freshness) Handle(ctx context.Context, b call.Batch) []call.Reply {
	check, refusal := f.checkHeadFirst(ctx, b)
	if refusal != nil {
		return refusal
	}
	known := evidence{Baseline: b.Baseline, head: f.Node.Head.Head(), check: check, sentAt: time.Now()}
	replies := f.Next.Handle(ctx, b)
	for i, reply := range replies {
		if reply.Class == rotation.Behind {
			f.Heads.Recheck()
			replies[i].Balanced = f.Node.Head.Unsteady()
		}
		if !answersRead(b.Requests[i], reply) {
			continue
		}
		if err := f.validate(ctx, b.Requests[i], reply, known); err != nil && ctx.Err() != nil {
			replies[i] = call.Reply{Class: rotation.Timeout, Err: err, BatchWide: true}
		} else if err != nil {
			replies[i] = behind(f.Heads, err)
			replies[i].Balanced = f.Node.Head.Unsteady()
		}
	}
	return replies
}

// checkHeadFirst asks for the endpoint's head, if a request needs a block that
// the endpoint is not known to have. It returns replies if the batch is not to be sent.
//
// Where an answer does not show its block, the head must be known before the
// request leaves. A block that arrived in between would make a stale answer look fresh.
func (f *Freshness) checkHeadFirst(ctx context.Context, b call.Batch) (*heads.Check, []call.Reply) {
	if f.Node.HidesHead() {
		return nil, nil
	}
	source := &f.Node.Head
	for _, r := range b.Requests {
		belowFloor := source.Head() < b.Baseline.Floor
		switch {
		case r.InBlock != nil: // RequireBlock has dealt with it
		case endsAtNumber(r) && source.Head() < r.Target.Number:
			check := f.Heads.Check(source)
			if check.Wait(ctx) == nil && !b.Array && source.Head() < r.Target.Number {
				err := fmt.Errorf("%w; a range that is to end at the head must say latest", lacks(source.Head(), r.Target.Number))
				return nil, []call.Reply{behind(f.Heads, err)}
			}
			return check, nil
		case belowFloor && r.FollowsHead() && !namesHead(r):
			check := f.Heads.Check(source)
			if err := check.Wait(ctx); ctx.Err() != nil {
				err = fmt.Errorf("its head is unknown: %w", cmp.Or(err, ctx.Err()))
				return nil, call.FailAll(b, rotation.Verdict{Class: rotation.Timeout, Err: err, NotSent: true})
			}
			return check, nil
		case belowFloor && r.Method.ByHash:
			return f.Heads.Check(source), nil // only a null will have to wait for it
		}
	}
	return nil, nil
}

// validate returns an error if an answer must not reach the caller.
func (f *Freshness) validate(ctx context.Context, r *call.Request, reply call.Reply, known evidence) error {
	source := &f.Node.Head
	round := known.Round
	if reply.HasHead {
		known.head, known.check = reply.Head, nil
	}
	if reply.ShowsBlock {
		// A block proves itself by its hash, and a bare number does not.
		if r.Method.Shape != dialect.ShapeBlock && !f.Heads.Believes(ctx, source, reply.Block) {
			return heads.ErrFalseHead
		}
		if namesHead(r) && r.Method.Shape == dialect.ShapeBlock {
			f.Heads.RecordNewest(source, reply.Block, chain.MadeAt(reply.Result))
		}
		if namesHead(r) {
			f.Heads.RecordHead(source, reply.Block, known.sentAt)
		}
		f.Heads.RecordHas(source, reply.Block)
		if heads.IsLeap(known.head, reply.Block) {
			round = f.Heads.Compare()
		}
	}
	if !round.Passes(ctx, source) && (r.FollowsHead() || reply.ShowsBlock && reply.Block > f.Heads.Tip()) {
		return fmt.Errorf("its head, block %d, is not the other endpoints' %d", source.Head(), f.Heads.Tip())
	}
	var err error
	switch {
	case !reply.ShowsBlock:
		err = f.validateByHead(ctx, r, reply, known)
	case namesHead(r):
		err = f.requireFloor(ctx, reply.Block, known.Floor)
	default:
		f.Heads.RecordServed(source, reply.Block)
	}
	if err == nil && reply.Block > 0 {
		f.recordSeen(ctx, r, reply)
	}
	return err
}

// recordSeen notes the block of a result that the caller is about to get.
func (f *Freshness) recordSeen(ctx context.Context, r *call.Request, reply call.Reply) {
	source := &f.Node.Head
	if !reply.ShowsBlock && f.Heads.Believes(ctx, source, reply.Block) { // it is the block of the last log
		f.Heads.RecordHas(source, reply.Block)
		f.Heads.RecordServed(source, reply.Block)
	}
	// A walk through history shows one new block after another, and none of them is news.
	if r.Method.ByHash || reply.Block+recentState >= f.Heads.Tip() {
		f.Heads.RecordSeen(min(reply.Block, f.Heads.Floor()), r.Method.ByHash)
	}
}

// validateByHead judges an answer that does not show its block, by the endpoint's head.
func (f *Freshness) validateByHead(ctx context.Context, r *call.Request, reply call.Reply, known evidence) error {
	if f.Node.HidesHead() || r.InBlock != nil {
		return nil
	}
	missing := reply.Class == rotation.Missing
	if r.Target.At == dialect.AtNumber && known.head < r.Target.Number {
		mayBeShort := endsAtNumber(r) && reply.Class == rotation.OK
		knownToExist := missing && r.Target.Number <= f.Heads.Floor()
		if mayBeShort || knownToExist {
			return lacks(known.head, r.Target.Number)
		}
	}
	unknownTransaction := r.Method.ByHash && missing
	if !r.FollowsHead() && !unknownTransaction {
		return nil
	}
	if known.check != nil {
		if err := known.check.Wait(ctx); err != nil && f.Node.HidesHead() {
			return nil
		} else if err != nil {
			return fmt.Errorf("its head is unknown: %w", err)
		}
	}
	if reply.HasHead || r.FollowsHead() && known.head < known.Floor {
		return f.requireFloor(ctx, known.head, known.Floor)
	}
	return f.requireFloor(ctx, f.Node.Head.Head(), known.Floor)
}

// requireFloor fails if an answer from the given block would be a step back for the caller. Otherwise it raises the floor.
func (f *Freshness) requireFloor(ctx context.Context, block, floor uint64) error {
	if !f.Heads.MeetsFloor(ctx, &f.Node.Head, block, floor) {
		return fmt.Errorf("it is at block %d, and block %d has already been seen", block, floor)
	}
	// A leap that no other endpoint has confirmed must not become the floor.
	if !heads.IsLeap(f.Heads.Tip(), block) || len(f.Pool.Nodes()) == 1 {
		f.Heads.RecordServed(&f.Node.Head, block)
	}
	return nil
}

// namesHead reports a read whose result says which block is the newest.
func namesHead(r *call.Request) bool {
	return r.Target.At == dialect.AtLatest && r.Method.Shows != nil
}

// endsAtNumber reports a range with a numbered end. A node that lacks that block may cut the range short with no error.
func endsAtNumber(r *call.Request) bool {
	return r.Method.Range && r.Target.At == dialect.AtNumber && !r.Target.Reversed()
}

func lacks(head, block uint64) error {
	return fmt.Errorf("it is at block %d, and lacks block %d", head, block)
}

// behind returns the failure of an endpoint that lacks a block, and has the endpoints' heads compared.
func behind(tracker *heads.Tracker, err error) call.Reply {
	tracker.Recheck()
	return call.Reply{Class: rotation.Behind, Err: err, Wait: min(tracker.Pace()/2, 2*time.Second)}
}
