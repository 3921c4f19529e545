package txmgr

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// maxGuests bounds the accounts that are remembered although their transactions were only relayed.
const maxGuests = 4096

// Manager holds the accounts of one chain. It is safe for concurrent use.
// Its lock guards only the list: accounts share no lock, barrier or backoff.
type Manager struct {
	backend  Backend
	gapAfter time.Duration
	closing  context.Context // ends signing, and the pauses of work that has no caller
	// A simulation replaces these.
	now      func() time.Time
	sleep    func(context.Context, time.Duration) error
	newTag   func() uint64
	together func(...func() error) error
	spawn    func(func())

	reorgs reorgCheck

	mu     sync.Mutex
	own    map[common.Address]*Account
	guests lru.BasicLRU[common.Address, *Account]
}

// New returns a Manager, whose background work stops when closing ends.
// A transaction that no endpoint shows counts as dropped gapAfter after its last send.
func New(closing context.Context, backend Backend, gapAfter time.Duration) *Manager {
	return &Manager{
		backend: backend, gapAfter: gapAfter, closing: closing,
		now: time.Now, sleep: sleep, together: together, spawn: func(f func()) { go f() },
		newTag: func() uint64 { return rand.N[uint64](fees.Tags) },
		own:    map[common.Address]*Account{}, guests: lru.NewBasicLRU[common.Address, *Account](maxGuests),
	}
}

// HasRelay reports whether the chain has a write-only endpoint.
func (m *Manager) HasRelay() bool {
	_, private := m.backend.Writers()
	return private
}

// Own returns an account that we choose nonces for. It is kept for good, or until Disown.
func (m *Manager) Own(address common.Address) *Account {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.account(address)
	m.guests.Remove(address)
	m.own[address] = a
	return a
}

// Guest returns an account whose signed transactions we relay. It is kept only while it is recent, as a relayer sees no end of them.
func (m *Manager) Guest(address common.Address) *Account {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.account(address)
}

// Disown makes an account a guest again, unless a nonce has been chosen for it.
func (m *Manager) Disown(a *Account) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !a.choosesNonces.Load() {
		delete(m.own, a.address)
		m.guests.Add(a.address, a)
	}
}

// account finds or makes an account. The caller holds mu.
func (m *Manager) account(address common.Address) *Account {
	if a, ok := m.own[address]; ok {
		return a
	}
	a, ok := m.guests.Get(address)
	if !ok {
		a = newAccount(m, address)
		m.guests.Add(address, a)
	}
	return a
}

// together runs tasks side by side, and returns the error of the first in order that has one.
func together(tasks ...func() error) error {
	errs := make([]error, len(tasks))
	var all sync.WaitGroup
	for i, task := range tasks {
		all.Go(func() { errs[i] = task() })
	}
	all.Wait()
	return cmp.Or(errs...)
}

// sideBySide calls f with each index below n, for a bounded number at a time.
func (m *Manager) sideBySide(n, limit int, f func(i int)) {
	var next atomic.Int64
	work := func() error {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			f(i)
		}
		return nil
	}
	_ = m.together(slices.Repeat([]func() error{work}, min(n, limit))...)
}

func sleep(ctx context.Context, d time.Duration) error {
	if !background.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}

// Handle is embedded in ledgerconn.Chain, so that package outbox can reach
// the chain's Manager. It has no exported method, and adds nothing to that type's API.
type Handle struct{ m *Manager }

// NewHandle returns a Handle that holds m.
func NewHandle(m *Manager) Handle { return Handle{m} }

func (h Handle) manager() *Manager { return h.m }

// Of returns the Manager of a ledgerconn.Chain.
func Of(chain interface{ manager() *Manager }) *Manager { return chain.manager() }
