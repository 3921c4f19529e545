package rotation

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	budgetPerCall   = 0.1
	budgetPerSecond = 10
	budgetBurst     = 100
)

// budget bounds the retries and hedges of all calls together, so that a
// failing list is not also a flooded one.
type budget struct {
	calls atomic.Int64 // whose share has yet to be earned; atomic, so that a call need not take mu

	mu    sync.Mutex
	spent float64 // tokens missing from a full budget, so that the zero value is full
	at    time.Time
}

// take spends one token, provided that reserve tokens are left after it.
func (b *budget) take(now time.Time, reserve float64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.earn(now)
	if b.spent+1+reserve > budgetBurst {
		return false
	}
	b.spent++
	return true
}

func (b *budget) left(now time.Time) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.earn(now)
	return budgetBurst - b.spent
}

func (b *budget) earn(now time.Time) {
	earned := budgetPerCall * float64(b.calls.Swap(0))
	if now.After(b.at) {
		earned += budgetPerSecond * now.Sub(b.at).Seconds()
		b.at = now
	}
	b.spent = max(0, b.spent-earned)
}
