// Package node holds a client's endpoints. A Node is the only way to the wire:
// it sends requests, classifies the replies, and keeps what has been learnt
// about its endpoint. A Pool is the list of nodes, with the rotor that chooses among them.
//
// Every request counts against the endpoint's RateLimit. rotation.Do counts
// those of an attempt, and [Check] and [Poll] those that the client makes for itself.
package node

import (
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Node is one endpoint. It is safe for concurrent use.
type Node struct {
	*settings.Resolved
	Redactor *endpoint.Redactor

	// Reads and Writes run one attempt on this endpoint. Each is a chain of
	// stages that ends in the Node itself. They are set before the Node is used.
	Reads, Writes call.Handler

	Head        heads.Source
	BatchLimit  limit.Limit // in calls, of a caller's own batch
	RangeLimit  limit.Limit // in blocks of logs
	WriteHealth WriteHealth
	Catches     Catches
	LogTrust    LogTrust
	Bill        Bill
	// Identifying lets all who need the endpoint's chain share one request for it.
	Identifying background.Single[rotation.Verdict]

	pool       *Pool
	dialect    *dialect.Dialect
	wireConfig wire.Config
	transport  wire.Transport
	lastID     atomic.Uint64

	batches       batchSupport
	writeBatches  writeBatches
	identity      atomic.Pointer[identity]
	repliedAt     atomic.Int64 // Unix time of the last reply
	headRefusedAt atomic.Int64 // Unix time at which it last would not give its head, or 0
}

func newNode(p *Pool, e *settings.Resolved) (*Node, error) {
	n := &Node{Resolved: e, Redactor: endpoint.NewRedactor(e.Parsed, e.Header), pool: p, dialect: p.dialect}
	n.WriteHealth.logger = p.settings.Logger.With().Str("endpoint", e.Name).Logger()
	n.Catches.logger = n.WriteHealth.logger
	n.wireConfig = wire.Config{
		URL:            e.Parsed,
		Header:         e.Header,
		TLS:            p.settings.TLS,
		Dial:           p.settings.Dial,
		ConnectTimeout: e.Timeouts.Connect,
		MaxReply:       p.settings.MaxReply,
		Redactor:       n.Redactor,
		Memory:         p.memory.ForEndpoint(),
		AlwaysReady:    e.WriteOnly,
	}
	var err error
	n.transport, err = wire.New(n.wireConfig)
	return n, err
}

// Disconnects counts the connections that were lost. When it changes, another server may be answering at the URL.
func (n *Node) Disconnects() uint64 { return n.transport.Disconnects() }

// HidesHead reports that the endpoint has lately refused to give its head, so
// that its replies cannot be checked for freshness.
func (n *Node) HidesHead() bool {
	const askAgainAfter = 30 * time.Second
	at := n.headRefusedAt.Load()
	return at != 0 && since(at) < askAgainAfter
}

// SetHidesHead records whether the endpoint has just refused to give its head.
func (n *Node) SetHidesHead(refused bool) {
	var at int64
	if refused {
		at = time.Now().Unix()
	}
	n.headRefusedAt.Store(at)
}

// FreshFirst is the rank that puts an endpoint last while its head is suspect.
func FreshFirst(n *Node) rotation.Rank {
	if n.Head.Suspect() {
		return rotation.LastResort
	}
	return rotation.Neutral
}

func since(unix int64) time.Duration { return time.Since(time.Unix(unix, 0)) }
