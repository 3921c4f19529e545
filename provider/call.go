package provider

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/rpc"
)

// IsRead reports whether the client knows a method to be safe to repeat.
func (c *RPC) IsRead(method string) bool { return c.newRequest(method, nil).isRead() }

// CallContext calls any method, as rpc.Client's does. A method that is not
// known to be a read is sent at most once, and its error has an [Outcome].
// A transaction that CometBFT's CheckTx refuses gives both its result and such an error.
func (c *RPC) CallContext(ctx context.Context, result any, method string, args ...any) error {
	r, err := c.prepare(result, method, args)
	if err != nil {
		return r.refuse(err)
	}
	resp := c.call(ctx, r)
	if resp.err != nil {
		if resp.result != nil && OutcomeOf(resp.err) == Rejected {
			_ = r.store(resp.result, result) // a refusal that came as a result
		}
		return resp.err
	}
	return r.store(resp.result, result)
}

// BatchCallContext sends calls in one request, as rpc.Client's does. Each
// element gets its own result or error. It returns an error only if the batch
// failed as a whole.
//
// Of a batch of reads, only those that failed are tried again, and one that is
// over an endpoint's limit is split. A batch that
// holds a write is sent at most once, and each write has its own [Outcome].
func (c *RPC) BatchCallContext(ctx context.Context, batch []rpc.BatchElem) error {
	p := parcel{requests: make([]*request, len(batch)), batch: true}
	var invalid error
	for i, elem := range batch {
		var err error
		if p.requests[i], err = c.prepare(elem.Result, elem.Method, elem.Args); err != nil && invalid == nil {
			invalid = fmt.Errorf("batch element %d: %w", i, err)
		}
	}
	var (
		responses []response
		err       error
	)
	if invalid != nil {
		responses, err = p.refuse(invalid)
	} else {
		responses, err = c.dispatch(ctx, p)
	}
	for i, resp := range responses {
		if batch[i].Error = resp.err; resp.err == nil {
			batch[i].Error = p.requests[i].store(resp.result, batch[i].Result)
		}
	}
	return err
}
