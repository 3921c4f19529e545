package provider

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type quorumKey struct{}

// WithQuorum returns a context whose reads need n endpoints to give the same
// answer at one block, and otherwise fail with a [*QuorumError]. A read of the
// newest block is pinned to the newest that n endpoints have. Reads that
// cannot be pinned (pending state, gas prices) are refused; writes are unaffected.
func WithQuorum(ctx context.Context, n int) context.Context {
	return context.WithValue(ctx, quorumKey{}, n)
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
		if votes[i] = v.Endpoint + " said " + v.Result; v.Err != nil {
			votes[i] = fmt.Sprintf("%s failed: %v", v.Endpoint, v.Err)
		}
	}
	return fmt.Sprintf("no quorum of %d at block %d: %s", e.Need, e.Block, cmp.Or(strings.Join(votes, "; "), "no endpoint is in service"))
}

func (c *RPC) readQuorum(ctx context.Context, p parcel, need int) ([]response, error) {
	if c.dialect.Header == "" {
		return p.refuse(fmt.Errorf("WithQuorum: reads of %s cannot be pinned to a block", c.dialect.Name))
	}
	if listed := len(c.nodes()); need < 1 || need > listed {
		return p.refuse(fmt.Errorf("WithQuorum: %d is not between 1 and the %d endpoints", need, listed))
	}
	q := quorum{RPC: c, need: need, pins: map[string]uint64{}}
	q.voters = c.rotor.Usable(rotation.Call[*node]{Rank: new(view).rank})
	q.voters = q.voters[:min(len(q.voters), max(2*need, maxWitnesses))]

	responses := make([]response, len(p.requests))
	var reads errgroup.Group
	reads.SetLimit(maxLookups)
	for i, r := range p.requests {
		pinned, block, err := q.pin(ctx, r)
		switch {
		case err != nil:
			responses[i].err = err
		case pinned == nil:
			responses[i].result = []byte(strconv.Quote(hexutil.EncodeUint64(block)))
		default:
			reads.Go(func() error {
				responses[i] = q.agree(ctx, pinned, block)
				return nil
			})
		}
	}
	return responses, reads.Wait()
}

// quorum is one call under WithQuorum. All its reads use the same blocks.
type quorum struct {
	*RPC
	need   int
	voters []*node
	pins   map[string]uint64 // by tag
}

// pin returns the request with its block made a number. It returns no request
// if that number is itself the answer.
func (q *quorum) pin(ctx context.Context, r *request) (*request, uint64, error) {
	switch {
	case r.readsPool() || r.method.Latest && r.method.Shows == nil:
		return nil, 0, fmt.Errorf("WithQuorum: %s reads one node's own view, and cannot be pinned to a block", r.name)
	case r.target.At != dialect.AtLatest && r.target.At != dialect.AtTag:
		return r, r.target.Number, nil
	}
	tag := cmp.Or(r.target.Tag, "latest")
	if _, ok := q.pins[tag]; !ok {
		block, err := q.commonBlock(ctx, tag)
		if err != nil {
			return nil, 0, err
		}
		q.pins[tag] = block
	}
	if r.method.Latest {
		return nil, q.pins[tag], nil
	}
	params, err := r.method.WithBlock(r.params, q.pins[tag])
	return q.newRequest(r.name, params), q.pins[tag], err
}

// commonBlock is the highest block under the tag that the first endpoints to answer all have.
func (q *quorum) commonBlock(ctx context.Context, tag string) (uint64, error) {
	r := q.newRequest(q.dialect.Head.Method, []byte(q.dialect.Head.Params))
	if tag != "latest" {
		r = q.newRequest(q.dialect.Header, []byte(`["`+tag+`",false]`))
	}
	var blocks []uint64
	err := q.poll(ctx, r, 0, func(resp response) bool {
		if block, ok := r.method.Shows(resp.result); ok && resp.err == nil {
			blocks = append(blocks, block)
		}
		return len(blocks) == q.need
	})
	if err != nil {
		return 0, err
	}
	return slices.Min(blocks), nil
}

func (q *quorum) agree(ctx context.Context, r *request, block uint64) (agreed response) {
	tally := map[string]int{}
	err := q.poll(ctx, r, block, func(resp response) bool {
		// Nodes order members and word reverts differently, and mean the same.
		said := jsontext.Value(slices.Clone(resp.result))
		_ = said.Canonicalize()
		if resp.err != nil {
			if ClassOf(resp.err) != rotation.Answer {
				return false
			}
			if said = fmt.Append(nil, "error ", resp.err); dataOf(resp.err) != nil {
				said = fmt.Append(nil, "error ", dataOf(resp.err))
			}
		}
		tally[string(said)]++
		agreed = resp
		return tally[string(said)] == q.need
	})
	if err != nil {
		return response{err: err}
	}
	return agreed
}

// poll sends a read to every voter at once, and shows the responses to enough
// until that returns true. If it never does, poll returns a QuorumError.
func (q *quorum) poll(ctx context.Context, r *request, block uint64, enough func(response) bool) error {
	type ballot struct {
		from *node
		response
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ballots := make(chan ballot, len(q.voters))
	for _, n := range q.voters {
		go func() {
			responses, _ := q.read(ctx, parcel{requests: []*request{r}}, n)
			ballots <- ballot{n, responses[0]}
		}()
	}
	failure := &QuorumError{Need: q.need, Block: block}
	for range q.voters {
		b := <-ballots
		if enough(b.response) {
			return nil
		}
		failure.Votes = append(failure.Votes, Vote{b.from.label, b.from.redactor.Clean(string(b.result), maxPreview), b.err})
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", err, failure)
	}
	return failure
}
