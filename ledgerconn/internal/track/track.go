// Package track follows each (account, nonce) and all its signed variants to
// the end. A nonce is free exactly when it has no slot here, and the chain has not used it.
package track

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/core/types"
	"golang.org/x/sync/semaphore"
)

const (
	// MaxUnmined bounds the slots of one account that the chain has yet to use.
	MaxUnmined = 10_000
	// MaxVariants bounds the transactions of one slot.
	MaxVariants = 32

	// Mined slots are forgotten in bulk, except for the newest, which a reorg could bring back.
	forgetEvery = 256
	keepMined   = 64
	maxGuests   = 4096
)

// Book holds the accounts of one chain.
type Book struct {
	mu     sync.Mutex
	own    map[common.Address]*Account
	guests lru.BasicLRU[common.Address, *Account] // whose transactions were only relayed
}

// NewBook returns an empty Book.
func NewBook() *Book {
	return &Book{own: map[common.Address]*Account{}, guests: lru.NewBasicLRU[common.Address, *Account](maxGuests)}
}

// Account returns an account's record. One that we choose nonces for is kept
// for good; others only while they are recent, as a relayer sees no end of them.
func (b *Book) Account(address common.Address, own bool) *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, ok := b.own[address]
	if ok {
		return a
	}
	if a, ok = b.guests.Get(address); !ok {
		a = &Account{Address: address, turn: semaphore.NewWeighted(1), slots: map[uint64]*Slot{}, forgetAt: forgetEvery}
		b.guests.Add(address, a)
	}
	if own {
		b.guests.Remove(address)
		b.own[address] = a
	}
	return a
}

// Account is the record of one sender.
type Account struct {
	Address common.Address
	turn    *semaphore.Weighted

	mu       sync.Mutex
	slots    map[uint64]*Slot
	floor    uint64 // every nonce below it is used
	forgetAt int
}

// Lock waits for the account's turn to send. One send at a time keeps nonces
// in order on the wire, and a failed one cannot leave a hole behind a later one.
func (a *Account) Lock(ctx context.Context) (unlock func(), err error) {
	return func() { a.turn.Release(1) }, a.turn.Acquire(ctx, 1)
}

// Next returns the lowest free nonce, given the chain's pending nonce.
func (a *Account) Next(pending uint64) uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	n := max(pending, a.floor)
	for a.slots[n] != nil {
		n++
	}
	return n
}

// Hold takes a nonce for good, for tx or, if that is nil, for a transaction that is not ours.
func (a *Account) Hold(nonce uint64, tx *types.Transaction) *Slot {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.slots[nonce]
	if s == nil {
		s = &Slot{Account: a, Nonce: nonce}
		a.slots[nonce] = s
	}
	if tx != nil {
		s.variants = slices.DeleteFunc(slices.Clone(s.variants), func(v *types.Transaction) bool { return v.Hash() == tx.Hash() })
		s.variants, s.sentAt = append(s.variants, tx), time.Now()
	}
	return s
}

// Slot returns the slot of a nonce, or nil.
func (a *Account) Slot(nonce uint64) *Slot {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.slots[nonce]
}

// Crowded reports that it is time to call Mined.
func (a *Account) Crowded() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.slots) >= a.forgetAt
}

// Mined records the chain's count of the account's transactions, and returns how many slots are not mined.
func (a *Account) Mined(count uint64) (unmined int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.floor = max(a.floor, count-min(count, keepMined))
	for nonce := range a.slots {
		if nonce < a.floor {
			delete(a.slots, nonce)
		} else if nonce >= count {
			unmined++
		}
	}
	a.forgetAt = min(len(a.slots)+forgetEvery, MaxUnmined)
	return unmined
}

// Slot is one nonce of one account.
type Slot struct {
	Account *Account
	Nonce   uint64

	// Guarded by Account.mu.
	variants []*types.Transaction // replaced, never changed
	sentAt   time.Time
}

// Variants returns the transactions that may use the nonce, the last sent last, and the time of that send.
func (s *Slot) Variants() ([]*types.Transaction, time.Time) {
	if s == nil {
		return nil, time.Time{}
	}
	s.Account.mu.Lock()
	defer s.Account.mu.Unlock()
	return s.variants, s.sentAt
}

// Has reports whether tx is among the variants.
func (s *Slot) Has(tx *types.Transaction) bool {
	variants, _ := s.Variants()
	return slices.ContainsFunc(variants, func(v *types.Transaction) bool { return v.Hash() == tx.Hash() })
}
