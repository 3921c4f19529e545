package provider

import (
	"cmp"
	"context"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// node is one endpoint.
type node struct {
	label, domain string
	spec          Endpoint
	wire          wire.Transport
	way           wire.Config
	redactor      *endpoint.Redactor
	head          heads.Source
	writes        writeHealth

	identity   atomic.Pointer[identity]
	identifier oneAtATime[rotation.Verdict]
	heardAt    atomic.Int64 // Unix time of its last reply
	refusedAt  atomic.Int64 // Unix time at which it last would not name its head

	blocks     *lru.Cache[common.Hash, struct{}] // that it is known to have
	groups     groups                            // of reads that can share a batch
	batchLimit limit.Limit                       // in calls, of a caller's own batch
	rangeLimit limit.Limit                       // in blocks of logs
}

func (c *RPC) newNode(u *url.URL, spec Endpoint, label string) (*node, error) {
	n := &node{label: label, domain: cmp.Or(spec.Domain, endpoint.Domain(u)), spec: spec, redactor: endpoint.NewRedactor(u, spec.Header)}
	n.writes.logger = c.cfg.logger.With().Str("endpoint", label).Logger()
	n.blocks = lru.NewCache[common.Hash, struct{}](64)
	n.head.Ask = func(ctx context.Context) (uint64, error) { return c.checkHead(ctx, n) }
	n.head.Time = func(ctx context.Context) time.Time { return c.headTime(ctx, n) }
	n.way = wire.Config{
		URL: u, Header: spec.Header, TLS: c.cfg.tls, Dial: c.cfg.dial,
		ConnectTimeout: spec.Timeouts.Connect, MaxReply: c.cfg.maxReply, Redactor: n.redactor,
	}
	var err error
	n.wire, err = wire.New(n.way)
	return n, err
}

// headless reports that the node does not name its head, so that its answers
// cannot be vetted. It is asked again now and then.
func (n *node) headless() bool {
	const askAgain = 30 // seconds
	at := n.refusedAt.Load()
	return at != 0 && time.Now().Unix()-at < askAgain
}
