package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/direct"
)

const (
	// maxTrail is one more than the deepest reorg that a stream follows.
	maxTrail = 257
	// maxAddresses is the most that nodes take in one filter.
	maxAddresses = 1000
	// maxCatchUp bounds the time that a poll waits for the newest block.
	maxCatchUp = 3 * time.Second
)

// chainReader implements direct.ChainReader for one run of the source. Once that has been stopped, it changes nothing.
type chainReader struct {
	hub     *Hub
	stopped <-chan struct{}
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

func (r chainReader) Step(removed int, added []direct.Block) {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-r.stopped:
		return
	default:
	}
	first := len(h.trail) == 0 // which is the head from before anyone watched
	kept := max(len(h.trail)-removed, 0)
	gone := slices.Clone(h.trail[kept:])
	h.trail = h.trail[:kept]
	for _, b := range added {
		h.trail = append(h.trail, direct.Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent})
	}
	h.trail = h.trail[max(len(h.trail)-maxTrail, 0):]
	close(h.moved)
	h.moved = make(chan struct{})
	if first {
		return
	}
	encoded := map[*types.Log]json.RawMessage{}
	for _, f := range h.feeds {
		for _, b := range gone {
			f.takeBack(b.Hash)
		}
		for _, b := range added {
			f.add(b, encoded)
		}
	}
}

// logFeed is what a feed of logs must remember to take them back.
type logFeed struct {
	matches func(*types.Log) bool
	blocks  uint64 // that it has had
	// told holds the logs of the blocks that had any, and that a reorg could still take back.
	told []toldBlock
}

type toldBlock struct {
	hash common.Hash
	// ordinal is its place among the feed's blocks, from 0.
	ordinal uint64
	logs    []json.RawMessage
}

func (f *feed) pushAll(items ...json.RawMessage) {
	for w := range f.watchers {
		w.push(items)
	}
}

// add tells the watchers of a block. Encoded holds the logs that other feeds have needed.
func (f *feed) add(b direct.Block, encoded map[*types.Log]json.RawMessage) {
	switch f.topic.kind {
	case heads:
		f.pushAll(headerOf(b.JSON))
	case blockHashes:
		f.pushAll(strconv.AppendQuote(nil, b.Hash.Hex()))
	case logs:
		var matched []json.RawMessage
		for i := range b.Logs {
			log := &b.Logs[i]
			if b.Number < f.topic.from || b.Number > f.topic.to || !f.logs.matches(log) {
				continue
			}
			if encoded[log] == nil {
				encoded[log], _ = json.Marshal(log) // it was decoded from JSON
			}
			matched = append(matched, encoded[log])
		}
		f.logs.remember(b.Hash, matched)
		f.pushAll(matched...)
	case pendingHashes, pendingBodies:
	}
}

func (l *logFeed) remember(block common.Hash, matched []json.RawMessage) {
	if len(matched) > 0 {
		l.told = append(l.told, toldBlock{block, l.blocks, matched})
	}
	l.blocks++
	// Reorgs use up ordinals too, so this keeps more than the trail's length.
	l.told = slices.DeleteFunc(l.told, func(t toldBlock) bool { return t.ordinal+2*maxTrail < l.blocks })
}

// takeBack tells those who had a block's logs that they are removed, in the order in which geth does.
func (f *feed) takeBack(block common.Hash) {
	at := slices.IndexFunc(f.logs.told, func(t toldBlock) bool { return t.hash == block })
	if at < 0 {
		return
	}
	told := f.logs.told[at]
	f.logs.told = slices.Delete(f.logs.told, at, at+1)
	removed := make([]json.RawMessage, len(told.logs))
	for i, log := range told.logs {
		removed[i] = bytes.Replace(log, []byte(`"removed":false`), []byte(`"removed":true`), 1)
	}
	for w := range f.watchers {
		if w.since <= told.ordinal {
			w.push(removed)
		}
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
