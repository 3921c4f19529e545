package stream

import (
	"context"
	"slices"

	"github.com/ethereum/go-ethereum"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
)

// FollowChain gives a reader each step of the chain. A reorg within the reader's trail needs no block of the old branch.
func (s *Streams) FollowChain(ctx context.Context, reader direct.ChainReader) error {
	cursor, err := s.Follower.Join(ctx, follow.Lag{})
	if err != nil {
		return err
	}
	var trail []*follow.Block
	for _, b := range reader.Trail() {
		trail = append(trail, &follow.Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent})
	}
	if len(trail) == 0 {
		reader.Step(nil, []direct.Block{blockOf(cursor.Tip())})
	} else {
		cursor.Continue(trail)
	}
	return s.run(ctx, cursor, sharedRefusalTimeout, func(ctx context.Context, step follow.Step) error {
		q, wanted := reader.Query()
		filter := FilterOf(q)
		added, err := background.Map(ctx, step.Added, func(ctx context.Context, b *follow.Block) (block direct.Block, err error) {
			block = blockOf(b)
			if wanted {
				block.Logs, err = s.BlockLogs.read(ctx, q, filter, b)
			}
			return block, err
		})
		if err != nil {
			return err
		}
		var removed []direct.Block
		for _, b := range slices.Backward(step.Removed) {
			removed = append(removed, blockOf(b))
		}
		reader.Step(removed, added)
		return nil
	})
}

func blockOf(b *follow.Block) direct.Block {
	return direct.Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent, JSON: b.JSON}
}

// FilterOf returns the filter of a query's addresses and topics.
func FilterOf(q ethereum.FilterQuery) verify.Filter {
	r, _ := logsRequest(ethereum.FilterQuery{Addresses: q.Addresses, Topics: q.Topics}) // it has no blocks that could be wrong
	filter, _ := verify.ParseFilter(r.Params)
	return filter
}
