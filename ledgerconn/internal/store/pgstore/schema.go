package pgstore

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed schema1.sql
var schema1 string

// migrations holds the step to each version of the schema, from 1 on.
var migrations = []string{schema1}

// ErrVersion is wrapped when the schema is of a later release.
var ErrVersion = errors.New("the database has a newer schema")

// migrate brings the schema up to date in one transaction. Its lock lets replicas start at once.
func migrate(ctx context.Context, pool *pgxpool.Pool) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// The timeout takes the lock from a replica that freezes here.
		_, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '5s'; SELECT pg_advisory_xact_lock(hashtext('rpcrotor'), 1)`)
		if err != nil {
			return err
		}
		version, err := schemaVersion(ctx, tx)
		if err != nil {
			return err
		}
		if version > len(migrations) {
			return fmt.Errorf("%w: it is version %d, and this program reads up to %d", ErrVersion, version, len(migrations))
		}
		for ; version < len(migrations); version++ {
			if _, err := tx.Exec(ctx, migrations[version]+"; UPDATE rpcrotor.version SET version = version + 1"); err != nil {
				return fmt.Errorf("making version %d of the schema: %w", version+1, err)
			}
		}
		return nil
	})
}

// schemaVersion makes what is missing, and no more, as a user may lack the right to make a schema.
func schemaVersion(ctx context.Context, tx pgx.Tx) (version int, err error) {
	var hasSchema, hasTable bool
	err = tx.QueryRow(ctx, `SELECT
		EXISTS (SELECT FROM pg_namespace WHERE nspname = 'rpcrotor'),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = 'rpcrotor' AND tablename = 'version')`).Scan(&hasSchema, &hasTable)
	if err == nil && !hasSchema {
		_, err = tx.Exec(ctx, `CREATE SCHEMA rpcrotor`)
	}
	if err == nil && !hasTable {
		_, err = tx.Exec(ctx, `CREATE TABLE rpcrotor.version AS SELECT 0 AS version`)
	}
	if err == nil {
		err = tx.QueryRow(ctx, `SELECT version FROM rpcrotor.version`).Scan(&version)
	}
	return version, err
}
