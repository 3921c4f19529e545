package gateway

import (
	"context"
	"strings"
	"sync"

	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
)

const (
	// maxReplies is what the replies that are being made or sent may take together.
	maxReplies = 128 << 20
	// smallReply is the size up to which a reply waits for no other.
	smallReply = 16 << 10
	// firstGuess is the size that is expected of a method's reply, until one has come.
	firstGuess = 1 << 20
	maxGuesses = 256
)

// memory bounds the replies under way. A reply's size is known only once it has
// come, so each call reserves what its method's replies have lately taken.
type memory struct {
	mu      sync.Mutex
	held    int
	guesses lru.BasicLRU[string, int]
	freed   chan struct{} // closed, and replaced, when held falls and somebody waits
	waiting int
}

func newMemory() *memory {
	return &memory{guesses: lru.NewBasicLRU[string, int](maxGuesses), freed: make(chan struct{})}
}

// guessKey bounds what is kept of a name that a caller chose.
func guessKey(method string) string { return strings.Clone(method[:min(len(method), 64)]) }

// small reports a method whose result is only a number or the like.
func small(method string) bool {
	m, _ := dialect.Ethereum.Method(method)
	return m.Small() || dialect.Ethereum.Subscribes(method) || strings.HasPrefix(method, "eth_new")
}

// reserve waits for room, and returns how much it has taken. If ctx ends, it takes none. Once urgent is closed, it waits no more.
func (m *memory) reserve(ctx context.Context, method string, urgent <-chan struct{}) int {
	key := guessKey(method)
	m.mu.Lock()
	defer m.mu.Unlock()
	for waived := false; ctx.Err() == nil; {
		guess, known := m.guesses.Get(key)
		if !known && !small(method) {
			guess = firstGuess
		}
		if waived || guess <= smallReply || m.held == 0 || m.held+guess <= maxReplies {
			m.held += guess
			return guess
		}
		freed := m.freed
		m.waiting++
		m.mu.Unlock()
		select {
		case <-freed:
		case <-urgent:
			waived = true
		case <-ctx.Done():
		}
		m.mu.Lock()
		m.waiting--
	}
	return 0
}

// settle exchanges a reservation for the reply's true size, which it returns.
func (m *memory) settle(method string, reserved, size int) int {
	key := guessKey(method)
	m.mu.Lock()
	last, _ := m.guesses.Get(key)
	m.guesses.Add(key, max(size, last-last/8))
	m.held += size
	m.mu.Unlock()
	m.release(reserved)
	return size
}

func (m *memory) release(size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held -= size
	if m.waiting > 0 {
		close(m.freed)
		m.freed = make(chan struct{})
	}
}
