package txmgr

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
)

// Lack is about how many more blocks, after Head, a block needs before it is confirmed. Blocks is 0 once it is.
type Lack struct{ Head, Blocks uint64 }

// BlocksToConfirm checks that a block has so many confirmations, itself included, that it is final if that is asked, and that it is still on the chain.
func BlocksToConfirm(ctx context.Context, chain Reader, block uint64, hash common.Hash, confirmations uint64, final bool) (Lack, error) {
	if confirmations <= 1 && !final {
		return Lack{}, nil
	}
	head, err := chain.Head(ctx)
	if err != nil {
		return Lack{}, err
	}
	if has := head + 1 - min(block, head+1); has < confirmations {
		return Lack{head, confirmations - has}, nil
	}
	var canonical common.Hash
	if final {
		finalBlock, err := chain.FinalBlock(ctx, 0)
		if err != nil || finalBlock < block {
			return Lack{head, min(max((block-finalBlock)/2, 1), 8)}, err
		}
		hashes, err := chain.FinalHashes(ctx, []uint64{block})
		if err == nil {
			canonical = hashes[0]
		} else if !errors.Is(err, ErrNotFinal) {
			return Lack{}, err
		}
	} else {
		header, err := chain.Header(ctx, block)
		if err != nil && !errors.Is(err, ethereum.NotFound) {
			return Lack{}, err
		}
		canonical = header.Hash
	}
	if canonical != hash {
		return Lack{head, 1}, nil
	}
	return Lack{}, nil
}

// Confirmed is BlocksToConfirm for an entry. If the block is not confirmed, or that cannot be read, it says when to ask again.
func (m *Manager) Confirmed(ctx context.Context, block uint64, hash common.Hash, confirmations uint64) (confirmed bool, pause time.Duration) {
	lack, err := BlocksToConfirm(ctx, m.backend, block, hash, confirmations, false)
	pace := (&state{blockTime: m.backend.BlockTime()}).pace()
	return err == nil && lack.Blocks == 0, pace * time.Duration(min(max(lack.Blocks, 1), 16))
}
