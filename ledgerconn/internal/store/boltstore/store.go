// Package boltstore is a store.Store in one bbolt file, which one process holds at a time.
package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// pageSize bounds the entries that one transaction reads or deletes.
const pageSize = 512

// Store implements store.Store, which documents its methods.
type Store struct {
	file *boltfile.File

	// The file's lock keeps other processes out, so leases need only be kept in memory.
	mu     sync.Mutex
	leases map[store.Account]*lease
}

// Open opens a file, and makes or migrates it unless it is to be read only.
func Open(path string, readOnly bool) (*Store, error) {
	withMigration := format
	withMigration.Migrate = migrate
	file, err := boltfile.Open(path, withMigration, readOnly)
	if err != nil {
		return nil, err
	}
	return &Store{file: file, leases: map[store.Account]*lease{}}, nil
}

// Close waits for the transactions under way.
func (s *Store) Close() error { return s.file.Close() }

// view runs a read that returns a value.
func view[T any](ctx context.Context, s *Store, read func(boltfile.Tx) (T, error)) (result T, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	err = s.file.View(func(tx boltfile.Tx) (err error) {
		result, err = read(tx)
		return err
	})
	return result, err
}

// update runs a change, which may be run more than once.
func (s *Store) update(ctx context.Context, change func(boltfile.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.file.Update(change)
}

// Insert answers a repeat without a write, and so even on a full disk.
func (s *Store) Insert(ctx context.Context, e store.Entry, maxQueued int) (store.Entry, error) {
	saved, err := s.Get(ctx, e.Key)
	if !errors.Is(err, store.ErrUnknownKey) {
		return saved, err
	}
	err = s.update(ctx, func(tx boltfile.Tx) (err error) {
		saved, err = get(tx, []byte(e.Key))
		if !errors.Is(err, store.ErrUnknownKey) {
			return err
		}
		if countsOf(tx, e.Chain).Queued >= maxQueued {
			return fmt.Errorf("%w: chain %s has %d entries waiting", store.ErrFull, e.Chain, maxQueued)
		}
		saved = e
		saved.Sequence = tx.Number(numbers, sequenceKey) + 1
		return cmp.Or(tx.SetNumber(numbers, sequenceKey, saved.Sequence), put(tx, saved), addChange(tx, store.Entry{}, saved))
	})
	return saved, err
}

// Get returns the entry under a key.
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	return view(ctx, s, func(tx boltfile.Tx) (store.Entry, error) { return get(tx, []byte(key)) })
}

// Unfinished reads one key of each account in each index.
func (s *Store) Unfinished(ctx context.Context) ([]store.Account, error) {
	return view(ctx, s, func(tx boltfile.Tx) ([]store.Account, error) {
		var found []store.Account
		for _, index := range []string{queued, held, flying, landed} {
			for key := firstKey(tx, index, nil); key != nil; {
				chain, rest, _ := bytes.Cut(key, []byte{0})
				account := store.Account{Chain: string(chain), From: common.Address(rest)}
				found = append(found, account)
				key = firstKey(tx, index, withNumbers(accountPrefix(account), math.MaxUint64, math.MaxUint64))
			}
		}
		slices.SortFunc(found, func(a, b store.Account) int { return bytes.Compare(accountPrefix(a), accountPrefix(b)) })
		return slices.Compact(found), nil
	})
}

func firstKey(tx boltfile.Tx, index string, start []byte) []byte {
	for key := range tx.From(index, nil, start) {
		return key
	}
	return nil
}

// Counts reads counters, and no entry.
func (s *Store) Counts(ctx context.Context, chain string) (store.Counts, error) {
	return view(ctx, s, func(tx boltfile.Tx) (store.Counts, error) { return countsOf(tx, chain), nil })
}

func countsOf(tx boltfile.Tx, chain string) store.Counts {
	in := func(index string) int { return int(tx.Number(numbers, countKey(index, chain))) }
	return store.Counts{Queued: in(queued) + in(held), Held: in(held), InFlight: in(flying)}
}

// LastSequence returns the highest that has been given out.
func (s *Store) LastSequence(ctx context.Context) (uint64, error) {
	return view(ctx, s, func(tx boltfile.Tx) (uint64, error) { return tx.Number(numbers, sequenceKey), nil })
}

// All yields every entry.
func (s *Store) All(ctx context.Context) iter.Seq2[store.Entry, error] {
	return s.list(ctx, flying, held, queued, landed, finished)
}

// Overdue yields the queued entries whose time has passed.
func (s *Store) Overdue(ctx context.Context, now time.Time) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for e, err := range s.list(ctx, expiring) {
			if err == nil && e.SendBy().After(now) || !yield(e, err) {
				return
			}
		}
	}
}

// list yields between transactions, as one that stayed open could hold up every write.
// Its pages start small, for a caller who wants only the first entry.
func (s *Store) list(ctx context.Context, indexes ...string) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for _, index := range indexes {
			var next []byte
			for size := 1; size == 1 || next != nil; size = min(8*size, pageSize) {
				page, err := view(ctx, s, func(tx boltfile.Tx) (page []store.Entry, err error) {
					page, next, err = scan(tx, index, nil, next, size)
					return page, err
				})
				if err != nil {
					yield(store.Entry{}, err)
					return
				}
				for _, e := range page {
					if !yield(e, nil) {
						return
					}
				}
			}
		}
	}
}

// Forget writes nothing if there is nothing to delete.
func (s *Store) Forget(ctx context.Context, before time.Time) (int, error) {
	if deleted, err := s.forgetChanges(ctx, before); deleted > 0 || err != nil {
		return deleted, err
	}
	end := withNumbers(nil, millis(before))
	isOld := func(key []byte) bool { return key != nil && bytes.Compare(key, end) < 0 }
	due, err := view(ctx, s, func(tx boltfile.Tx) (bool, error) { return isOld(firstKey(tx, finished, nil)), nil })
	if !due {
		return 0, err
	}
	deleted := 0
	err = s.update(ctx, func(tx boltfile.Tx) error {
		page, _, err := scan(tx, finished, nil, nil, pageSize)
		deleted = 0
		for _, e := range page {
			if isOld(placesOf(e)[0].key) {
				err = cmp.Or(err, remove(tx, e))
				deleted++
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}

// BindChain writes only the first time.
func (s *Store) BindChain(ctx context.Context, name string, id uint64) (uint64, error) {
	key := []byte("chain " + name)
	saved, err := view(ctx, s, func(tx boltfile.Tx) (uint64, error) { return tx.Number(numbers, key), nil })
	if saved != 0 || err != nil {
		return saved, err
	}
	err = s.update(ctx, func(tx boltfile.Tx) error {
		saved = cmp.Or(tx.Number(numbers, key), id)
		return tx.SetNumber(numbers, key, saved)
	})
	return saved, err
}
