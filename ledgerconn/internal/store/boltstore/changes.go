package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

var cursorKey = []byte("cursor")

// addChange adds the step from old to e to the feed, if that tells of it.
func addChange(tx boltfile.Tx, old, e store.Entry) error {
	c, told := store.ChangeOf(old, e)
	if !told {
		return nil
	}
	data, err := store.EncodeChange(c)
	if err != nil {
		return err
	}
	cursor := max(tx.Number(numbers, cursorKey)+1, micros(c.At))
	return cmp.Or(tx.SetNumber(numbers, cursorKey, cursor), tx.Put(changes, withNumbers(nil, cursor), data))
}

func micros(t time.Time) uint64 { return uint64(max(t.UnixMicro(), 0)) }

// Changes returns a page of the feed.
func (s *Store) Changes(ctx context.Context, after uint64, limit int) ([]store.Change, error) {
	return view(ctx, s, func(tx boltfile.Tx) (page []store.Change, _ error) {
		if after != 0 && tx.Get(changes, withNumbers(nil, after)) == nil {
			return nil, store.ErrCursor
		}
		for key, data := range tx.From(changes, nil, withNumbers(nil, after+1)) {
			c, err := store.DecodeChange(binary.BigEndian.Uint64(key), data)
			if err != nil {
				return nil, err
			}
			page = append(page, c)
			if len(page) == limit {
				break
			}
		}
		return page, nil
	})
}

// LastCursor returns that of the newest change.
func (s *Store) LastCursor(ctx context.Context) (uint64, error) {
	return view(ctx, s, func(tx boltfile.Tx) (uint64, error) { return tx.Number(numbers, cursorKey), nil })
}

// forgetChanges keeps the last change before the time, as that is the cursor of a reader who had read them all.
func (s *Store) forgetChanges(ctx context.Context, before time.Time) (int, error) {
	old, err := view(ctx, s, func(tx boltfile.Tx) (keys [][]byte, _ error) {
		for key := range tx.From(changes, nil, nil) {
			if binary.BigEndian.Uint64(key) >= micros(before) || len(keys) > pageSize {
				break
			}
			keys = append(keys, bytes.Clone(key))
		}
		return keys[:max(len(keys)-1, 0)], nil
	})
	if len(old) == 0 {
		return 0, err
	}
	err = s.update(ctx, func(tx boltfile.Tx) (err error) {
		for _, key := range old {
			err = cmp.Or(err, tx.Delete(changes, key))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(old), nil
}
