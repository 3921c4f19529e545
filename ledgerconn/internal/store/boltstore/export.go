package boltstore

import (
	"context"
	"encoding/binary"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Seal says how far a file's move to another store has come. A file that has one must not send.
type Seal uint64

// The seals. Their numbers are stored.
const (
	Unsealed Seal = iota
	Copying       // the other store may or may not have its entries
	Copied
)

var sealKey = []byte("seal")

// Seal returns the file's.
func (s *Store) Seal(ctx context.Context) (Seal, error) {
	return view(ctx, s, func(tx boltfile.Tx) (Seal, error) { return Seal(tx.Number(numbers, sealKey)), nil })
}

// SetSeal returns once the seal is on disk.
func (s *Store) SetSeal(ctx context.Context, seal Seal) error {
	return s.update(ctx, func(tx boltfile.Tx) error { return tx.SetNumber(numbers, sealKey, uint64(seal)) })
}

// Extras returns all that the file holds beside its entries and its feed.
func (s *Store) Extras(ctx context.Context) (store.Extras, error) {
	return view(ctx, s, func(tx boltfile.Tx) (store.Extras, error) {
		x := store.Extras{Records: map[store.Account]txmgr.Record{}, Spending: map[store.Account]store.Spending{}, Marks: map[string]uint64{}}
		for key, data := range tx.From(accounts, nil, nil) {
			record, err := store.DecodeAccount(data)
			if err != nil {
				return x, err
			}
			x.Records[accountOf(key)] = record
		}
		for key, data := range tx.From(spending, nil, nil) {
			x.Spending[accountOf(key)] = decodeSpending(data)
		}
		for name, data := range tx.From(marks, nil, nil) {
			x.Marks[string(name)] = binary.BigEndian.Uint64(data)
		}
		return x, nil
	})
}
