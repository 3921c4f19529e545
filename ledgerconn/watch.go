package ledgerconn

import (
	"context"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/provider"
)

// watcher reads each new block once for all of a chain's waits, and wakes those
// that it concerns. While it does, the others need not poll.
type watcher struct {
	chain *chain

	mu      sync.Mutex
	watches map[*watch]struct{}
	stop    context.CancelFunc // nil unless it is running
	live    bool               // it has seen every block's transactions since it woke all waits
	pace    time.Duration
	// polledAt is when a wait of each account last polled without cause, which is how gaps are found.
	polledAt map[common.Address]time.Time
}

// watch is one wait, as the watcher knows it. Its fields are guarded by watcher.mu.
type watch struct {
	wake    chan struct{}
	hashes  func() []common.Hash
	account common.Address // zero if only the hash is known
	nonce   uint64

	settled bool   // its last poll holds until the watcher sees otherwise
	covers  int    // how many hashes that poll asked about
	dueAt   uint64 // the block that confirms its receipt; 0 without one
	heat    int    // polls left before a receipt that should be there is given up on
}

func (w *watcher) add(x *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches == nil {
		w.watches, w.polledAt = map[*watch]struct{}{}, map[common.Address]time.Time{}
	}
	w.watches[x] = struct{}{}
}

func (w *watcher) remove(x *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.watches, x); len(w.watches) > 0 {
		return
	}
	if w.stop != nil {
		w.stop()
	}
	w.watches, w.stop, w.live = nil, nil, false
}

// polled records a poll that did not end the wait. It is sound if the endpoints answered.
func (w *watcher) polled(x *watch, sound bool, covers int, dueAt uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if x.heat--; dueAt > 0 {
		x.heat = 0
	}
	x.settled, x.covers, x.dueAt, x.heat = sound && x.heat <= 0, covers, dueAt, max(x.heat, 0)
	if w.stop == nil {
		var ctx context.Context
		ctx, w.stop = context.WithCancel(w.chain.closing)
		go w.run(ctx)
	}
}

// needed reports whether a poll that is due on the schedule could find what the watcher has not.
func (w *watcher) needed(x *watch, step time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.live || !x.settled {
		return true
	}
	if time.Since(w.polledAt[x.account]) < max(step, 4*w.pace) {
		return false
	}
	w.polledAt[x.account] = time.Now()
	return true
}

// used records that the chain has used an account's nonces below count, perhaps for others' transactions.
func (w *watcher) used(account common.Address, count uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for x := range w.watches {
		if x.account == account && x.nonce < count && x.dueAt == 0 {
			x.settled = false
		}
	}
}

func (w *watcher) run(ctx context.Context) {
	for {
		for block, err := range w.chain.client.FollowBlocks(ctx) {
			if err != nil || !w.saw(ctx, block) {
				break
			}
		}
		w.saw(ctx, provider.BlockSummary{})
		if _, err := w.chain.sleep(ctx, time.Now().Add(max(w.chain.cfg.RetryTimeout, time.Second)), nil); err != nil {
			return
		}
	}
}

// saw wakes the waits that a block concerns. It returns false if the block does not list its transactions.
func (w *watcher) saw(ctx context.Context, block provider.BlockSummary) bool {
	mined := make(map[common.Hash]bool, len(block.Transactions))
	for _, hash := range block.Transactions {
		mined[hash] = true
	}
	pace := w.chain.client.Status().BlockTime
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil { // another run may have taken over
		return false
	}
	blind := !w.live
	if w.live, w.pace = block.Transactions != nil, pace; !w.live {
		return false
	}
	for account, at := range w.polledAt {
		if time.Since(at) > maxSleep {
			delete(w.polledAt, account)
		}
	}
	for x := range w.watches {
		hashes := x.hashes()
		for _, hash := range hashes {
			if mined[hash] {
				x.heat = 3
			}
		}
		if blind || x.heat > 0 || x.settled && (len(hashes) != x.covers || x.dueAt > 0 && block.Number >= x.dueAt) {
			x.settled = false
			select {
			case x.wake <- struct{}{}:
			default:
			}
		}
	}
	return true
}
