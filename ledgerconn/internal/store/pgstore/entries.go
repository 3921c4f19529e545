package pgstore

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Insert checks MaxQueued against counts that are a moment old.
func (s *Store) Insert(ctx context.Context, e store.Entry, quota store.Quota) (store.Entry, error) {
	if quota.PerDay != nil { // a user's open transaction may hold the account's sum, and those who wait must not use up the pool
		bounded, cancel := context.WithTimeout(ctx, queryTime)
		defer cancel()
		turn := s.turnOf(e.Account)
		if err := turn.Acquire(bounded, 1); err != nil {
			return store.Entry{}, classify(err)
		}
		defer turn.Release(1)
	}
	return insert(ctx, preparing{s.requests}, e, quota)
}

// preparing keeps the plans of its queries, which the pool otherwise makes each time.
// It is for a call of a function, whose plan does not depend on the size of any table.
type preparing struct{ querier }

func (p preparing) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return p.querier.Query(ctx, sql, append([]any{pgx.QueryExecModeCacheStatement}, args...)...)
}

func (s *Store) turnOf(account store.Account) *semaphore.Weighted {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turns[account] == nil {
		s.turns[account] = semaphore.NewWeighted(1)
	}
	return s.turns[account]
}

// InsertTx is Insert in a transaction of the caller's. A refusal leaves that usable.
func InsertTx(ctx context.Context, tx pgx.Tx, e store.Entry, quota store.Quota) (store.Entry, error) {
	return insert(ctx, tx, e, quota)
}

func insert(ctx context.Context, db querier, e store.Entry, quota store.Quota) (store.Entry, error) {
	row, rowErr := rowOf(e)
	rowJSON, jsonErr := json.Marshal(row)
	change, _ := store.ChangeOf(store.Entry{}, e)
	changeRecord, changeErr := store.EncodeChange(change)
	if err := cmp.Or(rowErr, jsonErr, changeErr); err != nil {
		return store.Entry{}, err
	}
	var perDay *string
	if quota.PerDay != nil {
		perDay = new(quota.PerDay.String())
	}
	type result struct {
		Outcome  string
		Sequence uint64
		Record   []byte
	}
	r, err := queryOne(ctx, db, pgx.RowToStructByPos[result],
		`SELECT _outcome, coalesce(_sequence, 0), _record FROM rpcrotor.insert_entry($1, $2, $3, $4, $5, $6)`,
		string(rowJSON), string(changeRecord), quota.MaxQueued, e.Day(), e.Content.Value.String(), perDay)
	switch {
	case err != nil:
		return store.Entry{}, err
	case r.Outcome == "known":
		return decodeEntry(r.Sequence, r.Record)
	case r.Outcome == "full":
		return store.Entry{}, store.FullError(e.Chain, quota.MaxQueued)
	case r.Outcome == "over limit":
		return store.Entry{}, store.ErrOverLimit
	}
	e.Sequence = r.Sequence
	return e, nil
}

// Get returns the entry under a key.
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	if !utf8.ValidString(key) || strings.ContainsRune(key, 0) { // which no text in PostgreSQL can be
		return store.Entry{}, store.ErrUnknownKey
	}
	found, err := query(ctx, s.requests, readEntry, `SELECT sequence, record FROM rpcrotor.entries WHERE key = $1`, key)
	if len(found) == 0 {
		return store.Entry{}, cmp.Or(err, store.ErrUnknownKey)
	}
	return found[0], nil
}

// Unfinished reads one row of each account, by stepping through the index.
func (s *Store) Unfinished(ctx context.Context) ([]store.Account, error) {
	return query(ctx, s.work, readAccount, `
		WITH RECURSIVE found AS (
			(SELECT chain, sender FROM rpcrotor.entries WHERE stage <> 'finished' ORDER BY chain, sender LIMIT 1)
			UNION ALL
			SELECT next.* FROM found, LATERAL (
				SELECT chain, sender FROM rpcrotor.entries
				WHERE stage <> 'finished' AND (chain, sender) > (found.chain, found.sender) ORDER BY chain, sender LIMIT 1
			) next
		)
		SELECT chain, sender FROM found`)
}

// Counts reads counters, and no entry.
func (s *Store) Counts(ctx context.Context, chain string) (store.Counts, error) {
	if err := s.publish(ctx); err != nil {
		return store.Counts{}, err
	}
	return queryOne(ctx, s.requests, pgx.RowToStructByPos[store.Counts], `
		SELECT coalesce(sum(entries) FILTER (WHERE stage IN ('queued', 'held')), 0),
		       coalesce(sum(entries) FILTER (WHERE stage = 'held'), 0),
		       coalesce(sum(entries) FILTER (WHERE stage = 'flying'), 0)
		FROM rpcrotor.counts WHERE chain = $1`, chain)
}

// LastSequence also counts those of transactions that have yet to commit.
func (s *Store) LastSequence(ctx context.Context) (uint64, error) {
	return queryOne(ctx, s.work, pgx.RowTo[uint64], `SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM rpcrotor.entry_sequence`)
}

// List asks for one entry more than it returns. The record of that one, or of any past the bound on bytes, is left null.
func (s *Store) List(ctx context.Context, states []txmgr.State, after uint64, limit int) (page []store.Entry, more bool, err error) {
	type row struct {
		Sequence uint64
		Record   []byte
	}
	rows, err := query(ctx, s.requests, pgx.RowToStructByPos[row], `
		SELECT sequence, CASE WHEN count(*) OVER so_far <= $3 AND sum(octet_length(record)) OVER so_far - octet_length(record) < $4 THEN record END
		FROM unnest($1::text[]) AS wanted, LATERAL (
			SELECT sequence, record FROM rpcrotor.entries WHERE state = wanted AND sequence > $2 ORDER BY sequence LIMIT $3 + 1
		) AS e
		WINDOW so_far AS (ORDER BY sequence) ORDER BY sequence LIMIT $3 + 1`, states, bigint(after), limit, store.MaxPageBytes)
	for _, r := range rows {
		if r.Record == nil {
			return page, true, nil
		}
		e, err := decodeEntry(r.Sequence, r.Record)
		if err != nil {
			return nil, false, err
		}
		page = append(page, e)
	}
	return page, false, err
}

// All yields every entry, state by state.
func (s *Store) All(ctx context.Context) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for _, state := range store.States {
			next := func(last store.Entry) ([]store.Entry, error) {
				page, _, err := s.List(ctx, []txmgr.State{state}, last.Sequence, pageSize)
				return page, err
			}
			if !yieldPages(next, yield) {
				return
			}
		}
	}
}

// Overdue yields the queued entries whose time has passed.
func (s *Store) Overdue(ctx context.Context, now time.Time) iter.Seq2[store.Entry, error] {
	next := func(last store.Entry) ([]store.Entry, error) {
		return query(ctx, s.work, readEntry, `
			SELECT sequence, record FROM rpcrotor.entries WHERE send_by <= $1 AND (send_by, sequence) > ($2, $3)
			ORDER BY send_by, sequence LIMIT $4`, now, sendByColumn(last), last.Sequence, pageSize)
	}
	return func(yield func(store.Entry, error) bool) { yieldPages(next, yield) }
}

// yieldPages calls next with the last entry so far, until a page is empty. It reports whether the caller wants more.
func yieldPages(next func(last store.Entry) ([]store.Entry, error), yield func(store.Entry, error) bool) bool {
	for last := (store.Entry{}); ; {
		page, err := next(last)
		if err != nil {
			yield(store.Entry{}, err)
			return false
		}
		if len(page) == 0 {
			return true
		}
		for _, last = range page {
			if !yield(last, nil) {
				return false
			}
		}
	}
}

// Forget also deletes what replicas that have died left behind.
func (s *Store) Forget(ctx context.Context, before time.Time) (int, error) {
	if deleted, err := s.forgetChanges(ctx, before); deleted > 0 || err != nil {
		return deleted, err
	}
	return exec(ctx, s.work, `
		WITH commands AS (DELETE FROM rpcrotor.commands WHERE expires_at < now() - interval '1 hour'),
		     replicas AS (DELETE FROM rpcrotor.replicas WHERE expires_at < now() - interval '1 hour')
		DELETE FROM rpcrotor.entries WHERE key = ANY (ARRAY(
			SELECT key FROM rpcrotor.entries WHERE final_at < $1 ORDER BY final_at LIMIT $2 FOR UPDATE SKIP LOCKED
		))`, before, pageSize)
}
