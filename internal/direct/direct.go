// Package direct gives ledgerconn and the gateway the parts of a provider.Client that users do not need:
// its single endpoints, to confirm one's word with another's, and its streams in the node's own JSON.
package direct

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
)

// Endpoints are a client's endpoints, known by their names.
type Endpoints interface {
	// Readers lists up to eight endpoints that can take a read now, best first.
	// It leaves out a costly tier while cheaper tiers have two.
	Readers() []string
	// Writers counts the endpoints that writes can go to, and reports whether they are private relays.
	Writers() (count int, private bool)
	// Ask makes one attempt at reads on one endpoint, and sets the result or error
	// of each. They travel in one request, so behind a load balancer one node answers all.
	Ask(ctx context.Context, endpoint string, calls []rpc.BatchElem)
	// Send is SendTransaction for one account's transactions, in the order of their nonces. It sends each
	// at most once to an endpoint, in as few requests as that takes. Those behind a request that failed are not sent.
	Send(ctx context.Context, txs []*types.Transaction, route Route) []Sent
	// OtherWrites counts the writes that the client has made other than through Send.
	OtherWrites() uint64
	// Demote keeps writes away from an endpoint for a while, if another can take them.
	Demote(endpoint, reason string)
	// WatchOutage has one function told whether there is an outage: now, and at each change. It must be quick.
	WatchOutage(func(outage bool))
	// FollowBlocks is provider.Client.FollowBlocks for a caller that checks what it finds, and so needs no whole blocks. Yield must not change txs.
	FollowBlocks(ctx context.Context, yield func(number uint64, txs []common.Hash) bool) error
	// FollowChain runs a ChainReader until ctx ends, or until it cannot go on.
	FollowChain(ctx context.Context, reader ChainReader) error
	// PollHead makes the streams look for a new block now.
	PollHead()
	// Matcher returns a test of whether a log has the addresses and topics of a query.
	Matcher(q ethereum.FilterQuery) func(*types.Log) bool
	// SubscribePending is SubscribePendingTransactions, or SubscribeFullPendingTransactions, for the node's own JSON.
	SubscribePending(ctx context.Context, full bool, ch chan<- []byte) (ethereum.Subscription, error)
	// WithoutQuorum undoes provider.WithQuorum.
	WithoutQuorum(context.Context) context.Context
	// Urgently marks the reads that a send waits for. They go ahead of others that wait for a rate limit.
	Urgently(context.Context) context.Context
}

// ChainReader is a reader of blocks and their logs that keeps its own place, and so can go on with another client.
type ChainReader interface {
	// Trail returns the latest blocks that it has had, oldest first. If there are none, its first step adds the head, without logs.
	Trail() []Block
	// Query returns the addresses and topics whose logs it needs of the blocks that are being read, if it needs any.
	Query() (q ethereum.FilterQuery, wanted bool)
	// Step takes back its latest blocks, which come without logs, and adds others. Both are oldest first. It must not change them.
	Step(removed, added []Block)
}

// Block is a block as a ChainReader gets it. In a trail, it needs only its number and the two hashes.
type Block struct {
	Number       uint64
	Hash, Parent common.Hash
	JSON         []byte // as a node gave it, with or without the hashes of its transactions
	Logs         []types.Log
}

// Route says where a write goes. The zero value is the best relay or, if there is none, the best endpoint.
type Route struct {
	// Avoid names the endpoints that get it only if no other can take it.
	Avoid []string
	// Public passes over the relays. Private refuses the write if there is no relay.
	Public, Private bool
	// Broadcast sends it to all that the route allows, at once.
	Broadcast bool
}

// ErrEarlierFailed is wrapped for a transaction that was not sent because one before it had failed.
var ErrEarlierFailed = errors.New("an earlier transaction of its account was not accepted")

// Sent is the result of one transaction's send. Endpoint is empty if it reached none.
type Sent struct {
	Endpoint string
	Err      error
}

// Handle is embedded in provider.Client. It has no exported method, so it adds nothing to that type's API.
type Handle struct{ endpoints Endpoints }

// NewHandle returns a Handle that holds the endpoints.
func NewHandle(endpoints Endpoints) Handle { return Handle{endpoints} }

func (h Handle) direct() Endpoints { return h.endpoints }

// Of returns the endpoints of a provider.Client.
func Of(client interface{ direct() Endpoints }) Endpoints { return client.direct() }
