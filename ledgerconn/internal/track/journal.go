package track

import (
	"context"

	"github.com/ethereum/go-ethereum/core/types"
)

// Journal keeps a copy of the tracker's slots that outlives the process. Its
// methods run in the account's turn, so no other send can take a nonce meanwhile.
type Journal interface {
	// Floor is the nonce below which all are known to be used, whatever a lagging node says.
	Floor() uint64
	// Leaving is called before a transaction is sent. An error keeps it from leaving.
	Leaving(*types.Transaction) error
	// Stayed is called if that send was NotSent or Rejected. An error keeps its nonce taken.
	Stayed(tx *types.Transaction, rejected bool) error
}

type journalKey struct{}

// WithJournal returns a context whose sends are written to j.
func WithJournal(ctx context.Context, j Journal) context.Context {
	return context.WithValue(ctx, journalKey{}, j)
}

// JournalOf returns the context's Journal, or one that keeps nothing.
func JournalOf(ctx context.Context) Journal {
	if j, ok := ctx.Value(journalKey{}).(Journal); ok {
		return j
	}
	return forgetful{}
}

type forgetful struct{}

func (forgetful) Floor() uint64                         { return 0 }
func (forgetful) Leaving(*types.Transaction) error      { return nil }
func (forgetful) Stayed(*types.Transaction, bool) error { return nil }
