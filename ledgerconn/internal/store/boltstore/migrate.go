package boltstore

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// migrate changes what format 2 keeps in another place. The other records are upgraded as they are read.
func migrate(tx boltfile.Tx, _ uint64) error {
	return cmp.Or(moveRefused(tx), moveFloors(tx), moveChainIDs(tx), indexStates(tx))
}

// moveRefused takes the entries whose bytes have left out of the queue.
func moveRefused(tx boltfile.Tx) error {
	var keys [][]byte
	for _, key := range tx.From(queued, nil, nil) {
		if bytes.Contains(tx.Get(entries, key), []byte(`"refused":`)) {
			keys = append(keys, slices.Clone(key))
		}
	}
	for _, key := range keys {
		e, err := get(tx, key)
		if err != nil {
			return err
		}
		asIndexed := e
		asIndexed.State = txmgr.Queued
		if err := cmp.Or(remove(tx, asIndexed), put(tx, e)); err != nil {
			return err
		}
	}
	return nil
}

// moveFloors makes each account's record from its nonce floor. That of format 1 also counted blocks that were not final.
func moveFloors(tx boltfile.Tx) error {
	floorPrefix := []byte("floor ")
	for _, key := range keysOf(tx, numbers, floorPrefix) {
		prefix, floor := key[len(floorPrefix):], tx.Number(numbers, key)
		unfinished, err := withNonces(tx, prefix)
		if err != nil {
			return err
		}
		for _, p := range unfinished {
			floor = min(floor, p.Nonce)
		}
		if err := cmp.Or(putAccount(tx, prefix, txmgr.Record{Floor: floor}), tx.Delete(numbers, key)); err != nil {
			return err
		}
	}
	return nil
}

// keysOf copies the keys that have a prefix, so that the bucket can be changed while they are used.
func keysOf(tx boltfile.Tx, bucket string, prefix []byte) (keys [][]byte) {
	for key := range tx.From(bucket, prefix, nil) {
		keys = append(keys, slices.Clone(key))
	}
	return keys
}

func moveChainIDs(tx boltfile.Tx) (err error) {
	for _, key := range keysOf(tx, numbers, []byte(store.ChainMark(""))) {
		err = cmp.Or(err, tx.SetNumber(marks, key, tx.Number(numbers, key)), tx.Delete(numbers, key))
	}
	return err
}

// indexStates adds its keys in order, as bbolt takes quadratic time over many unordered ones in one transaction.
func indexStates(tx boltfile.Tx) error {
	index := map[string]string{}
	for _, data := range tx.From(entries, nil, nil) {
		e, err := store.DecodeEntry(data)
		if err != nil {
			return err
		}
		index[string(statePlace(e).key)] = e.Key
	}
	for _, key := range slices.Sorted(maps.Keys(index)) {
		if err := tx.Put(states, []byte(key), []byte(index[key])); err != nil {
			return err
		}
	}
	return nil
}
