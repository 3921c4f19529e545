// Package pgstore is a store.Shared in PostgreSQL. Its tables are in schema1.sql.
package pgstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

const (
	// queryTime bounds each statement, with its wait for a connection.
	queryTime = 10 * time.Second
	// pageSize bounds the rows that one statement lists or deletes.
	pageSize = 512
	// The default sizes of the two pools.
	requestConns, workConns = 12, 6
)

// Store implements store.Shared, which documents its methods.
type Store struct {
	// requests serves callers, and work the senders, so that no flood of submissions keeps a lease from being renewed.
	requests, work *pgxpool.Pool
	// id tells this process from other replicas.
	id      string
	renewal *background.Group

	mu     sync.Mutex
	leases map[store.Account]*lease
	// turns lets one insert at a time wait in the database for each account that has a daily limit.
	turns map[store.Account]*semaphore.Weighted
}

var strayAt = regexp.MustCompile(`^postgres(ql)?://.*[@/?#].*@`)

// Open connects, and makes or migrates the schema. Its errors never hold the URL's password.
func Open(ctx context.Context, url string) (*Store, error) {
	if strayAt.MatchString(url) { // a part of the password would be taken for a host or a database, which errors quote
		return nil, errors.New("its URL has an @ out of place: in a password, write @ / ? # as %40 %2F %3F %23")
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil { // whose text quotes the URL
		return nil, errors.New("its URL is not of the form postgres://user:password@host:5432/database, or names a file or an option that cannot be used")
	}
	if !strings.Contains(url, "pool_max_conns") {
		cfg.MaxConns = requestConns
	}
	// By default no plan is kept, so none that was made for a small table is used on a large one.
	cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, queryTime/2)
	// The schema's functions wait for each other's rows, which a stricter default would turn into failures.
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := exec(ctx, conn, `SET default_transaction_isolation = 'read committed'`)
		return err
	}
	workCfg := cfg.Copy()
	workCfg.MaxConns = workConns

	s := &Store{id: rand.Text(), renewal: background.NewGroup(), leases: map[store.Account]*lease{}, turns: map[store.Account]*semaphore.Weighted{}}
	s.requests, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, err
	}
	s.work, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), workCfg)
	if err != nil {
		s.requests.Close()
		return nil, err
	}
	migrating, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := migrate(migrating, s.work); err != nil {
		s.requests.Close()
		s.work.Close()
		return nil, err
	}
	s.renewal.Go(s.keepLeases)
	return s, nil
}

// Close gives up this replica's leases and its report. If the database is out of reach, those run out.
func (s *Store) Close() error {
	s.renewal.Stop()
	s.renewal.Wait()
	for _, l := range s.heldLeases() {
		l.end()
	}
	ctx, cancel := context.WithTimeout(context.Background(), renewalTime)
	defer cancel()
	_, _ = exec(ctx, s.work, `
		WITH gone AS (DELETE FROM rpcrotor.replicas WHERE id = $1)
		UPDATE rpcrotor.accounts SET `+unleased+` WHERE holder = $1`, s.id)
	s.requests.Close()
	s.work.Close()
	return nil
}

// querier is a pool or a transaction.
type querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// exec runs a statement, and returns how many rows it changed.
func exec(ctx context.Context, db querier, sql string, args ...any) (int, error) {
	bounded, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	tag, err := db.Exec(bounded, sql, args...)
	return int(tag.RowsAffected()), classify(err)
}

// query runs a statement, and reads each of its rows.
func query[T any](ctx context.Context, db querier, read pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	bounded, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	rows, err := db.Query(bounded, sql, args...)
	if err != nil {
		return nil, classify(err)
	}
	found, err := pgx.CollectRows(rows, read)
	return found, classify(err)
}

// queryOne is query for a statement that always has one row.
func queryOne[T any](ctx context.Context, db querier, read pgx.RowToFunc[T], sql string, args ...any) (result T, err error) {
	found, err := query(ctx, db, read, sql, args...)
	if err != nil {
		return result, err
	}
	return found[0], nil
}

// classify gives an error its kind. The codes are those that the schema's functions raise.
func classify(err error) error {
	server, fromServer := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil || errors.Is(err, store.ErrDamaged):
		return err
	case fromServer && server.Code == "RR001":
		return store.ErrLeaseLost
	case fromServer && server.Code == "RR002":
		return txmgr.ErrConflict
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
}

// Mark writes only the first time. A value is stored by its bits, as PostgreSQL has no unsigned type.
func (s *Store) Mark(ctx context.Context, name string, initial uint64) (uint64, error) {
	found, err := query(ctx, s.work, pgx.RowTo[int64], `SELECT value FROM rpcrotor.marks WHERE name = $1`, name)
	if err == nil && len(found) == 0 {
		found, err = query(ctx, s.work, pgx.RowTo[int64], `
			INSERT INTO rpcrotor.marks AS m VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = m.value RETURNING value`, name, int64(initial))
	}
	if err != nil {
		return 0, err
	}
	return uint64(found[0]), nil
}

// SetMark stores a named number.
func (s *Store) SetMark(ctx context.Context, name string, value uint64) error {
	return setMark(ctx, s.work, name, value)
}

func setMark(ctx context.Context, db querier, name string, value uint64) error {
	_, err := exec(ctx, db, `INSERT INTO rpcrotor.marks VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2`, name, int64(value))
	return err
}
