package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
)

const (
	// maxTold bounds the bytes of logs that one feed remembers.
	maxTold = 32 << 20
	// recallTime bounds the reads of logs that a reorg has taken back.
	recallTime = 2 * time.Second
	// refusalMemory is how long filters without an address are refused once the endpoints have refused one.
	refusalMemory = 5 * time.Minute
)

// logFeed is what a feed of logs must remember to take them back.
type logFeed struct {
	matches func(*types.Log) bool
	// told holds its latest blocks, oldest first, and bytes the size of their logs.
	told  []toldBlock
	bytes int
}

type toldBlock struct {
	hash common.Hash
	logs []json.RawMessage
}

// encodedLogs holds the JSON of the logs that any feed has needed in one step.
type encodedLogs map[*types.Log]json.RawMessage

func (f *feed) matching(b direct.Block, encoded encodedLogs) (matched []json.RawMessage) {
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
	return matched
}

func sizeOf(items []json.RawMessage) (size int) {
	for _, item := range items {
		size += len(item)
	}
	return size
}

func (l *logFeed) remember(b direct.Block, matched []json.RawMessage) {
	l.told = append(l.told, toldBlock{b.Hash, matched})
	l.bytes += sizeOf(matched)
	for len(l.told) > maxTrail || l.bytes > maxTold && len(l.told) > 1 {
		l.forget(0)
	}
}

func (l *logFeed) forget(at int) {
	l.bytes -= sizeOf(l.told[at].logs)
	l.told = slices.Delete(l.told, at, at+1)
}

func (l *logFeed) find(block common.Hash) int {
	return slices.IndexFunc(l.told, func(t toldBlock) bool { return t.hash == block })
}

// takeBack tells the watchers that a block's logs are removed. As with a node, that
// includes watchers who came later, who may have read those logs with eth_getLogs.
func (f *feed) takeBack(b direct.Block, encoded encodedLogs) {
	if f.topic.kind != logs {
		return
	}
	had := f.matching(b, encoded)
	if at := f.logs.find(b.Hash); at >= 0 {
		had = f.logs.told[at].logs
		f.logs.forget(at)
	}
	removed := make([]json.RawMessage, len(had))
	for i, log := range had {
		removed[i] = bytes.Replace(log, []byte(`"removed":false`), []byte(`"removed":true`), 1)
	}
	f.push(removed...)
}

// withForgottenLogs reads the logs of the removed blocks that some feed does not remember, if a node still has them.
func (r chainReader) withForgottenLogs(removed []direct.Block) []direct.Block {
	if len(removed) == 0 {
		return nil
	}
	q, _ := r.Query()
	ctx, cancel := context.WithTimeout(r.ctx, recallTime)
	defer cancel()
	removed, _ = background.Map(ctx, removed, func(ctx context.Context, b direct.Block) (direct.Block, error) {
		if r.hub.anyLogFeed(func(f *feed) bool { return f.logs.find(b.Hash) < 0 }) {
			var err error
			b.Logs, err = r.client.FilterLogs(ctx, ethereum.FilterQuery{BlockHash: &b.Hash, Addresses: q.Addresses})
			if err != nil && r.ctx.Err() == nil {
				r.hub.log.Warn().Err(err).Uint64("block", b.Number).Msg("a reorg took back a block whose logs cannot be read, so a new filter is not told of them")
			}
		}
		return b, nil
	})
	return removed
}

func (h *Hub) anyLogFeed(test func(*feed) bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.feeds {
		if f.topic.kind == logs && test(f) {
			return true
		}
	}
	return false
}

// shedWidestFeed is for when the stream has been refused for long. If the endpoints refuse the query
// that the feeds share, it ends the feed that widens that most, so that one caller's filter does not hold up all others.
func (r chainReader) shedWidestFeed() {
	h, trail := r.hub, r.Trail()
	q, wanted := r.Query()
	if !wanted || len(trail) == 0 {
		return
	}
	tip := new(big.Int).SetUint64(trail[len(trail)-1].Number)
	q.FromBlock, q.ToBlock = tip, tip
	_, err := r.client.FilterLogs(r.ctx, q)
	refusal, refused := errors.AsType[rpc.Error](err)
	if !refused {
		return
	}
	err = fmt.Errorf("the endpoints refuse the logs of its filter: %w", refusal)
	h.mu.Lock()
	defer h.mu.Unlock()
	widest := 0
	for _, f := range h.feeds {
		widest = max(widest, f.topic.width())
	}
	if widest == anyAddress {
		h.wideRefusal, h.wideRefusedAt = err, time.Now()
	}
	h.endAll(func(f *feed) bool { return f.topic.kind == logs && f.topic.width() == widest }, err)
}
