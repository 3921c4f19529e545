// Package store says what the outbox needs of its storage. It speaks of
// entries, not of keys and bytes, so that a database can stand in for the file.
// Package storetest checks an implementation.
package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// The failures that every Store has.
var (
	ErrUnknownKey = errors.New("no entry has that key")
	ErrFull       = errors.New("the queue is full")
	ErrLeased     = errors.New("another sender holds the account")
	ErrLeaseLost  = errors.New("the lease on the account has ended")
)

// Account is one sender on one chain.
type Account struct {
	Chain string
	From  common.Address
}

// Entry is a payment with its account.
type Entry struct {
	Account
	txmgr.Payment
}

// Counts is how many of a chain's entries are in each of the states that need work.
type Counts struct {
	Queued   int // those that are held included
	Held     int // of the queued
	InFlight int // pending or in doubt
}

// Store keeps entries durably. It is safe for concurrent use, and each method bounds its own wait.
type Store interface {
	// Insert adds a queued entry with the next Sequence, and returns it. If the key is known, it
	// changes nothing and returns that entry. It fails with ErrFull if the chain has maxQueued queued.
	Insert(ctx context.Context, e Entry, maxQueued int) (Entry, error)
	Get(ctx context.Context, key string) (Entry, error)
	// Lease makes the caller the only one who can change an account's entries, or fails with ErrLeased.
	Lease(ctx context.Context, account Account) (Lease, error)

	// Unfinished lists the accounts that have entries which are not final.
	Unfinished(ctx context.Context) ([]Account, error)
	Counts(ctx context.Context, chain string) (Counts, error)
	// LastSequence is the highest that has been given out.
	LastSequence(ctx context.Context) (uint64, error)
	// All yields every entry: those in flight, then the queued, then those that have ended.
	// One that changes meanwhile can be left out, or come twice.
	All(ctx context.Context) iter.Seq2[Entry, error]
	// Overdue yields the queued entries that are not held and whose expiry is not after now, earliest first.
	Overdue(ctx context.Context, now time.Time) iter.Seq2[Entry, error]
	// Forget deletes some of the entries that became final before a time, and reports how many. Call it until that is 0.
	Forget(ctx context.Context, before time.Time) (int, error)
	// BindChain stores the id of a chain's name if it has none, and returns the stored one.
	BindChain(ctx context.Context, name string, id uint64) (uint64, error)
	Close() error
}

// Lease is the journal of one account. It is fenced: once it has ended, Save fails with ErrLeaseLost and stores nothing.
type Lease interface {
	txmgr.Journal
	Release(ctx context.Context) error
}
