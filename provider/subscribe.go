package provider

import (
	"context"
	"iter"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/stream"
)

// SubscribeNewHead sends each new block's header once, in order. After a reorg
// it sends the new branch from its first block.
//
// Like every subscription here, it works on any list: over WebSocket if there
// is such a URL, and otherwise by polling. It outlasts failovers and outages,
// and fills the gap afterwards. A slow reader falls behind, and loses nothing.
// It ends with an error on Close, on a reorg over 256 blocks deep ([ErrReorg]),
// and when every endpoint refuses what it asks for 2 minutes. The context bounds only this call.
func (c *Client) SubscribeNewHead(ctx context.Context, ch chan<- *types.Header) (ethereum.Subscription, error) {
	return c.streams.SubscribeHeads(ctx, ch)
}

// SubscribeTransactionReceipts sends the receipts of each new block that has
// any of the transactions, or any at all if q names none. A transaction that a
// reorg moves gets a second receipt. See [Client.SubscribeNewHead] for the rest.
func (c *Client) SubscribeTransactionReceipts(ctx context.Context, q *ethereum.TransactionReceiptsQuery, ch chan<- []*types.Receipt) (ethereum.Subscription, error) {
	var hashes []common.Hash
	if q != nil {
		hashes = q.TransactionHashes
	}
	return c.streams.SubscribeReceipts(ctx, hashes, ch)
}

// SubscribeFilterLogs sends each matching log once, in order. A reorg sends the
// logs that it takes back with Removed set, and then those of the new branch.
// With a FromBlock above 0, it starts with the logs from that block on.
// See [Client.SubscribeNewHead] for the rest, and [Client.FollowLogs] to resume after a restart.
func (c *Client) SubscribeFilterLogs(ctx context.Context, q ethereum.FilterQuery, ch chan<- types.Log) (ethereum.Subscription, error) {
	return c.streams.SubscribeLogs(ctx, q, ch)
}

// SubscribePendingTransactions sends the hash of each transaction that enters one node's pool. It needs a WebSocket URL.
//
// It moves to another such endpoint if the socket breaks, and what arrives meanwhile is missed, as no pool can be replayed.
// A hash comes once, unless 65,536 others have come since. It ends with an error on Close, and when its reader is 16,384 behind.
func (c *Client) SubscribePendingTransactions(ctx context.Context, ch chan<- common.Hash) (ethereum.Subscription, error) {
	return stream.SubscribePending(ctx, c.streams.PendingHashes, stream.KeepWaiting, ch, dialect.Hash)
}

// SubscribeFullPendingTransactions is SubscribePendingTransactions for whole
// transactions, which not every node offers. It leaves out those of types that go-ethereum does not know.
func (c *Client) SubscribeFullPendingTransactions(ctx context.Context, ch chan<- *types.Transaction) (ethereum.Subscription, error) {
	return stream.SubscribePending(ctx, c.streams.PendingBodies, stream.KeepWaiting, ch, func(result []byte) (*types.Transaction, bool) {
		tx := new(types.Transaction)
		return tx, tx.UnmarshalJSON(result) == nil
	})
}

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

// FollowOption adjusts one call of FollowLogs.
type FollowOption func(*following)

type following struct{ depth uint64 }

// Confirmations holds a block's logs back until the chain has n blocks from that one on, itself included. The default is 1.
func Confirmations(n uint64) FollowOption {
	return func(f *following) { f.depth = max(n, 1) - 1 }
}

// FollowLogs is SubscribeFilterLogs for a reader that saves its place. Save each
// step's Through together with the effects of its logs, and pass the last one as
// after: nothing is then missed or repeated, even if the chain was reorganised
// meanwhile. With the zero Checkpoint it starts at FromBlock, which may be 0, or at the head if that is nil.
// It ends with an error, which is the context's if nothing else goes wrong.
//
// To get logs only once a reorg is unlikely, pass [Confirmations], or set ToBlock to
// rpc.SafeBlockNumber or rpc.FinalizedBlockNumber. The head then means the newest block that qualifies.
func (c *Client) FollowLogs(ctx context.Context, q ethereum.FilterQuery, after Checkpoint, opts ...FollowOption) iter.Seq2[LogStep, error] {
	q = stream.CloneQuery(q) // now, as the caller may change q before it ranges
	var settings following
	for _, apply := range opts {
		apply(&settings)
	}
	return func(yield func(LogStep, error) bool) {
		err := c.streams.FollowLogs(ctx, q, stream.Checkpoint(after), settings.depth, func(logs []types.Log, through stream.Checkpoint) bool {
			return yield(LogStep{Logs: logs, Through: Checkpoint(through)}, nil)
		})
		if err != nil {
			yield(LogStep{}, err)
		}
	}
}

// BlockSummary is a block by the node's own word, which holds on every chain.
// types.Header.Hash does not, where headers have members of their own.
type BlockSummary struct {
	Number       uint64
	Hash, Parent common.Hash
	Transactions []common.Hash // nil if the node does not list them
}

// FollowBlocks yields the newest block, and then each that [Client.SubscribeNewHead]
// would send. It ends with an error, which is the context's if nothing else goes wrong.
func (c *Client) FollowBlocks(ctx context.Context) iter.Seq2[BlockSummary, error] {
	return func(yield func(BlockSummary, error) bool) {
		err := c.streams.FollowBlocks(ctx, true, func(b *follow.Block) bool {
			return yield(BlockSummary{Number: b.Number, Hash: b.Hash, Parent: b.Parent, Transactions: slices.Clone(b.Transactions)}, nil)
		})
		if err != nil {
			yield(BlockSummary{}, err)
		}
	}
}
