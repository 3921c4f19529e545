package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/big"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Checkpoint has the fields of provider.Checkpoint, which documents them.
type Checkpoint struct {
	Number uint64
	Hash   common.Hash
	First  uint64
}

// SubscribeLogs sends each log that matches.
func (s *Streams) SubscribeLogs(ctx context.Context, q ethereum.FilterQuery, ch chan<- types.Log) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	ls, err := s.openLogStream(ctx, CloneQuery(q), Checkpoint{}, false, follow.Lag{})
	if err != nil {
		return nil, err
	}
	ls.emit = func(ctx context.Context, logs []types.Log, _ Checkpoint) error { return deliver(ctx, ch, logs) }
	return s.subscribe(ls.cursor, ls.consume), nil
}

// FollowLogs gives yield the logs that lead to each checkpoint after the given one, until yield returns false.
func (s *Streams) FollowLogs(ctx context.Context, q ethereum.FilterQuery, after Checkpoint, depth uint64, yield func([]types.Log, Checkpoint) bool) error {
	lag := follow.Lag{Blocks: depth}
	if tag := call.BlockArg(q.ToBlock); tag == "safe" || tag == "finalized" {
		lag.Tag, q.ToBlock = tag, nil
	}
	ls, err := s.openLogStream(ctx, q, after, q.FromBlock != nil && q.FromBlock.Sign() == 0, lag)
	if err != nil {
		return err
	}
	ls.emit = func(_ context.Context, logs []types.Log, through Checkpoint) error {
		if !yield(logs, through) {
			return errStopped
		}
		return nil
	}
	return s.run(ctx, ls.cursor, refusalTimeout, ls.consume)
}

// CloneQuery returns a deep copy, which leaves the caller free to change its own.
func CloneQuery(q ethereum.FilterQuery) ethereum.FilterQuery {
	clone := ethereum.FilterQuery{BlockHash: q.BlockHash, Addresses: slices.Clone(q.Addresses)}
	for _, choices := range q.Topics {
		clone.Topics = append(clone.Topics, slices.Clone(choices))
	}
	if q.FromBlock != nil {
		clone.FromBlock = new(big.Int).Set(q.FromBlock)
	}
	if q.ToBlock != nil {
		clone.ToBlock = new(big.Int).Set(q.ToBlock)
	}
	return clone
}

// logStream turns a cursor's steps into logs.
type logStream struct {
	logs     Logs
	blocks   *BlockLogs
	filter   verify.Filter
	query    ethereum.FilterQuery // without its blocks
	from, to uint64               // the blocks whose logs are wanted
	cursor   *follow.Cursor
	emit     func(context.Context, []types.Log, Checkpoint) error

	// delivered holds what the reader has had of each block that a reorg could take back.
	delivered map[blockID][]types.Log
	// undelivered holds the logs that were fetched for a step which then failed.
	undelivered map[common.Hash][]types.Log
	// The reader had the logs of the blocks from first to resumedAt before this stream began.
	first, resumedAt uint64
}

type blockID struct {
	number uint64
	hash   common.Hash
}

// openLogStream starts a stream with no checkpoint and no FromBlock at the head, unless fromGenesis is set.
func (s *Streams) openLogStream(ctx context.Context, q ethereum.FilterQuery, after Checkpoint, fromGenesis bool, lag follow.Lag) (*logStream, error) {
	from, to, err := blockRange(q)
	if err != nil {
		return nil, err
	}
	cursor, err := s.Follower.Join(ctx, lag)
	if err != nil {
		return nil, err
	}
	cursor.MaySkip = true
	ls := &logStream{
		logs:      s.Logs,
		blocks:    s.BlockLogs,
		query:     ethereum.FilterQuery{Addresses: q.Addresses, Topics: q.Topics},
		from:      from,
		to:        to,
		cursor:    cursor,
		delivered: map[blockID][]types.Log{},
		first:     after.First,
		resumedAt: after.Number,
	}
	ls.filter = FilterOf(q)
	if err := ls.seek(ctx, after, fromGenesis); err != nil {
		cursor.Close()
		return nil, err
	}
	return ls, nil
}

func blockRange(q ethereum.FilterQuery) (from, to uint64, err error) {
	from, fromOK := blockNumber(q.FromBlock, 0)
	to, toOK := blockNumber(q.ToBlock, math.MaxUint64)
	switch {
	case q.BlockHash != nil:
		return 0, 0, errors.New("a stream of logs cannot have a BlockHash")
	case !fromOK || !toOK:
		return 0, 0, errors.New("the FromBlock and ToBlock of a stream of logs must be numbers, or nil; FollowLogs also takes safe and finalized as its ToBlock")
	case from > to:
		return 0, 0, errors.New("invalid block range: FromBlock is after ToBlock")
	}
	return from, to, nil
}

// blockNumber returns open for nil or "latest", and false for any other tag.
func blockNumber(block *big.Int, open uint64) (uint64, bool) {
	if block == nil || block.Cmp(big.NewInt(int64(rpc.LatestBlockNumber))) == 0 {
		return open, true
	}
	return block.Uint64(), block.IsUint64()
}

// seek moves the cursor from the head to where the reader starts.
func (ls *logStream) seek(ctx context.Context, after Checkpoint, fromGenesis bool) error {
	// If nodes refuse the filter itself, the caller hears of it now, as with ethclient.
	if _, err := ls.logs.atHeight(ctx, ls.query, ls.cursor.Tip().Number, call.ConfirmNever); call.ClassOf(err) == rotation.Answer {
		return err
	}
	switch {
	case after.Hash != (common.Hash{}):
		ls.cursor.Resume(after.Number, after.Hash)
	case after.Number > 0 || ls.from > 0 || fromGenesis:
		ls.from = max(ls.from, after.Number+1)
		if err := ls.cursor.Rewind(ctx, ls.from-1); err != nil {
			return err
		}
	}
	if after == (Checkpoint{}) {
		ls.first = ls.cursor.Tip().Number + 1
	}
	return nil
}

func (ls *logStream) fetch(ctx context.Context, b *follow.Block) ([]types.Log, error) {
	if b.Number < ls.from || b.Number > ls.to {
		return nil, nil
	}
	return ls.blocks.read(ctx, ls.query, ls.filter, b)
}

// fetchRemoved returns the logs that the reader has had of a block which left the chain.
func (ls *logStream) fetchRemoved(ctx context.Context, b *follow.Block) ([]types.Log, error) {
	logs, ok := ls.delivered[blockID{b.Number, b.Hash}]
	if !ok && ls.first <= b.Number && b.Number <= ls.resumedAt { // an earlier stream delivered them
		return ls.fetch(ctx, b)
	}
	return logs, nil
}

// fetchAdded keeps what it has fetched when one block fails, so that the step's next try has less to do.
func (ls *logStream) fetchAdded(ctx context.Context, blocks []*follow.Block) ([][]types.Log, error) {
	var (
		mu      sync.Mutex
		fetched = map[common.Hash][]types.Log{}
		failure error
	)
	added, _ := background.Map(ctx, blocks, func(ctx context.Context, b *follow.Block) ([]types.Log, error) {
		logs, ok := ls.undelivered[b.Hash]
		var err error
		if !ok {
			logs, err = ls.fetch(ctx, b)
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			fetched[b.Hash] = logs
		}
		failure = cmp.Or(failure, err)
		if errors.Is(err, rotation.ErrUnavailable) { // the rest would only wait as long
			return nil, err
		}
		return logs, nil
	})
	ls.undelivered = nil
	if failure != nil {
		ls.undelivered = fetched
	}
	return added, failure
}

func (ls *logStream) consume(ctx context.Context, step follow.Step) error {
	if step.Final {
		return ls.catchUpFinal(ctx, step.Last())
	}
	if step.Skipped {
		return ls.catchUpRecent(ctx, step.Last())
	}
	removed, err := background.Map(ctx, step.Removed, ls.fetchRemoved)
	if err != nil {
		return err
	}
	added, err := ls.fetchAdded(ctx, step.Added)
	if err != nil {
		return err
	}
	var out []types.Log
	for i, b := range step.Removed {
		delete(ls.delivered, blockID{b.Number, b.Hash})
		for _, log := range slices.Backward(removed[i]) {
			out = append(out, copyLog(log, true))
		}
	}
	for i, b := range step.Added {
		ls.delivered[blockID{b.Number, b.Hash}] = added[i]
		for _, log := range added[i] {
			out = append(out, copyLog(log, false))
		}
	}
	ls.first = min(ls.first, step.Added[0].Number)
	return ls.reach(ctx, step.Last(), out)
}

// reach gives the reader the logs that lead to a block.
func (ls *logStream) reach(ctx context.Context, last *follow.Block, out []types.Log) error {
	maps.DeleteFunc(ls.delivered, func(b blockID, _ []types.Log) bool { return b.number+follow.Window < last.Number })
	return ls.emit(ctx, out, Checkpoint{Number: last.Number, Hash: last.Hash, First: ls.first})
}

// copyLog returns a log that the reader may change.
func copyLog(log types.Log, removed bool) types.Log {
	log.Removed, log.Topics, log.Data = removed, slices.Clone(log.Topics), slices.Clone(log.Data)
	return log
}
