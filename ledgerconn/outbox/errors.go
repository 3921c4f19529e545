package outbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// The errors that a caller can act on. Test for them with errors.Is.
var (
	ErrLocked     = boltfile.ErrLocked
	ErrDamaged    = boltfile.ErrDamaged
	ErrVersion    = boltfile.ErrVersion
	ErrDiskFull   = boltfile.ErrDiskFull
	ErrFull       = store.ErrFull
	ErrUnknownKey = store.ErrUnknownKey
	ErrCursor     = store.ErrCursor
	ErrClosed     = errors.New("the outbox is closed")
	// ErrRefused says that an entry's state does not allow an Action. Nothing was changed.
	ErrRefused = txmgr.ErrRefused
	// ErrUnavailable says that the database, or the replica that sends for an account, did not answer. Try again.
	ErrUnavailable = store.ErrUnavailable
	// ErrCopied says that a file must not send, as a database has its entries.
	ErrCopied = errors.New("the file has been copied into a database, and must not send again; if that copy was cut short, run it again")
)

// ConflictError says that a key already stands for other content.
type ConflictError struct{ Saved Entry }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("it was used at %s for other content, which is %s", e.Saved.SubmittedAt.UTC().Format(time.RFC3339), e.Saved.State)
}

// InvalidError says that a request has a mistake, or is past its account's Limits. Nothing was stored.
type InvalidError struct {
	// Field is "Key", or the name of a field of Intent.
	Field  string
	Reason string
}

func (e *InvalidError) Error() string { return e.Reason }

func invalid(field, format string, args ...any) error {
	return &InvalidError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

func (o *Outbox) explain(key string, err error) error {
	if o.stopping.Err() != nil {
		err = ErrClosed
	}
	return fmt.Errorf("outbox: key %.80q: %w", key, err)
}
