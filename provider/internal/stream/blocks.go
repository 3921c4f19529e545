package stream

import (
	"context"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

// SubscribeHeads sends the header of each new block.
func (s *Streams) SubscribeHeads(ctx context.Context, ch chan<- *types.Header) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	cursor, err := s.Follower.Join(ctx)
	if err != nil {
		return nil, err
	}
	return s.subscribe(cursor, func(ctx context.Context, step follow.Step) error {
		var headers []*types.Header
		for _, b := range step.Added {
			header, err := decode.HeaderFormat.Decode(call.Success(b.JSON))
			if err != nil {
				return err
			}
			headers = append(headers, header)
		}
		return deliver(ctx, ch, headers)
	}), nil
}

// FollowBlocks shows the newest block to yield, and then each new one, until
// yield returns false. All streams share the blocks, so yield must not change them.
func (s *Streams) FollowBlocks(ctx context.Context, yield func(*follow.Block) bool) error {
	cursor, err := s.Follower.Join(ctx)
	if err != nil {
		return err
	}
	if !yield(cursor.Tip()) {
		cursor.Close()
		return nil
	}
	return s.run(ctx, cursor, func(ctx context.Context, step follow.Step) error {
		blocks, err := background.Map(ctx, step.Added, s.withTransactions)
		if err != nil {
			return err
		}
		for _, b := range blocks {
			if !yield(b) {
				return errStopped
			}
		}
		return nil
	})
}

// withTransactions returns the block with its list of transactions, which a notification leaves out.
func (s *Streams) withTransactions(ctx context.Context, b *follow.Block) (*follow.Block, error) {
	if b.Transactions != nil {
		return b, nil
	}
	return s.Blocks.ByHash(ctx, b.Hash)
}
