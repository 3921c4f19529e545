package stream

import (
	"context"
	"math"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
)

// SubscribeReceipts sends, for each new block, the receipts of the given transactions, or of all if none is given.
func (s *Streams) SubscribeReceipts(ctx context.Context, hashes []common.Hash, ch chan<- []*types.Receipt) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	wanted := map[common.Hash]bool{}
	for _, hash := range hashes {
		wanted[hash] = true
	}
	cursor, err := s.Follower.Join(ctx, follow.Lag{})
	if err != nil {
		return nil, err
	}
	return s.subscribe(cursor, func(ctx context.Context, step follow.Step) error {
		byBlock, err := background.Map(ctx, step.Added, func(ctx context.Context, b *follow.Block) ([]*types.Receipt, error) {
			return s.receiptsIn(ctx, b, wanted)
		})
		if err != nil {
			return err
		}
		return deliver(ctx, ch, slices.DeleteFunc(byBlock, func(r []*types.Receipt) bool { return len(r) == 0 }))
	}), nil
}

// receiptsIn reads the whole block's receipts if it can, as only those can be held against its root.
func (s *Streams) receiptsIn(ctx context.Context, b *follow.Block, wanted map[common.Hash]bool) ([]*types.Receipt, error) {
	if s.Proofs {
		var err error
		if b, err = read.Provable(ctx, s.Blocks, b); err != nil {
			return nil, err
		}
	}
	if b.Transactions != nil && len(b.Transactions) == 0 && b.GasUsed == 0 {
		return nil, nil
	}
	unwanted := func(tx common.Hash) bool { return len(wanted) > 0 && !wanted[tx] }
	maxSingly := 0
	if len(wanted) == 0 || s.Proofs {
		maxSingly = math.MaxInt
	}
	receipts, err := s.Blocks.Receipts(ctx, b, maxSingly)
	if err != nil && maxSingly == 0 {
		if b, err = s.withTransactions(ctx, b); err == nil {
			receipts, err = s.Blocks.ReceiptsOf(ctx, b, slices.DeleteFunc(slices.Clone(b.Transactions), unwanted))
		}
	}
	if err == nil && s.Proofs && !receipts.Proven {
		err = read.Unprovable(b)
	}
	return slices.DeleteFunc(receipts.List, func(r *types.Receipt) bool { return unwanted(r.TxHash) }), err
}
