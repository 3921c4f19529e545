package boltstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// The buckets, with what their keys are made of. An account is a chain's name, a zero byte and an address.
// Each entry is in exactly one of the five indexes from queued to finished. The values of an index are entries' keys.
const (
	entries  = "entries"                   // key
	queued   = string(store.StageQueued)   // account, sequence
	held     = string(store.StageHeld)     // account, sequence
	flying   = string(store.StageFlying)   // account, nonce, sequence
	landed   = string(store.StageLanded)   // account, block, sequence
	finished = string(store.StageFinished) // time, sequence
	expiring = "expiring"                  // time, sequence; of queued entries
	states   = "states"                    // state, a zero byte, sequence
	accounts = "accounts"                  // account
	spending = "spending"                  // account; the value is a day and a sum
	changes  = "changes"                   // cursor
	marks    = "marks"                     // name
	numbers  = "numbers"                   // counters
)

var format = boltfile.Format{
	Version: 2,
	Buckets: map[string]uint64{entries: 1, queued: 1, flying: 1, landed: 1, finished: 1, expiring: 1, numbers: 1, held: 2, states: 2, accounts: 2, spending: 2, changes: 2, marks: 2},
	Check: func(tx boltfile.Tx, n map[string]uint64) error {
		if n[entries] != n[queued]+n[held]+n[flying]+n[landed]+n[finished] || n[entries] != tx.Number(numbers, []byte(entries)) {
			return fmt.Errorf("%w: some of its entries are missing", boltfile.ErrDamaged)
		}
		return nil
	},
}

var sequenceKey = []byte("sequence")

func accountPrefix(a store.Account) []byte { return append(append([]byte(a.Chain), 0), a.From[:]...) }

// accountOf reads the account that a key starts with.
func accountOf(key []byte) store.Account {
	chain, rest, _ := bytes.Cut(key, []byte{0})
	return store.Account{Chain: string(chain), From: common.Address(rest)}
}

func statePrefix(state txmgr.State) []byte { return append([]byte(state), 0) }

func countKey(index, chain string) []byte { return []byte(index + " " + chain) }

func withNumbers(key []byte, ns ...uint64) []byte {
	for _, n := range ns {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

func millis(t time.Time) uint64 { return uint64(max(t.UnixMilli(), 0)) }

// place is one key of one index.
type place struct {
	index string
	key   []byte
}

// placesOf says where the indexes have an entry.
func placesOf(e store.Entry) []place {
	places := []place{stagePlace(e), statePlace(e)}
	if e.Stage() == store.StageQueued && !e.SendBy().IsZero() {
		places = append(places, place{expiring, withNumbers(nil, millis(e.SendBy()), e.Sequence)})
	}
	return places
}

func stagePlace(e store.Entry) place {
	switch index, prefix := string(e.Stage()), accountPrefix(e.Account); index {
	case finished:
		return place{index, withNumbers(nil, millis(e.FinalAt), e.Sequence)}
	case landed:
		return place{index, withNumbers(prefix, e.Inclusion.Block, e.Sequence)}
	case flying:
		return place{index, withNumbers(prefix, e.Nonce, e.Sequence)}
	default:
		return place{index, withNumbers(prefix, e.Sequence)}
	}
}

func statePlace(e store.Entry) place {
	return place{states, withNumbers(statePrefix(e.State), e.Sequence)}
}

func get(tx boltfile.Tx, key []byte) (store.Entry, error) {
	data := tx.Get(entries, key)
	if data == nil {
		return store.Entry{}, store.ErrUnknownKey
	}
	return store.DecodeEntry(data)
}

// put adds an entry, with all that refers to it.
func put(tx boltfile.Tx, e store.Entry) error {
	data, err := store.EncodeEntry(e)
	if err != nil {
		return err
	}
	err = cmp.Or(tx.Put(entries, []byte(e.Key), data), count(tx, e, 1))
	for _, p := range placesOf(e) {
		err = cmp.Or(err, tx.Put(p.index, p.key, []byte(e.Key)))
	}
	return err
}

// remove undoes put.
func remove(tx boltfile.Tx, e store.Entry) error {
	err := cmp.Or(tx.Delete(entries, []byte(e.Key)), count(tx, e, -1))
	for _, p := range placesOf(e) {
		err = cmp.Or(err, tx.Delete(p.index, p.key))
	}
	return err
}

func count(tx boltfile.Tx, e store.Entry, by int64) (err error) {
	for _, key := range [][]byte{[]byte(entries), countKey(string(e.Stage()), e.Chain)} {
		err = cmp.Or(err, tx.SetNumber(numbers, key, tx.Number(numbers, key)+uint64(by)))
	}
	return err
}

// scan returns the entries of an index under a prefix, from a start, up to a limit if that is not 0. It also returns where to go on.
func scan(tx boltfile.Tx, index string, prefix, start []byte, limit int) (found []store.Entry, next []byte, err error) {
	if !tx.Has(index) { // the file is of format 1, and is only being read
		return nil, nil, nil
	}
	for at, key := range tx.From(index, prefix, start) {
		e, err := get(tx, key)
		if err != nil {
			return nil, nil, err
		}
		found = append(found, e)
		if len(found) == limit {
			return found, append(append(next, at[len(prefix):]...), 0), nil
		}
	}
	return found, nil, nil
}
