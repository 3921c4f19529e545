package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const maxBatch = 10_000

var errEmptyBatch = errors.New("empty batch")

// request is one JSON-RPC call.
type request struct {
	name   string
	params []byte
	method *dialect.Method
	target dialect.Target
	signed *dialect.Signed // if it is a write that carries a transaction
	// decode, if set, reads the result in the same pass as its envelope.
	decode jsonrpc.ResultReader
	// piece is set on a read of logs that has been cut to size, and span to its blocks, if they are known.
	piece bool
	span  uint64
	// within is set on a read of one block's logs. Some nodes answer for a block that they lack with an empty list.
	within   *common.Hash
	maxReply int64 // replaces the client's, if set
}

func (c *RPC) newRequest(name string, params []byte) *request {
	m, _ := c.dialect.Method(name)
	return &request{name: name, params: params, method: m, target: m.Target(params), signed: m.SignedIn(params)}
}

func (r *request) isWrite() bool { return r.method.Access == dialect.Write }

func (r *request) isRead() bool {
	return r.method.Access == dialect.Read || r.method.Access == dialect.PoolRead
}

// refuse is the error of a request that was stopped before any attempt.
func (r *request) refuse(err error) error {
	if r.isWrite() {
		return r.writeError(NotSent, ClassOf(err), nil, err)
	}
	return err
}

// response is what the caller gets for one request.
type response struct {
	payload
	err error
	// oversize is set if the request was refused for its parcel's size, and that parcel can be split.
	oversize bool
}

func resultOf(result []byte) response { return response{payload: payload{result: result}} }

// kind names a parcel in events and errors, and groups it with those that take as long.
func (p parcel) kind() string {
	switch n := len(p.requests); {
	case !p.batch && p.requests[0].method.Access == dialect.Read: // a name from the table
		return p.requests[0].name
	case !p.batch:
		return text.Clean(p.requests[0].name, 64)
	case n <= 10:
		return "batch"
	case n <= 100:
		return "batch of over 10"
	default:
		return "batch of over 100"
	}
}

func (p parcel) heavy() bool {
	return len(p.requests) > 100 || slices.ContainsFunc(p.requests, func(r *request) bool { return r.method.Heavy })
}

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
			if failure := responses[i].err; r.isWrite() {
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

// prepare returns a request even with an error, so that a write can say that it was not sent.
func (c *RPC) prepare(result any, method string, args []any) (*request, error) {
	var (
		params []byte
		err    error
	)
	if args != nil {
		params, err = encodeArgs(args)
	}
	if v := reflect.ValueOf(result); result != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		err = fmt.Errorf("call result parameter must be pointer or nil interface: %T", result)
	}
	return c.newRequest(method, params), err
}

// store decodes a result into the caller's value.
func (r *request) store(raw []byte, into any) error {
	var err error
	switch into := into.(type) {
	case nil:
	case *json.RawMessage: // raw is valid JSON, and nobody else's
		*into = raw
	case json.Unmarshaler:
		err = into.UnmarshalJSON(raw)
	default:
		err = json.Unmarshal(raw, into)
	}
	if err != nil && r.isWrite() {
		return r.writeError(Accepted, rotation.Local, nil, err)
	}
	return err
}
