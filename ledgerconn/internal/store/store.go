// Package store says what the outbox needs of its storage. It speaks of
// entries, not of keys and bytes, so that a database can stand in for the file.
// Package storetest checks an implementation.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// The failures that every Store has.
var (
	ErrUnknownKey  = errors.New("no entry has that key")
	ErrFull        = errors.New("the queue is full")
	ErrCursor      = errors.New("the feed has no change with that cursor: it was never given out, is older than Keep, or the store has been restored from a backup or replaced")
	ErrOverLimit   = errors.New("it would take its account over the limit for one day")
	ErrDamaged     = boltfile.ErrDamaged
	ErrUnavailable = errors.New("the store cannot be used for now")
	ErrLeased      = errors.New("another sender holds the account")
	ErrLeaseLost   = errors.New("the lease on the account has ended")
)

// Account is one sender on one chain.
type Account struct {
	Chain string         `json:"chain"`
	From  common.Address `json:"from"`
}

// Compare orders accounts by chain, and then by address.
func (a Account) Compare(b Account) int {
	return cmp.Or(cmp.Compare(a.Chain, b.Chain), a.From.Cmp(b.From))
}

// Entry is a payment with its account.
type Entry struct {
	Account
	txmgr.Payment
}

// States lists every state of an entry: those in flight, then the queued, then those that have ended.
var States = []txmgr.State{txmgr.Pending, txmgr.InDoubt, txmgr.Queued, txmgr.Mined, txmgr.Reverted, txmgr.Rejected, txmgr.Replaced, txmgr.Expired}

// Stage says what work an entry needs.
type Stage string

// The stages. Their names are stored.
const (
	StageQueued   Stage = "queued"
	StageHeld     Stage = "held"   // queued, and waiting for the operator
	StageFlying   Stage = "flying" // pending or in doubt
	StageLanded   Stage = "landed" // in a block that is not final
	StageFinished Stage = "finished"
)

// Stage returns the stage that the entry is in.
func (e Entry) Stage() Stage {
	switch {
	case e.Final():
		return StageFinished
	case e.State.Ended():
		return StageLanded
	case e.State != txmgr.Queued:
		return StageFlying
	case e.Held:
		return StageHeld
	}
	return StageQueued
}

// Quota bounds what Insert accepts.
type Quota struct {
	// MaxQueued bounds the queued entries of a chain.
	MaxQueued int
	// PerDay, if set, bounds the sum of the values that an account's entries bring under a quota in one Day.
	PerDay *big.Int
}

// Spending is the sum of the values that were submitted for an account on its latest day.
type Spending struct {
	Day   int64
	Value *big.Int
}

// Day numbers the day, in UTC, on which the entry was submitted.
func (e Entry) Day() int64 { return e.SubmittedAt.Unix() / (24 * 60 * 60) }

// FullError is the error of an Insert past MaxQueued.
func FullError(chain string, maxQueued int) error {
	return fmt.Errorf("%w: chain %s has %d entries waiting", ErrFull, chain, maxQueued)
}

// ChainMark names the mark that holds a chain's id.
func ChainMark(chain string) string { return "chain " + chain }

// MaxPageBytes is about the most that the records of one page of List take.
const MaxPageBytes = 8 << 20

// Counts is how many of a chain's entries are in each of the states that need work.
type Counts struct {
	Queued   int // those that are held included
	Held     int // of the queued
	InFlight int // pending or in doubt
}

// Store keeps entries durably. It is safe for concurrent use, and each method bounds its own wait.
type Store interface {
	// Insert adds a queued entry with a Sequence above all others, and returns it. If the key is known, it
	// changes nothing and returns that entry. Past its quota it fails with ErrFull or ErrOverLimit.
	Insert(ctx context.Context, e Entry, quota Quota) (Entry, error)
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
	// List returns up to limit entries that are in any of the states, in order, from the first whose Sequence
	// is above after. It also says whether there are more. A page ends early once it holds MaxPageBytes.
	List(ctx context.Context, states []txmgr.State, after uint64, limit int) (page []Entry, more bool, err error)
	// Overdue yields the queued entries that are not held and whose SendBy is not after now, earliest first.
	Overdue(ctx context.Context, now time.Time) iter.Seq2[Entry, error]
	// Changes returns up to limit changes in order, from the one after a cursor or, with 0, from the oldest. Each
	// was stored with the Insert or Save that made it. It fails with ErrCursor if no change has the cursor.
	Changes(ctx context.Context, after uint64, limit int) ([]Change, error)
	// LastCursor is that of the newest change, or 0.
	LastCursor(ctx context.Context) (uint64, error)
	// Forget deletes some of the entries that became final before a time, and of the changes before it but for the last, and reports how many. Call it until that is 0.
	Forget(ctx context.Context, before time.Time) (int, error)
	// Mark returns a named number, such as a chain's id. If there is none, it first stores initial.
	Mark(ctx context.Context, name string, initial uint64) (uint64, error)
	SetMark(ctx context.Context, name string, value uint64) error
	Close() error
}

// Lease is the journal of one account. It is fenced: once it has ended, Save fails with ErrLeaseLost and stores nothing.
type Lease interface {
	txmgr.Journal
	// Confirm asks the store whether the lease still holds, and fails unless it does.
	Confirm(ctx context.Context) error
	// Ended is closed once the lease is known to have ended.
	Ended() <-chan struct{}
	Release(ctx context.Context) error
}

// CheckVersion fails with txmgr.ErrConflict unless p was read from the stored entry, and that is the account's.
func CheckVersion(stored Entry, account Account, p txmgr.Payment) error {
	// The sequence tells it from a later entry under the same key.
	if stored.Version != p.Version || stored.Sequence != p.Sequence || stored.Account != account {
		return fmt.Errorf("%w: %.80q", txmgr.ErrConflict, p.Key)
	}
	return nil
}

// Payments returns the entries without their accounts.
func Payments(entries []Entry) []txmgr.Payment {
	payments := make([]txmgr.Payment, len(entries))
	for i, e := range entries {
		payments[i] = e.Payment
	}
	return payments
}

// Extras is all that a store holds beside its entries and its feed.
type Extras struct {
	Records  map[Account]txmgr.Record
	Spending map[Account]Spending
	Marks    map[string]uint64
}
