package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// publish makes the feed and the counts show all that has been committed.
func (s *Store) publish(ctx context.Context) error {
	_, err := exec(ctx, s.work, `SELECT rpcrotor.publish()`)
	return err
}

// Changes returns a page of the feed. It reads the change at the cursor too, to see that there is one.
func (s *Store) Changes(ctx context.Context, after uint64, limit int) ([]store.Change, error) {
	if err := s.publish(ctx); err != nil {
		return nil, err
	}
	page, err := query(ctx, s.requests, readChange, `SELECT cursor, record FROM rpcrotor.changes WHERE cursor >= $1 ORDER BY cursor LIMIT $2`, bigint(after), limit+1)
	switch {
	case err != nil || after == 0:
		return page[:min(len(page), limit)], err
	case len(page) == 0 || page[0].Cursor != after:
		return nil, store.ErrCursor
	}
	return page[1:], nil
}

func readChange(row pgx.CollectableRow) (store.Change, error) {
	var (
		cursor uint64
		record []byte
	)
	if err := row.Scan(&cursor, &record); err != nil {
		return store.Change{}, err
	}
	return store.DecodeChange(cursor, record)
}

// LastCursor returns that of the newest change.
func (s *Store) LastCursor(ctx context.Context) (uint64, error) {
	if err := s.publish(ctx); err != nil {
		return 0, err
	}
	return queryOne(ctx, s.requests, pgx.RowTo[uint64], `SELECT coalesce(max(cursor), 0) FROM rpcrotor.changes`)
}

// forgetChanges keeps the last change before the time, as that is the cursor of a reader who had read them all.
func (s *Store) forgetChanges(ctx context.Context, before time.Time) (int, error) {
	return exec(ctx, s.work, `
		DELETE FROM rpcrotor.changes WHERE cursor = ANY (ARRAY(
			SELECT cursor FROM rpcrotor.changes WHERE cursor < (SELECT max(cursor) FROM rpcrotor.changes WHERE cursor < $1)
			ORDER BY cursor LIMIT $2
		))`, before.UnixMicro(), pageSize)
}
