package pgstore

import (
	"context"
	"errors"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// Import fills a database that has never had an entry with all that a source holds, in one
// transaction. It calls beforeCommit once everything has been written, and commits only if that succeeds.
func (s *Store) Import(ctx context.Context, source store.Store, extras store.Extras, beforeCommit func() error) error {
	return pgx.BeginTxFunc(ctx, s.work, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		for _, step := range []func() error{
			func() error { return lockUnused(ctx, tx) },
			func() error { return importEntries(ctx, tx, source) },
			func() error { return importChanges(ctx, tx, source) },
			func() error { return importExtras(ctx, tx, extras) },
			beforeCommit,
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
}

func lockUnused(ctx context.Context, tx pgx.Tx) error {
	if _, err := exec(ctx, tx, `LOCK rpcrotor.accounts, rpcrotor.spending, rpcrotor.entries IN EXCLUSIVE MODE`); err != nil {
		return err
	}
	type usage struct{ Used, Running bool }
	u, err := queryOne(ctx, tx, pgx.RowToStructByPos[usage], `SELECT
		EXISTS (SELECT FROM rpcrotor.entries) OR EXISTS (SELECT FROM rpcrotor.changes),
		EXISTS (SELECT FROM rpcrotor.accounts WHERE expires_at > now()) OR EXISTS (SELECT FROM rpcrotor.replicas WHERE expires_at > now())`)
	switch {
	case u.Used:
		return errors.New("the database already has an outbox with entries, and two cannot be merged")
	case u.Running:
		return errors.New("a replica is running on the database: stop it first")
	}
	return err
}

func importEntries(ctx context.Context, tx pgx.Tx, source store.Store) error {
	next, stop := iter.Pull2(source.All(ctx))
	defer stop()
	columns := []string{"key", "sequence", "version", "chain", "sender", "state", "stage", "send_by", "final_at", "record"}
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"rpcrotor", "entries"}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		e, err, ok := next()
		if !ok || err != nil {
			return nil, err
		}
		r, err := rowOf(e)
		return []any{r.Key, r.Sequence, r.Version, r.Chain, r.Sender, r.State, r.Stage, r.SendBy, r.FinalAt, r.Record}, err
	}))
	if err != nil {
		return err
	}
	last, err := source.LastSequence(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		WITH counted AS (INSERT INTO rpcrotor.counts SELECT chain, stage, count(*) FROM rpcrotor.entries WHERE stage <> 'finished' GROUP BY chain, stage)
		SELECT setval('rpcrotor.entry_sequence', greatest($1::bigint, 1)), rpcrotor.be_durable()`, last)
	return err
}

func importChanges(ctx context.Context, tx pgx.Tx, source store.Store) error {
	var (
		page   []store.Change
		cursor uint64
	)
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"rpcrotor", "changes"}, []string{"cursor", "record"}, pgx.CopyFromFunc(func() (_ []any, err error) {
		if len(page) == 0 {
			page, err = source.Changes(ctx, cursor, pageSize)
		}
		if len(page) == 0 {
			return nil, err
		}
		record, err := store.EncodeChange(page[0])
		cursor, page = page[0].Cursor, page[1:]
		return []any{cursor, string(record)}, err
	}))
	return err
}

func importExtras(ctx context.Context, tx pgx.Tx, x store.Extras) error {
	if _, err := exec(ctx, tx, `DELETE FROM rpcrotor.accounts; DELETE FROM rpcrotor.spending; DELETE FROM rpcrotor.marks`); err != nil {
		return err
	}
	for account, record := range x.Records {
		data, err := store.EncodeAccount(record)
		if err != nil {
			return err
		}
		if _, err := exec(ctx, tx, `INSERT INTO rpcrotor.accounts VALUES ($1, $2, $3)`, account.Chain, senderOf(account), string(data)); err != nil {
			return err
		}
	}
	for account, spent := range x.Spending {
		if _, err := exec(ctx, tx, `INSERT INTO rpcrotor.spending VALUES ($1, $2, $3, $4)`, account.Chain, senderOf(account), spent.Day, spent.Value.String()); err != nil {
			return err
		}
	}
	for name, value := range x.Marks {
		if err := setMark(ctx, tx, name, value); err != nil {
			return err
		}
	}
	return nil
}
