package hub

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	// maxTrail is one more than the deepest reorg that a stream follows.
	maxTrail = 257
	// maxAddresses is the most that nodes take in one filter.
	maxAddresses = 1000
	// maxCatchUp bounds the time that a poll waits for the newest block.
	maxCatchUp = 3 * time.Second
	// Before a step of catchUpBlocks or more, readers that are behind get readerPatience.
	catchUpBlocks, readerPatience = 8, 5 * time.Second
)

// chainReader implements direct.ChainReader for one run of the source. Once that has been stopped, it changes nothing.
type chainReader struct {
	hub    *Hub
	client *provider.Client
	ctx    context.Context // ends when it is stopped
}

func (r chainReader) Trail() []direct.Block {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	return slices.Clone(r.hub.trail)
}

// Query is one filter that covers those of all watchers.
func (r chainReader) Query() (q ethereum.FilterQuery, wanted bool) {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	addresses := map[common.Address]bool{}
	for _, f := range r.hub.feeds {
		if f.topic.kind != logs {
			continue
		}
		for _, address := range f.topic.query.Addresses {
			addresses[address] = true
		}
		if len(f.topic.query.Addresses) == 0 || len(addresses) > maxAddresses {
			return q, true
		}
	}
	q.Addresses = slices.SortedFunc(maps.Keys(addresses), common.Address.Cmp)
	return q, len(addresses) > 0
}

func (r chainReader) Step(removed, added []direct.Block) {
	h := r.hub
	removed = r.withForgottenLogs(removed)
	if len(added) >= catchUpBlocks {
		r.awaitReaders()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	first := len(h.trail) == 0 // which is the head from before anyone watched
	h.trail = h.trail[:max(len(h.trail)-len(removed), 0)]
	for _, b := range added {
		h.trail = append(h.trail, direct.Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent})
	}
	h.trail = h.trail[max(len(h.trail)-maxTrail, 0):]
	close(h.moved)
	h.moved = make(chan struct{})
	if first {
		return
	}
	encoded := encodedLogs{}
	for _, f := range h.feeds {
		f.dropSlowReaders()
		for _, b := range removed {
			f.takeBack(b, encoded)
		}
		for _, b := range added {
			f.add(b, encoded)
		}
	}
}

// awaitReaders gives readers a moment to take what the last step gave them, as catching up is faster than any chain.
func (r chainReader) awaitReaders() {
	anyBehind := func() bool {
		r.hub.mu.Lock()
		defer r.hub.mu.Unlock()
		for _, f := range r.hub.feeds {
			for w := range f.watchers {
				if w.tooFarBehind() {
					return true
				}
			}
		}
		return false
	}
	ctx, cancel := context.WithTimeout(r.ctx, readerPatience)
	defer cancel()
	for ctx.Err() == nil && anyBehind() {
		background.Sleep(ctx, 20*time.Millisecond)
	}
}

// add tells the watchers of a block.
func (f *feed) add(b direct.Block, encoded encodedLogs) {
	switch f.topic.kind {
	case heads:
		f.push(headerOf(b.JSON))
	case blockHashes:
		f.push(strconv.AppendQuote(nil, b.Hash.Hex()))
	case logs:
		matched := f.matching(b, encoded)
		f.logs.remember(b, matched)
		f.push(matched...)
	case pendingHashes, pendingBodies:
	}
}

// headerOf leaves out the members of a block that a node's notification does not have.
func headerOf(block []byte) json.RawMessage {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(block, &members) // the stream has parsed it
	for _, name := range []string{"transactions", "uncles", "withdrawals", "size", "totalDifficulty"} {
		delete(members, name)
	}
	header, _ := json.Marshal(members)
	return header
}

// CatchUp waits a little for the watcher to be told of the chain's newest block, so that a poll is as fresh as one of a
// node. It shares a recent reading of the head with other polls, unless that is older than notBefore.
func (w *Watcher) CatchUp(ctx context.Context, notBefore time.Time) {
	h := w.hub
	h.mu.Lock()
	client := h.client
	h.mu.Unlock()
	if client == nil || w.feed.topic.source() != blocks {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxCatchUp)
	defer cancel()
	// If the head cannot be read or reached, a later poll gets those blocks.
	head, _ := h.head.Get(ctx, time.Now(), min(time.Since(notBefore), time.Second), client.BlockNumber)
	_ = h.reach(ctx, max(head, client.Status().Head))
}

// reach waits until the trail has a block, and ends at a number or above.
func (h *Hub) reach(ctx context.Context, number uint64) error {
	for {
		h.mu.Lock()
		client, moved, started := h.client, h.moved, len(h.trail) > 0
		reached := started && h.trail[len(h.trail)-1].Number >= number
		h.mu.Unlock()
		switch {
		case reached:
			return nil
		case client == nil:
			return ErrClosed
		case started:
			direct.Of(client).PollHead()
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
