package txmgr

import (
	"context"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// maxReorgPause bounds the pause between looks for a reorg, while entries only await finality.
const maxReorgPause = 12 * time.Second

// reorgCheck lets the accounts that only await finality share one read. It watches the newest
// block that holds a payment of any of them: while that stays on the chain, so do those before it.
type reorgCheck struct {
	read background.Shared[struct{}]

	mu     sync.Mutex
	newest Inclusion
	reorgs uint64 // the times that the watched block was not found on the chain
}

// reorgMark changes when an account must look at the chain itself. The zero value means that it must anyway.
type reorgMark struct {
	block  common.Hash // the newest that holds a payment of the account
	reorgs uint64
}

// markForReorgs returns the account's mark, if all of its watched payments are mined.
func (a *Account) markForReorgs(ctx context.Context) reorgMark {
	a.mu.Lock()
	newest, pause := a.state.onlyAwaitingFinality(a.manager.now())
	a.mu.Unlock()
	if newest.Result == "" {
		return reorgMark{}
	}
	c := &a.manager.reorgs
	_, err := c.read.Get(ctx, a.manager.now(), pause, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.check(ctx, a.backend) })
	if err != nil {
		return reorgMark{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if newest.Block > c.newest.Block {
		c.newest = newest
	}
	return reorgMark{newest.BlockHash, c.reorgs}
}

func (c *reorgCheck) check(ctx context.Context, chain Reader) error {
	c.mu.Lock()
	watched := c.newest
	c.mu.Unlock()
	if watched.Result == "" {
		return nil
	}
	header, err := chain.Header(ctx, watched.Block)
	if err != nil || header.Hash != watched.BlockHash {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.newest = Inclusion{}
		c.reorgs++
	}
	return err
}

// onlyAwaitingFinality returns the newest inclusion if every watched payment is an entry that has been
// mined with a known result. It also returns how long to leave between looks, which grows as reorgs get unlikely.
func (s *state) onlyAwaitingFinality(now time.Time) (newest Inclusion, pause time.Duration) {
	for _, p := range s.payments {
		if !p.watched() {
			continue
		}
		if result := p.Inclusion.Result; !p.isEntry() || result != Succeeded && result != Failed {
			return Inclusion{}, 0
		}
		newest, pause = p.Inclusion, max(min(2*now.Sub(p.tracking.usedSince), maxReorgPause), 4*s.pace())
	}
	return newest, pause
}
