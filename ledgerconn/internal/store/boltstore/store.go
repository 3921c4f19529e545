// Package boltstore is a store.Store in one bbolt file, which one process holds at a time.
package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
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
func (s *Store) Insert(ctx context.Context, e store.Entry, quota store.Quota) (store.Entry, error) {
	saved, err := s.Get(ctx, e.Key)
	if !errors.Is(err, store.ErrUnknownKey) {
		return saved, err
	}
	err = s.update(ctx, func(tx boltfile.Tx) (err error) {
		saved, err = get(tx, []byte(e.Key))
		if !errors.Is(err, store.ErrUnknownKey) {
			return err
		}
		if countsOf(tx, e.Chain).Queued >= quota.MaxQueued {
			return store.FullError(e.Chain, quota.MaxQueued)
		}
		if quota.PerDay != nil {
			if err := spend(tx, e, quota.PerDay); err != nil {
				return err
			}
		}
		saved = e
		saved.Sequence = tx.Number(numbers, sequenceKey) + 1
		return cmp.Or(tx.SetNumber(numbers, sequenceKey, saved.Sequence), put(tx, saved), addChange(tx, store.Entry{}, saved))
	})
	return saved, err
}

// spend adds an entry's value to its account's sum for the day. A clock that steps back does not start a new day.
func spend(tx boltfile.Tx, e store.Entry, limit *big.Int) error {
	key, total := accountPrefix(e.Account), store.Spending{Day: e.Day(), Value: e.Content.Value}
	if before := decodeSpending(tx.Get(spending, key)); before.Day >= total.Day {
		total = store.Spending{Day: before.Day, Value: new(big.Int).Add(before.Value, total.Value)}
	}
	if total.Value.Cmp(limit) > 0 {
		return store.ErrOverLimit
	}
	return tx.Put(spending, key, append(withNumbers(nil, uint64(total.Day)), total.Value.Bytes()...))
}

func decodeSpending(data []byte) store.Spending {
	if data == nil {
		return store.Spending{Value: new(big.Int)}
	}
	return store.Spending{Day: int64(binary.BigEndian.Uint64(data)), Value: new(big.Int).SetBytes(data[8:])}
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
				account := accountOf(key)
				found = append(found, account)
				key = firstKey(tx, index, withNumbers(accountPrefix(account), math.MaxUint64, math.MaxUint64))
			}
		}
		slices.SortFunc(found, store.Account.Compare)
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

// List merges the keys of each state's index, and reads only the entries that it returns.
func (s *Store) List(ctx context.Context, wanted []txmgr.State, after uint64, limit int) (page []store.Entry, more bool, err error) {
	more, err = view(ctx, s, func(tx boltfile.Tx) (bool, error) {
		keys := map[uint64][]byte{}
		for _, state := range wanted {
			prefix, enough := statePrefix(state), len(keys)+limit+1
			for at, key := range tx.From(states, prefix, withNumbers(nil, after+1)) {
				keys[binary.BigEndian.Uint64(at[len(prefix):])] = key
				if len(keys) == enough {
					break
				}
			}
		}
		size := 0
		for _, sequence := range slices.Sorted(maps.Keys(keys)) {
			if len(page) == limit || size >= store.MaxPageBytes {
				return true, nil
			}
			data := tx.Get(entries, keys[sequence])
			e, err := store.DecodeEntry(data)
			if err != nil {
				return false, err
			}
			page = append(page, e)
			size += len(data)
		}
		return false, nil
	})
	return page, more, err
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
			if isOld(stagePlace(e).key) {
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

// Mark writes only the first time.
func (s *Store) Mark(ctx context.Context, name string, initial uint64) (value uint64, err error) {
	key := []byte(name)
	known, err := view(ctx, s, func(tx boltfile.Tx) (bool, error) {
		value = tx.Number(marks, key)
		return tx.Get(marks, key) != nil, nil
	})
	if known || err != nil {
		return value, err
	}
	err = s.update(ctx, func(tx boltfile.Tx) error {
		value = initial
		if tx.Get(marks, key) != nil {
			value = tx.Number(marks, key)
		}
		return tx.SetNumber(marks, key, value)
	})
	return value, err
}

// SetMark stores a named number.
func (s *Store) SetMark(ctx context.Context, name string, value uint64) error {
	return s.update(ctx, func(tx boltfile.Tx) error { return tx.SetNumber(marks, []byte(name), value) })
}
