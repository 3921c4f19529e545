package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"encoding/json/jsontext"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Params is all of a call's parameters as JSON, when it is the only argument: an
// array, or an object for a method that takes them by name.
type Params json.RawMessage

// IsRead reports whether the client knows a method to be safe to repeat.
func (c *RPC) IsRead(method string) bool {
	return call.NewRequest(c.pipeline.dialect, method, nil).IsRead()
}

// CallContext calls any method, as rpc.Client's does. A method that is not
// known to be a read is sent at most once, and its error has an [Outcome].
// A transaction that CometBFT's CheckTx refuses gives both its result and such an error.
func (c *RPC) CallContext(ctx context.Context, result any, method string, args ...any) error {
	r, err := newRequest(c.pipeline.dialect, result, method, args)
	if err != nil {
		return r.Refuse(err)
	}
	replies, _ := c.pipeline.dispatch(ctx, call.One(r))
	reply := replies[0]
	if reply.Result != nil && OutcomeOf(reply.Err) == Rejected {
		_ = storeResult(r, call.Success(reply.Result), result) // the refusal is the error that matters
	}
	return storeResult(r, reply, result)
}

// BatchCallContext sends calls in one request, as rpc.Client's does. Each
// element gets its own result or error. It returns an error only if the batch
// failed as a whole.
//
// Of a batch of reads, only those that failed are tried again, and one that is
// over an endpoint's limit is split. A batch that
// holds a write is sent at most once, and each write has its own [Outcome].
func (c *RPC) BatchCallContext(ctx context.Context, batch []rpc.BatchElem) error {
	var replies []call.Reply
	b, err := newBatch(c.pipeline.dialect, batch)
	if err != nil {
		replies, err = b.Refuse(err)
	} else {
		replies, err = c.pipeline.dispatch(ctx, b)
	}
	storeResults(b, replies, batch)
	return err
}

// newRequest returns a request even with an error, so that a write can report that it was not sent.
func newRequest(d *dialect.Dialect, result any, method string, args []any) (*call.Request, error) {
	r, err := encodeRequest(d, method, args)
	if v := reflect.ValueOf(result); result != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		err = fmt.Errorf("call result parameter must be pointer or nil interface: %T", result)
	}
	return r, err
}

func encodeRequest(d *dialect.Dialect, method string, args []any) (*call.Request, error) {
	if len(args) != 1 {
		return call.Encode(d, method, args...)
	}
	params, ok := args[0].(Params)
	if !ok {
		return call.Encode(d, method, args...)
	}
	kind := jsontext.Value(params).Kind()
	if len(params) > 0 && (kind != '[' && kind != '{' || !json.Valid(params)) {
		return call.NewRequest(d, method, nil), errors.New("the Params are not a JSON array or object")
	}
	return call.NewRequest(d, method, slices.Clone(params)), nil // a shared request can outlive its caller
}

// newBatch returns the whole batch even with an error, which is that of its first invalid element.
func newBatch(d *dialect.Dialect, elems []rpc.BatchElem) (call.Batch, error) {
	b := call.Batch{Requests: make([]*call.Request, len(elems)), Array: true}
	var invalid error
	for i, elem := range elems {
		r, err := newRequest(d, elem.Result, elem.Method, elem.Args)
		if err != nil && invalid == nil {
			invalid = fmt.Errorf("batch element %d: %w", i, err)
		}
		b.Requests[i] = r
	}
	return b, invalid
}

// storeResult decodes a reply into the caller's value, or returns the reply's error.
func storeResult(r *call.Request, reply call.Reply, into any) error {
	if reply.Err != nil {
		return reply.Err
	}
	var err error
	switch into := into.(type) {
	case nil:
	case *json.RawMessage:
		*into = slices.Clone(reply.Result)
	case json.Unmarshaler: // the result is valid JSON, which json.Unmarshal would check again
		err = into.UnmarshalJSON(slices.Clone(reply.Result))
	default:
		err = json.Unmarshal(reply.Result, into)
	}
	if err != nil && r.IsWrite() {
		return r.WriteError(Accepted, rotation.Local, "", err)
	}
	return err
}

func storeResults(b call.Batch, replies []call.Reply, elems []rpc.BatchElem) {
	for i, reply := range replies {
		elems[i].Error = storeResult(b.Requests[i], reply, elems[i].Result)
	}
}
