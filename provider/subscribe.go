package provider

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/event"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// subscription runs a walk until it fails or is unsubscribed.
func (c *Client) subscription(cursor *follow.Cursor, take func(context.Context, follow.Step) error) ethereum.Subscription {
	return event.NewSubscription(func(quit <-chan struct{}) error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		go func() {
			select {
			case <-quit:
				cancel()
			case <-ctx.Done():
			}
		}()
		return c.walk(ctx, cursor, take)
	})
}

func deliver[T any](ctx context.Context, ch chan<- T, items []T) error {
	for _, item := range items {
		select {
		case ch <- item:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

var errNilChannel = errors.New("the channel is nil")

// SubscribeNewHead sends each new block's header once, in order. After a reorg
// it sends the new branch from its first block.
//
// Like every subscription here, it works on any list: over WebSocket if there
// is such a URL, and otherwise by polling. It outlasts failovers and outages,
// and fills the gap afterwards. A slow reader falls behind, and loses nothing.
// It ends with an error on Close, on a reorg over 256 blocks deep ([ErrReorg]),
// and when every endpoint refuses what it asks for 2 minutes. The context bounds only this call.
func (c *Client) SubscribeNewHead(ctx context.Context, ch chan<- *types.Header) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	cursor, err := c.follower.Join(ctx)
	if err != nil {
		return nil, err
	}
	return c.subscription(cursor, func(ctx context.Context, step follow.Step) error {
		headers := make([]*types.Header, len(step.Added))
		for i, b := range step.Added {
			var err error
			if headers[i], err = headerShape.of(ctx, c, resultOf(b.JSON)); err != nil {
				return err
			}
		}
		return deliver(ctx, ch, headers)
	}), nil
}

// SubscribeTransactionReceipts sends the receipts of each new block that has
// any of the transactions, or any at all if q names none. A transaction that a
// reorg moves gets a second receipt. See [Client.SubscribeNewHead] for the rest.
func (c *Client) SubscribeTransactionReceipts(ctx context.Context, q *ethereum.TransactionReceiptsQuery, ch chan<- []*types.Receipt) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	wanted := map[common.Hash]bool{}
	if q != nil {
		for _, hash := range q.TransactionHashes {
			wanted[hash] = true
		}
	}
	cursor, err := c.follower.Join(ctx)
	if err != nil {
		return nil, err
	}
	return c.subscription(cursor, func(ctx context.Context, step follow.Step) error {
		blocks, err := inParallel(ctx, len(step.Added), func(ctx context.Context, i int) ([]*types.Receipt, error) {
			return c.receiptsIn(ctx, step.Added[i], wanted)
		})
		if err != nil {
			return err
		}
		return deliver(ctx, ch, slices.DeleteFunc(blocks, func(r []*types.Receipt) bool { return len(r) == 0 }))
	}), nil
}

func (c *Client) receiptsIn(ctx context.Context, b *follow.Block, wanted map[common.Hash]bool) ([]*types.Receipt, error) {
	b, err := c.listed(ctx, b)
	if err != nil {
		return nil, err
	}
	hashes := slices.DeleteFunc(slices.Clone(b.Transactions), func(h common.Hash) bool { return len(wanted) > 0 && !wanted[h] })
	if len(wanted) == 0 && len(hashes) > 0 {
		receipts, err := c.BlockReceipts(ctx, rpc.BlockNumberOrHashWithHash(b.Hash, false))
		if err == nil && len(receipts) >= len(hashes) || err != nil && ClassOf(err) != rotation.Unsupported {
			return receipts, err
		}
	}
	return inParallel(ctx, len(hashes), func(ctx context.Context, i int) (*types.Receipt, error) {
		receipt, err := c.TransactionReceipt(ctx, hashes[i])
		if err == nil && receipt.BlockHash != b.Hash { // from another branch
			err = ethereum.NotFound
		}
		return receipt, err
	})
}

// listed returns the block with its transactions, which a notification leaves out.
func (c *Client) listed(ctx context.Context, b *follow.Block) (*follow.Block, error) {
	if b.Transactions != nil {
		return b, nil
	}
	return (&followed{RPC: c.RPC}).ByHash(ctx, b.Hash)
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
		show := func(b *follow.Block) bool {
			return yield(BlockSummary{b.Number, b.Hash, b.Parent, slices.Clone(b.Transactions)}, nil)
		}
		cursor, err := c.follower.Join(ctx)
		if err == nil && !show(cursor.Tip()) {
			cursor.Close()
			return
		} else if err == nil {
			err = c.walk(ctx, cursor, func(ctx context.Context, step follow.Step) error {
				blocks, err := inParallel(ctx, len(step.Added), func(ctx context.Context, i int) (*follow.Block, error) { return c.listed(ctx, step.Added[i]) })
				if err == nil && slices.ContainsFunc(blocks, func(b *follow.Block) bool { return !show(b) }) {
					return errStopped
				}
				return err
			})
		}
		if err != nil {
			yield(BlockSummary{}, err)
		}
	}
}
