package provider

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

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
	// sentTo is the name of the endpoint that a write went to.
	sentTo string
}

func resultOf(result []byte) response { return response{payload: payload{result: result}} }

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
