// Package limit learns how much an endpoint takes in one request, from what it
// accepts and refuses. The numbers in its error messages are often wrong, and are not read.
package limit

import (
	"math"
	"sync"
	"sync/atomic"
)

// None is the Size of an endpoint that has refused nothing.
const None = math.MaxUint64

// A size that was refused is tried again after so many successes. That number doubles each time it is refused again.
const firstRetry, maxRetry = 8, 4096

// Limit is safe for concurrent use. Its zero value knows nothing.
type Limit struct {
	size, works atomic.Uint64 // the results of Size, with 0 for None, and of Proven; written under mu

	mu         sync.Mutex
	fails      uint64 // the least that was refused; 0 if none
	retried    uint64 // the last value of fails that was set aside, to try it again
	streak     int    // successes since the last refusal or retry
	retryAfter int    // the streak at which fails is tried again
}

// Size is the most to send now. It closes in on the limit, and now and then looks beyond it.
func (l *Limit) Size() uint64 {
	if size := l.size.Load(); size != 0 {
		return size
	}
	return None
}

// Proven is the most that has worked.
func (l *Limit) Proven() uint64 { return l.works.Load() }

// Worked records a request of size n that was served.
func (l *Limit) Worked(n uint64) {
	if size := l.size.Load(); n <= l.works.Load() && (size == 0 || n < size) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.works.Store(max(l.works.Load(), n))
	if l.retried != 0 && n >= l.retried { // the limit has moved, as a limit on results does along a chain
		l.retryAfter, l.retried = 0, 0
	}
	l.streak++
	if l.fails != 0 && (n >= l.fails || l.streak >= max(l.retryAfter, firstRetry)) {
		l.retried, l.fails = l.fails, min(max(l.fails, n), None/4)*2
		l.streak, l.retryAfter = 0, min(2*max(l.retryAfter, firstRetry), maxRetry)
	}
	l.updateSize()
}

// Refused records a request of size n that was too large.
func (l *Limit) Refused(n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fails == 0 || n < l.fails {
		l.fails = max(n, 2)
	}
	if l.works.Load() >= n {
		l.works.Store(0)
	}
	l.streak = 0
	l.updateSize()
}

// Doubt records a failure that may be about size: what has worked needs proving again.
func (l *Limit) Doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.works.Store(l.works.Load() / 2)
}

func (l *Limit) updateSize() {
	switch works := l.works.Load(); {
	case l.fails == 0:
	case l.fails-works <= works/4: // near enough
		l.size.Store(works)
	default:
		l.size.Store(works + (l.fails-works)/2)
	}
}
