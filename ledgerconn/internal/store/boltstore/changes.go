package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

var cursorKey = []byte("cursor")

// changeRecord is a store.Change on disk, as JSON. Its key is its cursor.
type changeRecord struct {
	At        time.Time      `json:"at"`
	Key       string         `json:"key"`
	Chain     string         `json:"chain"`
	From      common.Address `json:"from"`
	State     txmgr.State    `json:"state"`
	Previous  txmgr.State    `json:"previous,omitzero"`
	Reason    string         `json:"reason,omitzero"`
	Held      bool           `json:"held,omitzero"`
	Final     bool           `json:"final,omitzero"`
	Reorged   bool           `json:"reorged,omitzero"`
	Result    txmgr.Result   `json:"result,omitzero"`
	Hash      common.Hash    `json:"hash,omitzero"`
	Block     uint64         `json:"block,omitzero"`
	BlockHash common.Hash    `json:"block_hash,omitzero"`
	Fee       *hexutil.Big   `json:"fee,omitzero"`
}

// addChange adds the step from old to e to the feed, if that tells of it.
func addChange(tx boltfile.Tx, old, e store.Entry) error {
	c, told := store.ChangeOf(old, e)
	if !told {
		return nil
	}
	now, in := time.Now(), c.Inclusion
	data, err := json.Marshal(changeRecord{
		At: now, Key: c.Key, Chain: c.Chain, From: c.From, State: c.State, Previous: c.Previous, Reason: c.Reason,
		Held: c.Held, Final: c.Final, Reorged: c.Reorged,
		Result: in.Result, Hash: in.Hash, Block: in.Block, BlockHash: in.BlockHash, Fee: (*hexutil.Big)(c.Fee),
	})
	if err != nil {
		return err
	}
	cursor := max(tx.Number(numbers, cursorKey)+1, micros(now))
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
			var r changeRecord
			if err := json.Unmarshal(data, &r); err != nil {
				return nil, fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
			}
			page = append(page, store.Change{
				Cursor: binary.BigEndian.Uint64(key), At: r.At, Key: r.Key, Chain: r.Chain, From: r.From,
				State: r.State, Previous: r.Previous, Reason: r.Reason, Held: r.Held, Final: r.Final, Reorged: r.Reorged,
				Inclusion: txmgr.Inclusion{Result: r.Result, Hash: r.Hash, Block: r.Block, BlockHash: r.BlockHash}, Fee: r.Fee.ToInt(),
			})
			if len(page) == limit {
				break
			}
		}
		return page, nil
	})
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
