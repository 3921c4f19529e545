package txmgr

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
)

const (
	// usualShare is how many unmined transactions of one account most pools guarantee to keep.
	usualShare = 16
	// MaxInFlight bounds the window, however much the pools accept.
	MaxInFlight = 1024
	// maxBatch bounds the transactions of one request, and maxBatchBytes their size.
	// If one is refused, the rest wait behind its nonce, and geth silently drops any past 64 there.
	maxBatch      = 64
	maxBatchBytes = 512 << 10
	// A limit that a refusal has shown is tested again after a pause, which doubles with each refusal.
	firstProbePause, maxProbePause = 30 * time.Second, 10 * time.Minute
)

// window is what an account has learnt of how many unmined transactions the pools take.
// A transaction's depth is its place in line: that of the next to be mined is 1.
type window struct {
	accepted int // the greatest depth that a pool has accepted
	// limit is the depth above which pools refuse, or 0. From probeAt on, one transaction may go past it.
	limit      int
	probeAt    time.Time
	probePause time.Duration
	// singlyUntil is set when the transactions of one request have reached a node out of order.
	singlyUntil time.Time
}

// size is the greatest depth at which to send. It starts one past the usual
// share, so that a pool which allows no more refuses one transaction and not many.
func (w *window) size(now time.Time) int {
	switch {
	case w.limit > 0 && now.Before(w.probeAt):
		return w.limit
	case w.limit > 0:
		return w.limit + 1
	case w.accepted <= usualShare:
		return usualShare + 1
	}
	return min(8*w.accepted, MaxInFlight)
}

// batchSize is the most transactions to put in one request.
func (w *window) batchSize(now time.Time) int {
	if now.Before(w.singlyUntil) {
		return 1
	}
	return maxBatch
}

func (w *window) recordAccepted(depth int) {
	w.accepted = max(w.accepted, depth)
	if depth > w.limit {
		w.limit = 0
	}
}

func (w *window) recordRefused(depth int, refusal dialect.Refusal, now time.Time) {
	switch {
	case depth <= 1: // which says nothing of the account's share
	case refusal == dialect.NonceEarly:
		w.singlyUntil = now.Add(maxProbePause)
	case refusal == dialect.PoolFull && (w.limit == 0 || depth <= w.limit+1):
		w.limitTo(depth-1, min(max(2*w.probePause, firstProbePause), maxProbePause), now)
	}
}

func (w *window) limitTo(depth int, probePause time.Duration, now time.Time) {
	w.limit, w.accepted = depth, depth
	w.probePause, w.probeAt = probePause, now.Add(probePause)
}

// depth is the place in line of a nonce. It is 0 for one that the chain has used, or while the count is unknown.
func (s *state) depth(nonce uint64) int {
	if !s.counted || nonce < s.count {
		return 0
	}
	return int(min(nonce-s.count, MaxUnmined)) + 1
}

// checkDelegation narrows the window of an account that has code to one transaction, which is all that pools allow it.
// If the code cannot be read, a refusal teaches the same.
func (a *Account) checkDelegation(ctx context.Context) {
	_, _ = a.delegation.Get(ctx, a.manager.now(), maxProbePause, func(ctx context.Context) (bool, error) {
		delegated, _ := a.backend.Delegated(ctx, a.address)
		if delegated {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.state.window.limitTo(1, maxProbePause, a.manager.now())
		}
		return delegated, ctx.Err()
	})
}
