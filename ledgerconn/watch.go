package ledgerconn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider"
)

// watcher reads each new block once for all of a chain's waits, and wakes those
// that it concerns. While it does, the others need not poll.
type watcher struct {
	chain *chain

	mu      sync.Mutex
	watches map[*watch]struct{}
	// subscribers are woken at every block.
	subscribers map[chan<- struct{}]struct{}
	stop        context.CancelFunc // nil unless it is running
	live        bool               // it has seen every block's transactions since it woke all waits
	pace        time.Duration
	recent      []map[common.Hash]bool // the transactions of the last few blocks
	// polledAt is when a wait of each account last polled without cause, which is how gaps are found.
	polledAt map[common.Address]time.Time
}

// watch is one wait, as the watcher knows it. Its fields are guarded by watcher.mu.
type watch struct {
	wake    chan struct{}
	hashes  func() []common.Hash
	account common.Address // zero if only the hash is known
	nonce   uint64

	settled  bool   // its last poll holds until the watcher sees otherwise
	covers   int    // how many hashes that poll asked about
	dueAt    uint64 // the block that confirms its receipt; 0 without one
	sighted  bool   // a block had it, so its receipt should be there
	heat     int    // blocks that will still wake it for that
	polledAt time.Time
}

// init makes the maps, which are dropped whenever the watcher stops. The caller holds mu.
func (w *watcher) init() {
	if w.watches == nil {
		w.watches, w.subscribers, w.polledAt = map[*watch]struct{}{}, map[chan<- struct{}]struct{}{}, map[common.Address]time.Time{}
	}
}

// subscribe signals at every block, until stop is called.
func (w *watcher) subscribe(wake chan<- struct{}) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.init()
	w.subscribers[wake] = struct{}{}
	w.start()
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.subscribers, wake)
		w.stopIfUnused()
	}
}

func (w *watcher) add(x *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.init()
	w.watches[x] = struct{}{}
	for _, mined := range w.recent {
		x.lookIn(mined)
	}
}

func (x *watch) lookIn(mined map[common.Hash]bool) {
	if slices.ContainsFunc(x.hashes(), func(hash common.Hash) bool { return mined[hash] }) {
		x.sighted, x.heat = true, 8
	}
}

func (x *watch) rouse() {
	x.settled = false
	background.Wake(x.wake)
}

func (w *watcher) remove(x *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watches, x)
	w.stopIfUnused()
}

// stopIfUnused stops following blocks when nobody is left to wake. The caller holds mu.
func (w *watcher) stopIfUnused() {
	if len(w.watches)+len(w.subscribers) > 0 {
		return
	}
	if w.stop != nil {
		w.stop()
	}
	w.watches, w.recent, w.stop, w.live = nil, nil, nil, false
}

// polled records a poll that did not end the wait. It is sound if the endpoints answered.
func (w *watcher) polled(x *watch, sound bool, covers int, dueAt uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if dueAt > 0 {
		x.sighted, x.heat = false, 0
	}
	x.settled, x.covers, x.dueAt, x.polledAt = sound && !x.sighted, covers, dueAt, time.Now()
	w.start()
}

// start begins to follow blocks, unless that is under way. The caller holds mu.
func (w *watcher) start() {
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
	oldest := x
	for other := range w.watches {
		if other.account == x.account && other.settled && other.polledAt.Before(oldest.polledAt) {
			oldest = other
		}
	}
	if oldest != x { // they take turns
		oldest.rouse()
	}
	return oldest == x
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
		// Whatever ends it, the waits poll until it runs again.
		_ = direct.Of(w.chain.client).FollowBlocks(ctx, func(number uint64, txs []common.Hash) bool {
			return w.saw(ctx, provider.BlockSummary{Number: number, Transactions: txs})
		})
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
	for wake := range w.subscribers {
		background.Wake(wake)
	}
	blind := !w.live
	w.live, w.pace = block.Transactions != nil, pace
	if !w.live {
		return false
	}
	for account, at := range w.polledAt {
		if time.Since(at) > maxSleep {
			delete(w.polledAt, account)
		}
	}
	w.recent = append(w.recent[max(len(w.recent)-7, 0):], mined)
	for x := range w.watches {
		x.lookIn(mined)
		if blind || x.heat > 0 || x.settled && (len(x.hashes()) != x.covers || x.dueAt > 0 && block.Number >= x.dueAt) {
			x.heat = max(x.heat-1, 0)
			x.rouse()
		}
	}
	return true
}
