package txmgr

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"
)

// ErrConflict is wrapped when a Journal refuses a change, as the entry has changed since it was read.
var ErrConflict = errors.New("the entry was changed meanwhile")

// Journal keeps one account's entries across restarts. Each method bounds its own wait.
type Journal interface {
	// Load returns the account's record, and the entries that have a nonce and are not final.
	Load(ctx context.Context) (Record, []Payment, error)
	// Queued returns up to limit entries that are queued and not held, in order, from the first whose Sequence is above after.
	Queued(ctx context.Context, after uint64, limit int) ([]Payment, error)
	// Get returns the entry under a key.
	Get(ctx context.Context, key string) (Payment, error)
	// Save stores the record and the entries, all or none, and returns once they are durable.
	// Each entry must be stored at its Version, and is then stored at the next.
	Save(ctx context.Context, record Record, entries []Payment) error
	// Move gives queued entries to another account of the chain, all or none. Each must be stored at its Version.
	Move(ctx context.Context, entries []Payment, to common.Address) error
}

// Record is what a Journal keeps of an account beside its entries.
type Record struct {
	// Floor is the nonce below which all are used in final blocks, whatever a lagging node says.
	Floor uint64
	// Unknown lists the nonces that were used by transactions which the journal never had. It is complete up to Floor.
	Unknown []Span
	// Paused keeps queued entries from being sent.
	Paused bool
}

// Span is a run of nonces, from First up to but not including End, that unknown transactions used.
// If the journal was restored from a backup, they may have paid the entries whose Sequence is up to Through.
type Span struct{ First, End, Through uint64 }
