// Package store says what the outbox needs of its storage. It speaks of
// entries, not of keys and bytes, so that a database can stand in for the file.
// Package storetest checks an implementation.
package store

import (
	"context"
	"errors"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// The failures that every Store has.
var (
	ErrUnknownKey = errors.New("no entry has that key")
	ErrFull       = errors.New("the queue is full")
	ErrCursor     = errors.New("the feed has no change with that cursor: it was never given out, is older than Keep, or the store has been restored from a backup or replaced")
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

// Change is an entry's new state, as the feed keeps it.
type Change struct {
	// Cursor grows with each change. It is the time in microseconds where it can be, so that a restored store does not give it out again.
	Cursor uint64
	At     time.Time
	Key    string
	Account
	State, Previous txmgr.State
	Reason          string
	Held, Final     bool
	// Reorged says that the block which had used its nonce has left the chain.
	Reorged   bool
	Inclusion txmgr.Inclusion
	Fee       *big.Int
}

// ChangeOf describes the step from one version of an entry to the next, and
// reports whether the feed tells of it. Old is the zero Entry for one that is new.
func ChangeOf(old, e Entry) (Change, bool) {
	c := Change{Key: e.Key, Account: e.Account, State: e.State, Previous: old.State, Reason: e.Reason, Held: e.Held, Final: e.Final(), Inclusion: e.Inclusion}
	if e.Receipt != nil {
		c.Fee = e.Receipt.Fee
	}
	otherBlock := old.Inclusion.BlockHash != e.Inclusion.BlockHash
	c.Reorged = otherBlock && old.Inclusion.Result != "" && !old.Final() && e.State != txmgr.Queued && e.Inclusion.Result != txmgr.Lookalike
	return c, otherBlock || old.State != e.State || old.Held != e.Held || old.Final() != e.Final()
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
	// Overdue yields the queued entries that are not held and whose SendBy is not after now, earliest first.
	Overdue(ctx context.Context, now time.Time) iter.Seq2[Entry, error]
	// Changes returns up to limit changes in order, from the one after a cursor or, with 0, from the oldest. Each
	// was stored with the Insert or Save that made it. It fails with ErrCursor if no change has the cursor.
	Changes(ctx context.Context, after uint64, limit int) ([]Change, error)
	// Forget deletes some of the entries that became final before a time, and of the changes before it but for the last, and reports how many. Call it until that is 0.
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
