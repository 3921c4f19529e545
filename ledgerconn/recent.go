package ledgerconn

import (
	"sync"
	"time"
)

// recent keeps a number that many callers need, and that may be a little old.
type recent struct {
	mu     sync.Mutex
	value  uint64
	readAt time.Time
}

// get returns the number if it is newer than maxAge, and otherwise reads it. No caller waits for another's read.
func (r *recent) get(maxAge time.Duration, read func() (uint64, error)) (uint64, error) {
	r.mu.Lock()
	value, fresh := r.value, time.Since(r.readAt) < maxAge
	r.mu.Unlock()
	if fresh {
		return value, nil
	}
	value, err := read()
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.value, r.readAt = value, time.Now()
	return value, nil
}
