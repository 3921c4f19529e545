package provider

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/stream"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/provider/internal/write"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// pipeline is the parts of a client, wired together. docs/architecture.md describes them.
type pipeline struct {
	settings *settings.Client
	dialect  *dialect.Dialect
	group    *background.Group
	pool     *node.Pool
	heads    *heads.Tracker
	identity *chain.Identity
	health   chain.Health
	forks    *chain.Forks
	quirks   *verify.Quirks
	mined    *lru.Cache[common.Hash, struct{}] // transactions that the caller has seen in a block
	history  *write.History
	finder   *write.Finder
	router   read.Router
	flights  read.Flights
	store    *read.Store
	final    finalBlocks
	// otherWrites counts the writes that did not come from the transaction manager.
	otherWrites atomic.Uint64

	reads  call.Handler // the outer chain, from its first stage
	fetch  call.Handler // its stages below the cache
	retry  call.Handler // its last stage
	writes *write.Sender
}

// newPipeline connects to nothing.
func newPipeline(family Family, urls string, opts []Option) (*pipeline, error) {
	s, err := settings.New(opts)
	if err != nil {
		return nil, err
	}
	d, err := s.Dialect(string(family))
	if err != nil {
		return nil, err
	}
	p := &pipeline{settings: s, dialect: d, group: background.NewGroup(), history: write.NewHistory()}
	p.pool = node.NewPool(s, d, p.group)
	p.heads = heads.New(p.group, func() []*heads.Source { return chain.HeadSources(p.pool) })
	p.identity = &chain.Identity{Pool: p.pool, Heads: p.heads, Group: p.group, Dialect: d, Logger: s.Logger}
	p.identity.Require(s.Chain)
	p.health = chain.Health{Pool: p.pool, Identity: p.identity, Heads: p.heads, Dialect: d}
	p.forks = chain.NewForks(p.pool, p.heads, p.identity, p.group)
	p.quirks = verify.NewQuirks()
	p.mined = lru.NewCache[common.Hash, struct{}](8192)

	p.router = read.Router{Pool: p.pool, Heads: p.heads, RecipientFor: p.history.RecipientFor}
	p.retry = &read.Retry{Router: p.router}
	p.store, p.final.pipeline = read.NewStore(s.CacheSize, p.heads), p
	p.fetch = p.fetchChain()
	p.reads = p.outerChain(p.fetch)

	p.finder = &write.Finder{Pool: p.pool, Identity: p.identity, History: p.history, Dialect: d, Group: p.group}
	outcomes := write.Outcomes{Finder: p.finder, History: p.history, Heads: p.heads}
	p.writes = &write.Sender{Pool: p.pool, Identity: p.identity, Heads: p.heads, Group: p.group, Filters: write.NewFilters(), Outcomes: outcomes}

	if err := p.pool.Open(urls, p.attach, p.health.Probe); err != nil {
		p.group.Stop()
		return nil, err
	}
	return p, nil
}

// attach prepares a new endpoint for use.
func (p *pipeline) attach(n *node.Node) {
	p.health.Track(n)
	n.Reads = p.attemptChain(n)
	n.Writes = p.writeChain(n)
}

// outerChain returns the stages that a read passes once, above rotation.Do: those that may spare a request, and then fetch.
// Each line wraps the one before it, so a read meets them from the bottom up.
func (p *pipeline) outerChain(fetch call.Handler) call.Handler {
	h := fetch
	if !p.settings.Unchecked {
		h = &read.Coalesce{Next: h, Flights: &p.flights, Router: p.router, Timeout: p.settings.CallTimeout()}
		h = &read.Cache{Next: h, Store: p.store, Final: &p.final, Closed: p.group.Stopped}
	}
	h = &read.Quorum{Next: h, Router: p.router, Dialect: p.dialect}
	return h
}

// fetchChain returns the rest of the outer chain, from the bottom up.
func (p *pipeline) fetchChain() call.Handler {
	h := p.retry
	if p.settings.Proofs {
		h = &read.Proof{Next: h}
	} else if !p.settings.Unchecked {
		h = &read.CrossCheck{Next: h, Router: p.router}
	}
	h = &read.SplitRange{Next: h, Router: p.router, MaxReply: p.settings.MaxReply}
	h = &read.SplitBatch{Next: h, Router: p.router, Timeout: p.settings.CallTimeout()}
	return h
}

// attemptChain returns the stages that a read passes in each attempt on n, from the bottom up.
func (p *pipeline) attemptChain(n *node.Node) call.Handler {
	var h call.Handler = n
	h = &read.AutoBatch{Next: h, BatchLimit: &n.BatchLimit}
	h = &write.PendingNonce{Next: h, Node: n, History: p.history}
	h = &read.RecheckChain{Next: h, Node: n, Verifier: p.identity}
	if p.settings.Unchecked {
		return &read.VerifyChain{Next: h, Node: n, Verifier: p.identity}
	}
	h = read.NewIntegrity(h, n, p.pool, p.quirks)
	h = &read.ProveHead{Next: h, Node: n, Heads: p.heads, Pool: p.pool, Dialect: p.dialect, Mined: p.mined}
	h = &read.Preconfirmed{Next: h, Node: n, Heads: p.heads}
	h = &read.Freshness{Next: h, Node: n, Heads: p.heads, Pool: p.pool}
	if p.dialect.Header != "" {
		h = &read.Canonical{Next: h, Node: n, Forks: p.forks}
	}
	h = read.NewRequireBlock(h, n, p.heads)
	h = &read.VerifyChain{Next: h, Node: n, Verifier: p.identity}
	return h
}

// writeChain returns the stages that a write passes on n, from the bottom up. A
// stage here must call Next at most once. Those from package read check the
// reads that a caller has put in one batch with a write, and leave the write's outcome alone.
func (p *pipeline) writeChain(n *node.Node) call.Handler {
	var h call.Handler = n
	h = &read.RecheckChain{Next: h, Node: n, Verifier: p.identity}
	h = read.NewIntegrity(h, n, p.pool, p.quirks)
	h = &read.Preconfirmed{Next: h, Node: n, Heads: p.heads}
	h = &read.Freshness{Next: h, Node: n, Heads: p.heads, Pool: p.pool}
	h = &write.CheckResult{Next: h, Dialect: p.dialect, Redactor: n.Redactor}
	return h
}

// newStreams returns the subscriptions and log scans of an Ethereum client, which sit on top of the outer chain.
func (p *pipeline) newStreams() *stream.Streams {
	blocks := chain.Blocks{Reads: p.reads}
	listener := &chain.Listener{Pool: p.pool, Identity: p.identity, Heads: p.heads, Quirks: p.quirks, Logger: p.settings.Logger}
	logs := stream.Logs{Reads: p.reads, Router: p.router, MaxReply: p.settings.MaxReply}
	return &stream.Streams{
		Follower:      follow.New(p.group, blocks, listener, p.heads.Pace),
		Blocks:        blocks,
		Logs:          logs,
		BlockLogs:     stream.NewBlockLogs(blocks, logs, p.group, p.settings.Proofs),
		PendingHashes: &stream.Pending{Listener: listener, Group: p.group, Params: `["newPendingTransactions"]`},
		PendingBodies: &stream.Pending{Listener: listener, Group: p.group, Params: `["newPendingTransactions",true]`},
		Proofs:        p.settings.Proofs,
		Pool:          p.pool,
		Group:         p.group,
		Logger:        p.settings.Logger,
	}
}

// dispatch gives a batch to the outer chain if it holds only reads, and otherwise
// to the sender. It returns a reply for each request, and an error if the batch failed as a whole.
func (p *pipeline) dispatch(ctx context.Context, b call.Batch) ([]call.Reply, error) {
	switch {
	case len(b.Requests) == 0:
		return nil, errors.New("empty batch")
	case len(b.Requests) > call.MaxBatch:
		return b.Refuse(fmt.Errorf("a batch of %d calls is over the limit of %d", len(b.Requests), call.MaxBatch))
	case !b.Any(func(r *call.Request) bool { return !r.IsRead() }):
		replies := p.reads.Handle(ctx, b)
		return replies, call.BatchError(replies)
	}
	if _, quorum := read.QuorumOf(ctx); quorum && b.Any((*call.Request).IsRead) {
		return b.Refuse(errors.New("WithQuorum: a batch that holds a write goes to one endpoint, so its reads can have no quorum"))
	}
	if !b.Ordered && b.Any((*call.Request).IsWrite) {
		p.otherWrites.Add(1)
	}
	replies, err := p.writes.Send(ctx, b)
	p.flights.Changed()
	// On a development node, a write can change blocks that are already made.
	if b.Any(func(r *call.Request) bool { return r.IsWrite() && r.Method.Write == nil }) {
		p.store.Purge()
	}
	for i, r := range b.Requests {
		if failure := replies[i].Err; r.IsWrite() {
			p.settings.Emit(ctx, rotation.Event{
				Type:    rotation.Wrote,
				Kind:    call.One(r).Kind(),
				Class:   ClassOf(failure),
				Err:     failure,
				Outcome: OutcomeOf(failure).String(),
			})
		}
	}
	return replies, err
}

func (p *pipeline) close() {
	p.group.Stop()
	p.pool.Close()
	p.group.Wait()
}
