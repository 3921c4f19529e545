package provider

import (
	"cmp"
	"context"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// node is one endpoint.
type node struct {
	label, domain string
	spec          Endpoint
	wire          *wire.HTTP
	redactor      *endpoint.Redactor
	head          heads.Source

	identity   atomic.Pointer[identity]
	identifier shared[rotation.Verdict]
	heardAt    atomic.Int64 // Unix time of its last reply
	refusedAt  atomic.Int64 // Unix time at which it last would not name its head
}

func (c *Client) newNode(u *url.URL, spec Endpoint, label string) (*node, error) {
	n := &node{label: label, domain: cmp.Or(spec.Domain, endpoint.Domain(u)), spec: spec, redactor: endpoint.NewRedactor(u, spec.Header)}
	n.head.Ask = func(ctx context.Context) (uint64, error) { return c.checkHead(ctx, n) }
	n.head.Time = func(ctx context.Context) time.Time { return c.headTime(ctx, n) }
	var err error
	n.wire, err = wire.NewHTTP(wire.Config{
		URL: u, Header: spec.Header, TLS: c.cfg.tls, Dial: c.cfg.dial,
		ConnectTimeout: spec.Timeouts.Connect, MaxReply: c.cfg.maxReply, Redactor: n.redactor,
	})
	return n, err
}

// headless reports that the node does not name its head, so that its answers
// cannot be vetted. It is asked again now and then.
func (n *node) headless() bool {
	const askAgain = 30 // seconds
	at := n.refusedAt.Load()
	return at != 0 && time.Now().Unix()-at < askAgain
}

// parcel is what goes to an endpoint in one exchange.
type parcel struct {
	requests []*request
	batch    bool
	// once selects the wire that proves "not sent".
	once bool
}

// answer is what one endpoint made of one request.
type answer struct {
	rotation.Verdict
	result []byte
	from   *node
	// own is set if the endpoint replied to this request, not just to its parcel.
	own bool
	// doubt is set on a failure after which a write may still have happened.
	doubt bool
}

func failed(n *node, v rotation.Verdict, count int) []answer {
	answers := make([]answer, count)
	for i := range answers {
		answers[i] = answer{Verdict: v, from: n, doubt: !v.NotSent}
	}
	return answers
}

// exchange makes one round trip, and returns an answer for each request.
func (c *Client) exchange(ctx context.Context, n *node, p parcel) []answer {
	count := uint64(len(p.requests))
	first := c.ids.Add(count) - count + 1
	post := n.wire.Read
	if p.once {
		post = n.wire.Write
	}
	resp, v := post(ctx, p.encode(first))
	if v.Class != rotation.OK {
		return failed(n, v, len(p.requests))
	}
	n.heardAt.Store(time.Now().Unix())
	return c.interpret(n, p.requests, first, resp)
}

// ask is exchange for one read that the client makes for itself.
func (c *Client) ask(ctx context.Context, n *node, method, params string) answer {
	return c.exchange(ctx, n, parcel{requests: []*request{c.newRequest(method, []byte(params))}})[0]
}

func (p parcel) encode(firstID uint64) []byte {
	size := 2
	for _, r := range p.requests {
		size += len(r.name) + len(r.params) + 64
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
