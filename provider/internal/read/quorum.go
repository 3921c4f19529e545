package read

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type quorumKey struct{}

// WithQuorum is provider.WithQuorum.
func WithQuorum(ctx context.Context, n int) context.Context {
	return context.WithValue(ctx, quorumKey{}, n)
}

// WithoutQuorum undoes WithQuorum.
func WithoutQuorum(ctx context.Context) context.Context {
	return context.WithValue(ctx, quorumKey{}, nil)
}

// QuorumOf returns the number of endpoints that must agree, if ctx asks for a quorum.
func QuorumOf(ctx context.Context) (need int, ok bool) {
	need, ok = ctx.Value(quorumKey{}).(int)
	return need, ok
}

// QuorumError says who answered what, when too few endpoints agreed.
type QuorumError struct {
	Need  int
	Block uint64 // 0 if the read was not pinned by the client
	Votes []Vote
}

// Vote is one endpoint's answer to a quorum read.
type Vote struct {
	Endpoint string
	Result   string // the start of it, as JSON
	Err      error
}

func (e *QuorumError) Error() string {
	votes := make([]string, len(e.Votes))
	for i, v := range e.Votes {
		if v.Err != nil {
			votes[i] = fmt.Sprintf("%s failed: %v", v.Endpoint, v.Err)
		} else {
			votes[i] = fmt.Sprintf("%s said %s", v.Endpoint, v.Result)
		}
	}
	return fmt.Sprintf("no quorum of %d at block %d: %s", e.Need, e.Block, cmp.Or(strings.Join(votes, "; "), "no endpoint is in service"))
}

const (
	// A quorum of n asks up to 2n endpoints, or up to minVoters if that is more.
	minVoters = 8
	// maxQuorumReads bounds the reads of one batch that are under way at a time.
	maxQuorumReads = 32
)

// Quorum is the stage that applies WithQuorum. It pins each read to a block,
// sends it to several endpoints, and returns the answer that enough of them gave.
type Quorum struct {
	Next    call.Handler
	Router  Router
	Dialect *dialect.Dialect
}

// Handle implements call.Handler.
func (q *Quorum) Handle(ctx context.Context, b call.Batch) []call.Reply {
	need, ok := QuorumOf(ctx)
	if !ok {
		return q.Next.Handle(ctx, b)
	}
	if err := q.validate(need); err != nil {
		replies, _ := b.Refuse(err)
		return replies
	}
	voters := q.Router.Readers()
	voters = voters[:min(len(voters), max(2*need, minVoters))]
	p := poll{next: q.Next, dialect: q.Dialect, heads: q.Router.Heads, need: need, voters: voters, pinned: map[string]uint64{}}

	replies := make([]call.Reply, len(b.Requests))
	var reads errgroup.Group
	reads.SetLimit(maxQuorumReads)
	for i, r := range b.Requests {
		pinned, block, err := p.pin(ctx, r)
		switch {
		case err != nil:
			replies[i] = call.Failure(err)
		case pinned == nil:
			replies[i] = call.Success([]byte(strconv.Quote(hexutil.EncodeUint64(block))))
		default:
			reads.Go(func() error {
				replies[i] = p.agree(ctx, pinned, block)
				return nil
			})
		}
	}
	_ = reads.Wait() // failures are in the replies
	return replies
}

func (q *Quorum) validate(need int) error {
	if q.Dialect.Header == "" {
		return fmt.Errorf("WithQuorum: reads of %s cannot be pinned to a block", q.Dialect.Name)
	}
	if listed := len(q.Router.Pool.Nodes()); need < 1 || need > listed {
		return fmt.Errorf("WithQuorum: %d is not between 1 and the %d endpoints", need, listed)
	}
	return nil
}

// poll is one batch under WithQuorum. All its reads go to the same voters, at the same blocks.
type poll struct {
	next    call.Handler
	dialect *dialect.Dialect
	heads   *heads.Tracker
	need    int
	voters  []*node.Node
	pinned  map[string]uint64 // the block chosen for each tag
}

// pin returns the request with its block tag replaced by a number. It returns
// no request if that number is itself the answer, as for eth_blockNumber.
func (p *poll) pin(ctx context.Context, r *call.Request) (*call.Request, uint64, error) {
	switch {
	case r.ReadsPool() || r.Method.Latest && r.Method.Shows == nil:
		return nil, 0, fmt.Errorf("WithQuorum: %s reads one node's own view, and cannot be pinned to a block", r.Name)
	case r.Target.At != dialect.AtLatest && r.Target.At != dialect.AtTag:
		return r, r.Target.Number, nil
	}
	block, err := p.commonBlock(ctx, cmp.Or(r.Target.Tag, "latest"))
	if err != nil || r.Method.Latest {
		return nil, block, err
	}
	params, err := r.Method.WithBlock(r.Params, block)
	return call.NewRequest(p.dialect, r.Name, params), block, err
}

// commonBlock returns the highest block under the tag that the first voters to answer all have.
func (p *poll) commonBlock(ctx context.Context, tag string) (uint64, error) {
	if block, ok := p.pinned[tag]; ok {
		return block, nil
	}
	r := call.NewRequest(p.dialect, p.dialect.Head.Method, []byte(p.dialect.Head.Params))
	if tag != "latest" {
		r = call.NewRequest(p.dialect, p.dialect.Header, []byte(`["`+tag+`",false]`))
	}
	var blocks []uint64
	err := p.ask(ctx, r, 0, func(reply call.Reply) bool {
		if reply.Err == nil && reply.ShowsBlock {
			blocks = append(blocks, reply.Block)
		}
		return len(blocks) == p.need
	})
	if err != nil {
		return 0, err
	}
	p.pinned[tag] = slices.Min(blocks)
	return p.pinned[tag], nil
}

// agree returns the first answer that enough voters give.
func (p *poll) agree(ctx context.Context, r *call.Request, block uint64) call.Reply {
	var agreed call.Reply
	tally := map[string]int{}
	err := p.ask(ctx, r, block, func(reply call.Reply) bool {
		answer, ok := essence(r, reply)
		if !ok {
			return false
		}
		tally[answer]++
		agreed = reply
		return tally[answer] == p.need
	})
	if err != nil {
		return call.Failure(err)
	}
	agreed.BatchWide = false // the read travelled alone, so this says nothing of the caller's batch
	return agreed
}

// essence returns the same text for replies that mean the same. Nodes add members,
// order them and word reverts differently. It returns false for a failure that is no answer.
func essence(r *call.Request, reply call.Reply) (string, bool) {
	switch {
	case reply.Err == nil:
		return verify.Essence(r.Method.Shape, reply.Result), true
	case call.ClassOf(reply.Err) != rotation.Answer:
		return "", false
	case call.DataOf(reply.Err) != nil:
		return fmt.Sprint("error ", call.DataOf(reply.Err)), true
	}
	return fmt.Sprint("error ", reply.Err), true
}

// ask sends a read to every voter at once, and passes the replies to enough
// until that returns true. If it never does, ask returns a *QuorumError.
func (p *poll) ask(ctx context.Context, r *call.Request, block uint64, enough func(call.Reply) bool) error {
	type ballot struct {
		voter *node.Node
		reply call.Reply
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ballots := make(chan ballot, len(p.voters))
	// One baseline for all, or the first voter's answer would raise the floor that the others must meet.
	baseline := p.heads.Begin(r.FollowsHead())
	for _, n := range p.voters {
		go func() {
			b := call.One(r)
			b.Endpoint, b.Baseline = n.Name, baseline
			ballots <- ballot{n, p.next.Handle(ctx, b)[0]}
		}()
	}
	failure := &QuorumError{Need: p.need, Block: block}
	for range p.voters {
		b := <-ballots
		if enough(b.reply) {
			return nil
		}
		failure.Votes = append(failure.Votes, Vote{b.voter.Name, node.Preview(b.voter.Redactor, b.reply.Result), b.reply.Err})
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", err, failure)
	}
	return failure
}
