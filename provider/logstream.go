package provider

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Checkpoint is the last block whose logs a reader has applied.
type Checkpoint struct {
	Number uint64
	// Hash lets a later reader take back that block if it has left the chain. It is zero for a final block.
	Hash common.Hash
	// First keeps a reorg from taking back the logs of earlier blocks, which the reader never had.
	First uint64
}

// LogStep is the logs that take a reader to a checkpoint. Those that a reorg
// took back come first, newest first, with Removed set.
type LogStep struct {
	Logs    []types.Log
	Through Checkpoint
}

// SubscribeFilterLogs sends each matching log once, in order. A reorg sends the
// logs that it takes back with Removed set, and then those of the new branch.
// With a FromBlock above 0, it starts with the logs from that block on.
// See [Client.SubscribeNewHead] for the rest, and [Client.FollowLogs] to resume after a restart.
func (c *Client) SubscribeFilterLogs(ctx context.Context, q ethereum.FilterQuery, ch chan<- types.Log) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	s, err := c.newLogStream(ctx, cloneQuery(q), Checkpoint{})
	if err != nil {
		return nil, err
	}
	s.emit = func(ctx context.Context, step LogStep) error { return deliver(ctx, ch, step.Logs) }
	return c.subscription(s.cursor, s.take), nil
}

// FollowLogs is SubscribeFilterLogs for a reader that saves its place. Save each
// step's Through together with the effects of its logs, and pass the last one as
// after: nothing is then missed or repeated, even if the chain was reorganised
// meanwhile. With the zero Checkpoint it starts as a subscription does.
// It ends with an error, which is the context's if nothing else goes wrong.
func (c *Client) FollowLogs(ctx context.Context, q ethereum.FilterQuery, after Checkpoint) iter.Seq2[LogStep, error] {
	q = cloneQuery(q)
	return func(yield func(LogStep, error) bool) {
		s, err := c.newLogStream(ctx, q, after)
		if err == nil {
			s.emit = func(_ context.Context, step LogStep) error {
				if !yield(step, nil) {
					return errStopped
				}
				return nil
			}
			err = c.walk(ctx, s.cursor, s.take)
		}
		if err != nil {
			yield(LogStep{}, err)
		}
	}
}

// cloneQuery leaves the caller free to change its own.
func cloneQuery(q ethereum.FilterQuery) ethereum.FilterQuery {
	topics := q.Topics
	q.Addresses, q.Topics = slices.Clone(q.Addresses), nil
	for _, choices := range topics {
		q.Topics = append(q.Topics, slices.Clone(choices))
	}
	for _, block := range []**big.Int{&q.FromBlock, &q.ToBlock} {
		if *block != nil {
			*block = new(big.Int).Set(*block)
		}
	}
	return q
}

// logStream turns a cursor's steps into logs.
type logStream struct {
	client   *Client
	query    ethereum.FilterQuery // without its blocks
	from, to uint64
	cursor   *follow.Cursor
	emit     func(context.Context, LogStep) error

	// given holds what the reader has had of each block that a reorg could take back.
	given map[blockID][]types.Log
	// inherited is the last block whose logs the reader had before this stream, and first the first that it has had at all.
	inherited, first uint64
}

type blockID struct {
	number uint64
	hash   common.Hash
}

func (c *Client) newLogStream(ctx context.Context, q ethereum.FilterQuery, after Checkpoint) (*logStream, error) {
	s := &logStream{client: c, to: math.MaxUint64, given: map[blockID][]types.Log{}, inherited: after.Number, first: after.First}
	s.query.Addresses, s.query.Topics = q.Addresses, q.Topics
	for bound, block := range map[*uint64]*big.Int{&s.from: q.FromBlock, &s.to: q.ToBlock} {
		switch {
		case q.BlockHash != nil:
			return nil, errors.New("a stream of logs cannot have a BlockHash")
		case block == nil || block.Cmp(big.NewInt(int64(rpc.LatestBlockNumber))) == 0:
		case !block.IsUint64():
			return nil, errors.New("the FromBlock and ToBlock of a stream of logs must be numbers, or nil")
		default:
			*bound = block.Uint64()
		}
	}
	if s.from > s.to {
		return nil, errors.New("invalid block range: FromBlock is after ToBlock")
	}
	var err error
	if s.cursor, err = c.follower.Join(ctx); err != nil {
		return nil, err
	}
	// A node's word on the filter itself comes now, as with ethclient.
	if _, refusal := s.fetch(ctx, s.cursor.Tip()); ClassOf(refusal) == rotation.Answer {
		err = refusal
	} else if s.cursor.Leaps = true; after.Hash != (common.Hash{}) {
		s.cursor.Resume(after.Number, after.Hash)
	} else if after.Number > 0 || s.from > 0 {
		s.from = max(s.from, after.Number+1)
		err = s.cursor.Rewind(ctx, s.from-1)
	}
	if err != nil {
		s.cursor.Close()
		return nil, err
	}
	if after == (Checkpoint{}) {
		s.first = s.cursor.Tip().Number + 1
	}
	return s, nil
}

// fetch names the block by its hash, so that a node on another branch cannot answer for it.
func (s *logStream) fetch(ctx context.Context, b *follow.Block) ([]types.Log, error) {
	if b.Number < s.from || b.Number > s.to {
		return nil, nil
	}
	q := s.query
	q.BlockHash = &b.Hash
	r, err := s.client.logsRequest(q)
	if err != nil {
		return nil, err
	}
	r.piece, r.span, r.within, r.target = true, 1, &b.Hash, dialect.Target{At: dialect.AtNumber, Number: b.Number, First: b.Number, Numbered: true}
	logs, err := logsShape.of(ctx, s.client, s.client.call(ctx, r))
	if slices.ContainsFunc(logs, func(l types.Log) bool { return l.BlockHash != b.Hash }) {
		return nil, errors.New("the node ignores the blockHash of a filter")
	}
	return logs, err
}

func (s *logStream) take(ctx context.Context, step follow.Step) error {
	if step.Leap {
		return s.leap(ctx, step.Last())
	}
	blocks := slices.Concat(step.Removed, step.Added)
	logs, err := inParallel(ctx, len(blocks), func(ctx context.Context, i int) ([]types.Log, error) {
		b := blocks[i]
		if given, ok := s.given[blockID{b.Number, b.Hash}]; i < len(step.Removed) && (ok || b.Number > s.inherited || b.Number < s.first) {
			return given, nil
		}
		return s.fetch(ctx, b)
	})
	if err != nil {
		return err
	}
	s.first = min(s.first, step.Added[0].Number)
	out := LogStep{Through: Checkpoint{step.Last().Number, step.Last().Hash, s.first}}
	for i, b := range blocks {
		at, removed := blockID{b.Number, b.Hash}, i < len(step.Removed)
		if s.given[at] = logs[i]; removed {
			delete(s.given, at)
			slices.Reverse(logs[i])
		}
		for _, l := range logs[i] {
			// The reader may change its copy.
			l.Removed, l.Topics, l.Data = removed, slices.Clone(l.Topics), slices.Clone(l.Data)
			out.Logs = append(out.Logs, l)
		}
	}
	maps.DeleteFunc(s.given, func(at blockID, _ []types.Log) bool { return at.number+follow.Window < out.Through.Number })
	return s.emit(ctx, out)
}

// leap reads final blocks by range. If it fails part of the way, from keeps what it gave from being given again.
func (s *logStream) leap(ctx context.Context, to *follow.Block) error {
	q := s.query
	first, last := max(s.cursor.Tip().Number+1, s.from), min(to.Number, s.to)
	if first > last {
		return nil
	}
	q.FromBlock, q.ToBlock = new(big.Int).SetUint64(first), new(big.Int).SetUint64(last)
	for page, err := range s.client.ScanLogs(ctx, q) {
		if err == nil {
			err = s.emit(ctx, LogStep{page.Logs, Checkpoint{Number: page.To, First: s.first}})
		}
		if err != nil {
			return err
		}
		s.from = page.To + 1
	}
	return nil
}
