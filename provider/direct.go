package provider

import (
	"context"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/stream"
)

// directHandle is an alias so that the embedded field is not exported.
type directHandle = direct.Handle

// directEndpoints implements direct.Endpoints, which documents its methods.
type directEndpoints struct {
	pipeline *pipeline
	streams  *stream.Streams
}

const maxReaders = 8

func (d directEndpoints) Readers() []string {
	nodes := node.CheapestTiers(d.pipeline.router.Readers())
	var names []string
	for _, n := range nodes[:min(len(nodes), maxReaders)] {
		names = append(names, n.Name)
	}
	return names
}

func (d directEndpoints) Writers() (count int, private bool) {
	nodes := d.pipeline.pool.Nodes()
	relays := 0
	for _, n := range nodes {
		if n.WriteOnly {
			relays++
		}
	}
	if relays > 0 {
		return relays, true
	}
	return len(nodes), false
}

func (d directEndpoints) Ask(ctx context.Context, endpoint string, calls []rpc.BatchElem) {
	b, err := newBatch(d.pipeline.dialect, calls)
	b.Array, b.Endpoint, b.OneAttempt = len(calls) > 1, endpoint, true
	for _, r := range b.Requests {
		if !r.IsRead() {
			err = fmt.Errorf("%s is not a read", r.Name)
		}
	}
	if d.pipeline.pool.Named(endpoint) == nil {
		err = fmt.Errorf("%w: %s is not on the list", ErrUnavailable, endpoint)
	}
	var replies []call.Reply
	if err != nil {
		replies, _ = b.Refuse(err)
	} else {
		// The endpoint's own answer is wanted, so the stages above rotation.Do are left out.
		replies = d.pipeline.retry.Handle(ctx, b)
		d.pipeline.flights.Changed()
	}
	storeResults(b, replies, calls)
}

func (d directEndpoints) Send(ctx context.Context, txs []*types.Transaction, route direct.Route) []direct.Sent {
	b, err := d.pipeline.batchOfSends(txs)
	if err != nil {
		return slices.Repeat([]direct.Sent{{Err: err}}, len(txs))
	}
	b.Route, b.Ordered = route, true
	replies, _ := d.pipeline.dispatch(ctx, b)
	sent := make([]direct.Sent, len(txs))
	for i, reply := range replies {
		sent[i] = direct.Sent{Endpoint: reply.Endpoint, Err: reply.Err}
	}
	return sent
}

func (d directEndpoints) OtherWrites() uint64 { return d.pipeline.otherWrites.Load() }

func (d directEndpoints) Demote(endpoint, reason string) {
	if n := d.pipeline.pool.Named(endpoint); n != nil {
		n.WriteHealth.Demote(reason)
	}
}

func (d directEndpoints) WatchOutage(tell func(outage bool)) { d.pipeline.pool.Outage.Watch(tell) }

func (d directEndpoints) FollowBlocks(ctx context.Context, yield func(number uint64, txs []common.Hash) bool) error {
	return d.streams.FollowBlocks(ctx, false, func(b *follow.Block) bool { return yield(b.Number, b.Transactions) })
}

func (d directEndpoints) FollowChain(ctx context.Context, reader direct.ChainReader) error {
	return d.streams.FollowChain(ctx, reader)
}

func (d directEndpoints) PollHead() { d.streams.Follower.Refresh() }

func (directEndpoints) Matcher(q ethereum.FilterQuery) func(*types.Log) bool {
	return stream.FilterOf(q).Selects
}

func (d directEndpoints) SubscribePending(ctx context.Context, full bool, ch chan<- []byte) (ethereum.Subscription, error) {
	source := d.streams.PendingHashes
	if full {
		source = d.streams.PendingBodies
	}
	return stream.SubscribePending(ctx, source, stream.End, ch, func(result []byte) ([]byte, bool) { return result, true })
}

func (directEndpoints) WithoutQuorum(ctx context.Context) context.Context {
	return read.WithoutQuorum(ctx)
}

func (directEndpoints) Urgently(ctx context.Context) context.Context { return read.Urgently(ctx) }
