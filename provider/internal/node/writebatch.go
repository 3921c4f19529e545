package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// writeBatches is what is known of batches beyond BatchLimit: the least size that failed in any words, and when.
type writeBatches struct {
	mu       sync.Mutex
	failed   uint64
	failedAt time.Time
}

func (w *writeBatches) recordFailure(size uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed, w.failedAt = size, time.Now()
}

// limit lowers a size to well below one that has lately failed.
func (w *writeBatches) limit(size uint64) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.failedAt) < batchTrialEvery {
		return min(size, w.failed/4)
	}
	return size
}

// AdmitWrites returns how many of so many writes may go in one request, and counts
// all but the first against the RateLimit. A write that is refused is not sent again, so
// a batch of writes is never larger than one of reads that has worked. If need be, it tries one.
func (n *Node) AdmitWrites(ctx context.Context, writes int) int {
	if writes == 1 {
		return 1
	}
	size := min(n.writeBatches.limit(uint64(writes)), n.PacedBatch(), n.BatchLimit.Size())
	if status, _ := n.pool.Rotor.Status(n); status.LearntRate > 0 {
		size = min(size, uint64(status.LearntRate/10))
	}
	if size > 2*max(n.BatchLimit.Proven(), 1) {
		n.tryBatchOf(ctx, size)
	}
	size = min(size, n.BatchLimit.Proven())
	admitted := 1
	for uint64(admitted) < size && n.pool.Rotor.Borrow(ctx, n) == nil {
		admitted++
	}
	return admitted
}

func (n *Node) tryBatchOf(ctx context.Context, size uint64) {
	timeout := batchTrialTimeout
	if deadline, ok := ctx.Deadline(); ok { // the writes need the rest of the time
		timeout = min(timeout, time.Until(deadline)/3)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	b := call.Batch{Array: true}
	for range size {
		if n.pool.Rotor.Borrow(ctx, n) != nil {
			return
		}
		r := call.NewRequest(n.dialect, "eth_chainId", []byte("[]")) // which vendors bill least
		r.Check = true
		b.Requests = append(b.Requests, r)
	}
	if call.Worst(n.exchange(ctx, n.transport, b)).Class == rotation.OK {
		n.BatchLimit.Worked(size)
	} else {
		n.writeBatches.recordFailure(size)
	}
}

// RecordWrites makes later batches of writes smaller if this one may have been refused for being one.
func (n *Node) RecordWrites(replies []call.Reply) {
	if slices.ContainsFunc(replies, func(r call.Reply) bool {
		return r.Class == rotation.TooLarge || r.BatchWide && !r.InDoubt && !r.NotSent
	}) {
		n.writeBatches.recordFailure(uint64(len(replies)))
	}
}
