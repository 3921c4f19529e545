package stream

import (
	"context"
	"errors"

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
	cursor, err := s.Follower.Join(ctx, follow.Lag{})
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
// If prove is set, their lists of transactions are checked against their roots, which takes the whole blocks.
func (s *Streams) FollowBlocks(ctx context.Context, prove bool, yield func(*follow.Block) bool) error {
	complete := s.withTransactions
	if prove {
		complete = s.withProvenTransactions
	}
	cursor, err := s.Follower.Join(ctx, follow.Lag{})
	if err != nil {
		return err
	}
	first, err := complete(ctx, cursor.Tip())
	if err != nil || !yield(first) {
		cursor.Close()
		return err
	}
	return s.run(ctx, cursor, refusalTimeout, func(ctx context.Context, step follow.Step) error {
		blocks, err := background.Map(ctx, step.Added, complete)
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

func (s *Streams) withProvenTransactions(ctx context.Context, b *follow.Block) (*follow.Block, error) {
	if b.Empty() && b.Transactions != nil || s.noWholeBlocks.active() {
		return s.withTransactions(ctx, b)
	}
	whole, proven, err := s.Blocks.Whole(ctx, b)
	if err == nil && !proven || call.IsRefusal(err) {
		s.noWholeBlocks.begin()
	}
	if err != nil && (call.IsRefusal(err) || errors.Is(err, ethereum.NotFound)) {
		return s.withTransactions(ctx, b)
	}
	return whole, err
}

// withTransactions returns the block with its list of transactions, which a notification leaves out.
func (s *Streams) withTransactions(ctx context.Context, b *follow.Block) (*follow.Block, error) {
	if b.Transactions != nil {
		return b, nil
	}
	return s.Blocks.ByHash(ctx, b.Hash)
}
