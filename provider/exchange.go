package provider

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// parcel is what goes to an endpoint in one exchange.
type parcel struct {
	requests []*request
	batch    bool
	// once selects the wire that proves "not sent".
	once bool
	// splits says that the caller will split it if it is too large.
	splits bool
	// batchable lets a lone request join a batch of others.
	batchable bool
	// oneAttempt keeps a read from being tried again.
	oneAttempt bool
	// avoid names the endpoints that a write goes to only if no other can take it.
	avoid []string
	// via, if set, replaces the endpoint's own transport.
	via wire.Transport
}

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

// payload is a result.
type payload struct {
	result []byte
	value  any    // what the request's decode made of it, if anything
	lent   []byte // the buffer that result is in, if that can be recycled
}

// answer is what one endpoint made of one request.
type answer struct {
	rotation.Verdict
	payload
	from *node
	// own is set if the endpoint replied to this request, not just to its parcel.
	own bool
	// doubt is set on a failure after which a write may still have happened.
	doubt bool
	// reverted is set on the one failure that shows the endpoint to have run the call.
	reverted bool
}

func failed(n *node, v rotation.Verdict, count int) []answer {
	answers := make([]answer, count)
	for i := range answers {
		answers[i] = answer{Verdict: v, from: n, doubt: !v.NotSent}
	}
	return answers
}

// exchange makes one round trip, and returns an answer for each request.
func (c *RPC) exchange(ctx context.Context, n *node, p parcel) []answer {
	if p.batchable {
		return []answer{c.batched(ctx, n, p.requests[0])}
	}
	count := uint64(len(p.requests))
	first := c.ids.Add(count) - count + 1
	decoded := !p.batch && p.requests[0].decode != nil
	resp, v := cmp.Or(p.via, n.wire).Exchange(ctx, wire.Request{
		Body: p.encode(first), Once: p.once, Lend: decoded, MaxReply: p.requests[0].maxReply, FirstID: first, EndID: first + count,
	})
	if v.Class != rotation.OK {
		return failed(n, v, len(p.requests))
	}
	n.heardAt.Store(time.Now().Unix())
	switch {
	case resp.NotSent:
		v = checkFailure("opening a WebSocket", c.judgeFailure(n, p.requests[0], jsonrpc.ErrorIn(resp.Body), resp).Verdict)
		v.NotSent = true
		return failed(n, v, len(p.requests))
	case !decoded:
		return c.interpret(n, p.requests, first, resp, nil)
	}
	answers := c.interpret(n, p.requests, first, resp, p.requests[0].decode)
	answers[0].lent = resp.Body
	return answers
}

// query is exchange for one read that the client makes for itself.
func query[T any](ctx context.Context, c *RPC, n *node, q dialect.Query[T]) (value T, ok bool, a answer) {
	a = c.exchange(ctx, n, parcel{requests: []*request{c.newRequest(q.Method, []byte(q.Params))}})[0]
	if a.Class == rotation.OK {
		value, ok = q.Read(a.result)
	}
	return value, ok, a
}

func (p parcel) encode(firstID uint64) []byte {
	size := 2
	for _, r := range p.requests {
		size += len(r.name) + len(r.params) + 52
	}
	body := make([]byte, 0, size)
	if !p.batch {
		return jsonrpc.AppendRequest(body, firstID, p.requests[0].name, p.requests[0].params)
	}
	separator := byte('[')
	for i, r := range p.requests {
		body = jsonrpc.AppendRequest(append(body, separator), firstID+uint64(i), r.name, r.params)
		separator = ','
	}
	return append(body, ']')
}
