package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const maxBatch = 10_000

var errEmptyBatch = errors.New("empty batch")

// dispatch is the way of every call. It returns a response for each request,
// and an error if the parcel failed as a whole.
func (c *RPC) dispatch(ctx context.Context, p parcel) ([]response, error) {
	switch {
	case len(p.requests) == 0:
		return nil, errEmptyBatch
	case len(p.requests) > maxBatch:
		return p.refuse(fmt.Errorf("a batch of %d calls is over the limit of %d", len(p.requests), maxBatch))
	}
	once := slices.ContainsFunc(p.requests, func(r *request) bool { return !r.isRead() })
	switch need, quorum := ctx.Value(quorumKey{}).(int); {
	case quorum && once && slices.ContainsFunc(p.requests, (*request).isRead):
		return p.refuse(errors.New("WithQuorum: a batch that holds a write goes to one endpoint, so its reads can have no quorum"))
	case once:
		responses, err := c.sendOnce(ctx, p)
		for i, r := range p.requests {
			if failure := responses[i].err; r.isWrite() && len(c.cfg.hooks) > 0 {
				c.emit(ctx, rotation.Event{Type: rotation.Wrote, Kind: text.Clean(r.name, 64), Class: ClassOf(failure), Err: failure, Outcome: string(OutcomeOf(failure))})
			}
		}
		return responses, err
	case quorum:
		return c.readQuorum(ctx, p, need)
	case p.batch:
		return c.readBatch(ctx, p)
	case p.requests[0].method.Splits && !p.requests[0].piece:
		resp := c.readRange(ctx, p.requests[0])
		return []response{resp}, resp.err
	}
	return c.read(ctx, p, nil)
}

// refuse fails a parcel of which nothing was sent.
func (p parcel) refuse(err error) ([]response, error) {
	responses := make([]response, len(p.requests))
	whole := err
	for i, r := range p.requests {
		if responses[i].err = withCode(r.refuse(err)); r.isWrite() {
			whole = &WriteError{Outcome: NotSent, Class: ClassOf(err), Err: err}
		}
	}
	return responses, withCode(whole)
}

// call sends one request.
func (c *RPC) call(ctx context.Context, r *request) response {
	responses, _ := c.dispatch(ctx, parcel{requests: []*request{r}, splits: r.piece && r.span != 1})
	return responses[0]
}
