package stream

import (
	"context"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ReceiptReader is the part of provider.Client that reads receipts.
type ReceiptReader interface {
	BlockReceipts(context.Context, rpc.BlockNumberOrHash) ([]*types.Receipt, error)
	TransactionReceipt(context.Context, common.Hash) (*types.Receipt, error)
}

// SubscribeReceipts sends, for each new block, the receipts of the given transactions, or of all if none is given.
func (s *Streams) SubscribeReceipts(ctx context.Context, reader ReceiptReader, hashes []common.Hash, ch chan<- []*types.Receipt) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	wanted := map[common.Hash]bool{}
	for _, hash := range hashes {
		wanted[hash] = true
	}
	cursor, err := s.Follower.Join(ctx)
	if err != nil {
		return nil, err
	}
	return s.subscribe(cursor, func(ctx context.Context, step follow.Step) error {
		byBlock, err := background.Map(ctx, step.Added, func(ctx context.Context, b *follow.Block) ([]*types.Receipt, error) {
			b, err := s.withTransactions(ctx, b)
			if err != nil {
				return nil, err
			}
			return receiptsIn(ctx, reader, b, wanted)
		})
		if err != nil {
			return err
		}
		return deliver(ctx, ch, slices.DeleteFunc(byBlock, func(r []*types.Receipt) bool { return len(r) == 0 }))
	}), nil
}

// receiptsIn reads a whole block's receipts in one call if it can, and otherwise one by one.
func receiptsIn(ctx context.Context, reader ReceiptReader, b *follow.Block, wanted map[common.Hash]bool) ([]*types.Receipt, error) {
	hashes := b.Transactions
	if len(wanted) > 0 {
		hashes = slices.DeleteFunc(slices.Clone(hashes), func(h common.Hash) bool { return !wanted[h] })
	} else if len(hashes) > 0 {
		receipts, err := reader.BlockReceipts(ctx, rpc.BlockNumberOrHashWithHash(b.Hash, false))
		if err == nil && len(receipts) >= len(hashes) {
			return receipts, nil
		}
		if err != nil && call.ClassOf(err) != rotation.Unsupported {
			return nil, err
		}
	}
	return background.Map(ctx, hashes, func(ctx context.Context, hash common.Hash) (*types.Receipt, error) {
		receipt, err := reader.TransactionReceipt(ctx, hash)
		if err == nil && receipt.BlockHash != b.Hash { // it is from another branch
			return nil, ethereum.NotFound
		}
		return receipt, err
	})
}
