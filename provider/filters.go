package provider

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// filters knows which node holds each filter.
type filters struct {
	mu   sync.Mutex
	byID lru.BasicLRU[string, filter]
}

type filter struct {
	holder *node
	id     []byte // as that node knows it
}

func newFilters() *filters { return &filters{byID: lru.NewBasicLRU[string, filter](maxRemembered)} }

func (r *request) usesFilter() bool {
	return r.method.Access == dialect.FilterUse
}

// route returns the node that holds the parcel's filters, if any, and the
// parcel with that node's own ids.
func (f *filters) route(p parcel) (parcel, *node, error) {
	if !slices.ContainsFunc(p.requests, (*request).usesFilter) {
		return p, nil, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var holder *node
	p.requests = slices.Clone(p.requests)
	for i, r := range p.requests {
		name := jsonrpc.String(jsonrpc.Param(r.params, 0))
		known, ok := f.byID.Get(name)
		if !ok || !r.usesFilter() {
			continue
		}
		if holder != nil && holder != known.holder {
			return p, nil, errors.New("the filters of this batch are on different endpoints: poll them apart")
		}
		holder = known.holder
		routed := *r
		var err error
		if routed.params, err = jsonrpc.EditParam(r.params, 0, func(jsontext.Value) (jsontext.Value, error) { return known.id, nil }); err != nil {
			return p, nil, err
		}
		p.requests[i] = &routed
	}
	return p, holder, nil
}

// conclude is the response to a call that is not a write, in a parcel that was sent once.
func (f *filters) conclude(kind string, r *request, a answer) response {
	switch {
	case a.Class == rotation.OK && r.method.Access == dialect.FilterNew:
		return resultOf(f.add(a))
	case a.Class.Final() || a.Class.Tentative():
		return response{payload: a.payload, err: a.Err}
	}
	var err error = &rotation.Error{
		Kind: kind, Budget: 1, Class: a.Class, Cause: a.Err,
		Attempts: []rotation.Attempt{{Endpoint: a.from.label, Class: a.Class, Err: a.Err}},
	}
	if r.usesFilter() && a.doubt {
		err = fmt.Errorf("%w: %w", ErrFilterLost, err)
	}
	return response{err: withCode(err)}
}

// add returns the id for the caller: the node's, unless another node has used the same.
func (f *filters) add(a answer) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := jsonrpc.String(a.result)
	if other, taken := f.byID.Peek(name); name == "" || taken && other.holder != a.from {
		name = string(rpc.NewID())
	}
	f.byID.Add(name, filter{a.from, slices.Clone(a.result)})
	return []byte(strconv.Quote(name))
}
