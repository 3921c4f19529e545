package outbox

import (
	"maps"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
)

// maxVisitors bounds the entries whose visits are remembered.
const maxVisitors = 4096

// visits remembers which accounts of its pool could not send an entry.
type visits struct {
	mu    sync.Mutex
	byKey lru.BasicLRU[string, *entryVisits]
}

// entryVisits expire together, so that an entry can get round a pool of any size.
type entryVisits struct {
	// failedAt is true for an account where the entry's estimate failed, and false for one that was busy, paused or broken.
	failedAt map[common.Address]bool
	expiry   time.Time
}

func newVisits() *visits {
	return &visits{byKey: lru.NewBasicLRU[string, *entryVisits](maxVisitors)}
}

// record adds a visit. If it tells anything new, all of the entry's visits are kept for memory from now.
func (v *visits) record(key string, account common.Address, failed bool, memory time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	entry := v.unexpired(key)
	if entry == nil {
		entry = &entryVisits{failedAt: map[common.Address]bool{}}
		v.byKey.Add(key, entry)
	}
	if failedBefore, visited := entry.failedAt[account]; !visited || failed && !failedBefore {
		entry.failedAt[account] = failed
		entry.expiry = time.Now().Add(memory)
	}
}

// of returns the accounts that an entry has visited, and whether it failed at each.
func (v *visits) of(key string) map[common.Address]bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	entry := v.unexpired(key)
	if entry == nil {
		return nil
	}
	return maps.Clone(entry.failedAt)
}

// unexpired returns nil if there are no visits to remember. The caller holds mu.
func (v *visits) unexpired(key string) *entryVisits {
	entry, known := v.byKey.Get(key)
	if !known || time.Now().After(entry.expiry) {
		return nil
	}
	return entry
}
