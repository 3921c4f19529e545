package read

import (
	"bytes"
	"sync"

	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
)

// entryOverhead is about what an entry takes beside its key and result.
const entryOverhead = 256

// Store holds results that cannot change, within a number of bytes. It is safe for concurrent use.
type Store struct {
	maxBytes int
	heads    *heads.Tracker

	mu      sync.Mutex
	results lru.BasicLRU[readKey, entry]
	bytes   int
	purges  uint64 // by Purge
	version uint64 // of what it holds
}

// entry is a result. One without marks a read that was not known to be final when it was made.
type entry struct {
	result []byte
	proven bool
}

// NewStore returns a Store that empties itself when the tracker sees a rollback.
func NewStore(maxBytes int, tracker *heads.Tracker) *Store {
	return &Store{maxBytes: maxBytes, heads: tracker, results: lru.NewBasicLRU[readKey, entry](maxBytes/entryOverhead + 1)}
}

// Purge drops every result, and those of the reads that are under way.
func (s *Store) Purge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.purges++
}

// refresh drops what is out of date. The caller holds mu.
func (s *Store) refresh() {
	if version := s.purges + s.heads.Rollbacks(); version != s.version {
		s.results.Purge()
		s.bytes, s.version = 0, version
	}
}

// get also returns the version that a result which is read now must be added under.
func (s *Store) get(key readKey) (e entry, seen bool, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	e, seen = s.results.Get(key)
	return e, seen, s.version
}

func sizeOf(key readKey, e entry) int { return entryOverhead + len(key.params) + len(e.result) }

func (s *Store) add(key readKey, reply call.Reply, version uint64) {
	e := entry{reply.Result, reply.Proven}
	if sizeOf(key, e) > s.maxBytes/8 { // one result must not push out most others
		return
	}
	e.result = bytes.Clone(e.result) // it may be a small part of a batch's reply
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	if version != s.version {
		return
	}
	if old, ok := s.results.Peek(key); ok {
		s.bytes -= sizeOf(key, old)
	}
	s.results.Add(key, e)
	s.bytes += sizeOf(key, e)
	for s.bytes > s.maxBytes {
		key, oldest, _ := s.results.RemoveOldest()
		s.bytes -= sizeOf(key, oldest)
	}
}
