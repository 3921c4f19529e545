package txmgr

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// maxReorgPause bounds the pause between looks for a reorg, while entries only await finality.
const maxReorgPause = 12 * time.Second

// reorgCheck lets the accounts that only await finality share one read. Once all of their newest
// blocks have been seen on one chain, it watches the highest: while that stays, so do those before it.
type reorgCheck struct {
	read background.Shared[struct{}]

	mu      sync.Mutex
	watched map[uint64]common.Hash // by number
	reorgs  uint64                 // the times that a watched block was not found on the chain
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
	if (reorgMark{newest.BlockHash, c.reorgs}) != a.checked {
		c.watch(newest)
	}
	return reorgMark{newest.BlockHash, c.reorgs}
}

// watch adds a block. The caller holds mu.
func (c *reorgCheck) watch(in Inclusion) {
	if other, ok := c.watched[in.Block]; ok && other != in.BlockHash {
		c.reorgs++
	}
	if c.watched == nil {
		c.watched = map[uint64]common.Hash{}
	}
	c.watched[in.Block] = in.BlockHash
}

func (c *reorgCheck) check(ctx context.Context, chain Reader) error {
	c.mu.Lock()
	watched := maps.Clone(c.watched)
	c.mu.Unlock()
	// The highest is read first, so a reorg between two reads shows at the next check.
	numbers := slices.Sorted(maps.Keys(watched))
	for _, number := range slices.Backward(numbers) {
		header, err := chain.Header(ctx, number)
		if err != nil || header.Hash != watched[number] {
			c.mu.Lock()
			defer c.mu.Unlock()
			clear(c.watched)
			c.reorgs++
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, number := range numbers[:max(len(numbers)-1, 0)] {
		delete(c.watched, number)
	}
	return nil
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
