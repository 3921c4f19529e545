// Package postgres keeps an outbox in PostgreSQL, so that several processes can share it.
//
// Any replica can submit, read and give commands. Each account has one sender at a time,
// by a lease that the database checks at every save. See docs/replicas.md.
package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/pgstore"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// ErrVersion says that the database's schema is that of a later release.
var ErrVersion = pgstore.ErrVersion

// Outbox is one replica. It has every method of an outbox on a file.
type Outbox struct{ *outbox.Outbox }

// Open connects to the database at a URL, makes or migrates the schema "rpcrotor" there, and starts sending for
// its share of the accounts. Send nothing from those accounts but through the outbox. Close it before the Conn.
func Open(ctx context.Context, url string, conn *ledgerconn.Conn, cfg outbox.Config) (*Outbox, error) {
	s, err := pgstore.Open(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("outbox on PostgreSQL: %w", err)
	}
	box, err := outbox.OpenOn(s, conn, cfg)
	if err != nil {
		return nil, fmt.Errorf("outbox on PostgreSQL: %w", err)
	}
	return &Outbox{box}, nil
}

// SubmitTx is Submit inside a transaction of yours on the same database. The entry exists,
// and is paid, only if that commits. Until then, another submission of its key waits, as does any of an account with a daily limit.
//
// After an InvalidError, a ConflictError or ErrFull, the transaction can still be used. After any other error, roll it back.
func (o *Outbox) SubmitTx(ctx context.Context, tx pgx.Tx, key string, intent outbox.Intent) (outbox.Entry, error) {
	return o.SubmitThrough(key, intent, func(e store.Entry, quota store.Quota) (store.Entry, error) {
		return pgstore.InsertTx(ctx, tx, e, quota)
	})
}
