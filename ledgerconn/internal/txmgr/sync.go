package txmgr

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
)

// These bound the work of one Sync.
const (
	maxReceipts    = 256
	maxSearches    = 16
	maxLookups     = 128
	maxFinalBlocks = 32
	// maxLookedUp bounds the variants of one payment that are looked up, newest first.
	maxLookedUp = 4
)

// Sync brings the account's watched payments up to date with the chain. It reports whether there is more to do at once.
// Each step goes on whatever became of those before it, so that one failing method does not stop the account.
func (a *Account) Sync(ctx context.Context) (more bool, err error) {
	return a.syncUnlessNewerThan(ctx, 0)
}

// syncUnlessNewerThan is Sync, unless the last began less than maxAge ago. Many waits share one that way.
func (a *Account) syncUnlessNewerThan(ctx context.Context, maxAge time.Duration) (more bool, err error) {
	wanted := a.manager.now().Add(-maxAge)
	if err := a.syncing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer a.syncing.Release(1)
	if maxAge > 0 && a.syncedAt.After(wanted) {
		return false, nil
	}
	a.syncedAt = a.manager.now()
	if err := a.reload(ctx); err != nil {
		return false, err
	}
	mark := a.markForReorgs(ctx)
	if mark.block != (common.Hash{}) && mark == a.checked {
		return a.finalize(ctx)
	}
	head, err := a.backend.Head(ctx)
	if err != nil {
		return false, err
	}
	count, err := a.backend.Count(ctx, a.address)
	if err != nil {
		return false, err
	}
	if err := a.observe(ctx, counted{count, head}); err != nil {
		return false, err
	}
	reorgErr := a.checkForReorg(ctx)
	if reorgErr == nil {
		a.checked = mark
	}
	moreReceipts, receiptErr := a.readReceipts(ctx)
	if moreReceipts {
		return true, reorgErr
	}
	searching, searchErr := a.searchBlocks(ctx, head)
	lookupErr := a.lookUp(ctx)
	finalizing, finalErr := a.finalize(ctx)
	return searching || finalizing, cmp.Or(reorgErr, receiptErr, searchErr, lookupErr, finalErr)
}

// checkForReorg undoes the inclusions whose blocks have left the chain. While the newest holds, so do those before it.
func (a *Account) checkForReorg(ctx context.Context) error {
	for range maxReceipts {
		newest := inspect(a, func(s *state, _ time.Time) Inclusion {
			if p := s.newestIncluded(); p != nil {
				return p.Inclusion
			}
			return Inclusion{}
		})
		if newest.Result == "" {
			return nil
		}
		header, err := a.backend.Header(ctx, newest.Block)
		if errors.Is(err, ethereum.NotFound) { // the node may only lag
			return nil
		}
		if err != nil || header.Hash == newest.BlockHash {
			return err
		}
		if err := a.observe(ctx, orphaned{newest.BlockHash}); err != nil {
			return err
		}
	}
	return nil
}
