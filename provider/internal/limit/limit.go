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

// A limit is doubted after so many successes. The wait doubles each time that it holds.
const firstPatience, maxPatience = 8, 4096

// Limit is safe for concurrent use. Its zero value knows nothing.
type Limit struct {
	size, works atomic.Uint64 // written under mu; a size of 0 means None

	mu       sync.Mutex
	fails    uint64 // the least that was refused; 0 if none
	doubted  uint64 // the last value of fails that was given up
	streak   int
	patience int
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
	if l.doubted != 0 && n >= l.doubted { // it has moved, as a limit on results does along a chain
		l.patience, l.doubted = 0, 0
	}
	if l.streak++; l.fails != 0 && (n >= l.fails || l.streak >= max(l.patience, firstPatience)) {
		l.doubted, l.fails = l.fails, min(max(l.fails, n), None/4)*2
		l.streak, l.patience = 0, min(2*max(l.patience, firstPatience), maxPatience)
	}
	l.settle()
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
	l.settle()
}

// Doubt records a failure that may be about size: what has worked needs proving again.
func (l *Limit) Doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.works.Store(l.works.Load() / 2)
}

func (l *Limit) settle() {
	switch works := l.works.Load(); {
	case l.fails == 0:
	case l.fails-works <= works/4: // near enough
		l.size.Store(works)
	default:
		l.size.Store(works + (l.fails-works)/2)
	}
}
