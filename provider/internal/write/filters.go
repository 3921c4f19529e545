package write

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"encoding/json/jsontext"

	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ErrFilterLost is provider.ErrFilterLost.
var ErrFilterLost = errors.New("filter lost")

// Filters knows which endpoint holds each filter, as a filter's id means nothing to any other.
type Filters struct {
	mu   sync.Mutex
	byID lru.BasicLRU[string, filter] // by the id that the caller has
}

type filter struct {
	holder *node.Node
	id     []byte // as the holder knows it, in JSON
}

// NewFilters returns a Filters that knows none.
func NewFilters() *Filters { return &Filters{byID: lru.NewBasicLRU[string, filter](maxRemembered)} }

func usesFilter(r *call.Request) bool { return r.Method.Access == dialect.FilterUse }

// route returns the batch with the holder's own filter ids, and that holder. It is nil if the batch uses no known filter.
func (f *Filters) route(b call.Batch) (call.Batch, *node.Node, error) {
	if !b.Any(usesFilter) {
		return b, nil, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var holder *node.Node
	b.Requests = slices.Clone(b.Requests)
	for i, r := range b.Requests {
		known, ok := f.byID.Get(jsonrpc.String(jsonrpc.Param(r.Params, 0)))
		if !ok || !usesFilter(r) {
			continue
		}
		if holder != nil && holder != known.holder {
			return b, nil, errors.New("the filters of this batch are on different endpoints: poll them apart")
		}
		holder = known.holder
		params, err := jsonrpc.EditParam(r.Params, 0, func(jsontext.Value) (jsontext.Value, error) { return known.id, nil })
		if err != nil {
			return b, nil, err
		}
		routed := *r
		routed.Params = params
		b.Requests[i] = &routed
	}
	return b, holder, nil
}

// finish returns the caller's reply to a filter call, or to a read that was in a batch with a write or a filter call.
func (f *Filters) finish(n *node.Node, b call.Batch, r *call.Request, reply call.Reply) call.Reply {
	switch {
	case reply.Class == rotation.OK && r.Method.Access == dialect.FilterNew:
		return call.Success(f.add(n, reply.Result))
	case reply.Class.Final() || reply.Class.Tentative():
		return reply
	}
	var err error = &rotation.Error{
		Kind:     b.Kind(),
		Attempts: []rotation.Attempt{{Endpoint: n.Name, Class: reply.Class, Err: reply.Err}},
		Budget:   1,
		Class:    reply.Class,
		Cause:    reply.Err,
	}
	if usesFilter(r) && reply.InDoubt { // the node may have handed out events that never arrived
		err = fmt.Errorf("%w: %w", ErrFilterLost, err)
	}
	return call.Failure(err)
}

// add remembers a new filter, and returns its id for the caller. That is the holder's, unless another endpoint has used the same.
func (f *Filters) add(holder *node.Node, id []byte) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := jsonrpc.String(id)
	if other, taken := f.byID.Peek(name); name == "" || taken && other.holder != holder {
		name = string(rpc.NewID())
	}
	f.byID.Add(name, filter{holder, slices.Clone(id)}) // a copy, so that the rest of the response can be freed
	return []byte(strconv.Quote(name))
}
