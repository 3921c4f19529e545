package outbox

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// The buckets of format 1. A lane is a chain's name, a zero byte and an account.
// Each entry is in exactly one of the four indexes, whose values are its key.
const (
	entries  = "entries"  // key: record
	queued   = "queued"   // lane, sequence
	flying   = "flying"   // lane, nonce, sequence
	landed   = "landed"   // lane, block, sequence
	finished = "finished" // time, sequence
	expiring = "expiring" // time, sequence; of queued entries
	numbers  = "numbers"  // counters, each chain's id, and each lane's lowest unused nonce
)

var format = store.Format{
	Version: 1,
	Buckets: []string{entries, queued, flying, landed, finished, expiring, numbers},
	Check: func(tx store.Tx, n map[string]uint64) error {
		if n[entries] != n[queued]+n[flying]+n[landed]+n[finished] || n[entries] != tx.Number(numbers, []byte(entries)) {
			return fmt.Errorf("%w: some of its entries are missing", ErrDamaged)
		}
		return nil
	},
}

// record is an entry on disk.
type record struct {
	Key      string         `json:"key"`
	Sequence uint64         `json:"sequence"`
	Chain    string         `json:"chain"`
	From     common.Address `json:"from"`
	To       common.Address `json:"to"`
	Value    *hexutil.Big   `json:"value"`
	Data     hexutil.Bytes  `json:"data,omitempty"`
	Gas      uint64         `json:"gas,omitzero"`
	Expiry   time.Time      `json:"expiry,omitzero"`
	Given    *signed        `json:"given,omitzero"` // if the caller signed it

	State       State       `json:"state"`
	Reason      string      `json:"reason,omitzero"`
	Variants    []*signed   `json:"variants,omitempty"`
	MinedHash   common.Hash `json:"mined_hash,omitzero"`
	Block       uint64      `json:"block,omitzero"`
	BlockHash   common.Hash `json:"block_hash,omitzero"`
	SubmittedAt time.Time   `json:"submitted_at"`
	SignedAt    time.Time   `json:"signed_at,omitzero"`
	SentAt      time.Time   `json:"sent_at,omitzero"`
	FinalAt     time.Time   `json:"final_at,omitzero"`
	Sends       int         `json:"sends,omitzero"`
	Released    bool        `json:"released,omitzero"` // the caller has asked for one resend
	// Refused holds the last few that an endpoint turned away while the entry was queued. They share a nonce.
	Refused []*signed `json:"refused,omitempty"`
	// Cancelled says that its nonce is to go to an empty transaction, of which Cancellation is the last.
	Cancelled    bool    `json:"cancelled,omitzero"`
	Cancellation *signed `json:"cancellation,omitzero"`
}

// signed is saved as the bytes that are sent.
type signed struct{ tx *types.Transaction }

func (s *signed) MarshalText() ([]byte, error) {
	raw, err := s.tx.MarshalBinary()
	return []byte(hexutil.Encode(raw)), err
}

func (s *signed) UnmarshalText(text []byte) error {
	raw, err := hexutil.Decode(string(text))
	s.tx = new(types.Transaction)
	return cmp.Or(err, s.tx.UnmarshalBinary(raw))
}

func (r *record) intent() Intent {
	return Intent{r.Chain, r.From, r.To, r.Value.ToInt(), r.Data, r.Gas, r.Expiry}
}

func (r *record) newest() *types.Transaction { return r.Variants[len(r.Variants)-1].tx }

func (r *record) hashes() []common.Hash {
	hashes := make([]common.Hash, len(r.Variants))
	for i, v := range r.Variants {
		hashes[i] = v.tx.Hash()
	}
	return hashes
}

func (r *record) overdue() bool { return !r.Expiry.IsZero() && !time.Now().Before(r.Expiry) }

// end puts the entry in a state that nothing can change.
func (r *record) end(state State, reason string) {
	r.State, r.Reason, r.FinalAt = state, reason, time.Now()
}

func (r *record) entry() Entry {
	e := Entry{
		Key: r.Key, Intent: r.intent(), State: r.State, Reason: r.Reason, Block: r.Block, BlockHash: r.BlockHash, Final: !r.FinalAt.IsZero(),
		SubmittedAt: r.SubmittedAt, SignedAt: r.SignedAt, SentAt: r.SentAt, Sends: r.Sends,
	}
	for _, v := range r.Variants {
		e.Transactions, e.Hash = append(e.Transactions, v.tx), cmp.Or(r.MinedHash, v.tx.Hash())
	}
	return e
}

func chainPrefix(chain string) []byte { return append([]byte(chain), 0) }

func laneOf(chain string, from common.Address) []byte { return append(chainPrefix(chain), from[:]...) }

func withNumbers(key []byte, ns ...uint64) []byte {
	for _, n := range ns {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

func millis(t time.Time) uint64 { return uint64(max(t.UnixMilli(), 0)) }

func countKey(index, chain string) []byte { return []byte(index + " " + chain) }
func floorKey(lane []byte) []byte         { return append([]byte("floor "), lane...) }

type place struct {
	index string
	key   []byte
}

// places says where the indexes have the record. The first is one of the four.
func (r *record) places() []place {
	switch lane := laneOf(r.Chain, r.From); {
	case !r.FinalAt.IsZero():
		return []place{{finished, withNumbers(nil, millis(r.FinalAt), r.Sequence)}}
	case r.State.Ended():
		return []place{{landed, withNumbers(lane, r.Block, r.Sequence)}}
	case r.State != Queued:
		return []place{{flying, withNumbers(lane, r.newest().Nonce(), r.Sequence)}}
	case r.Expiry.IsZero():
		return []place{{queued, withNumbers(lane, r.Sequence)}}
	default:
		return []place{{queued, withNumbers(lane, r.Sequence)}, {expiring, withNumbers(nil, millis(r.Expiry), r.Sequence)}}
	}
}

func load(tx store.Tx, key []byte) (*record, error) {
	data := tx.Get(entries, key)
	if data == nil {
		return nil, ErrUnknownKey
	}
	r := new(record)
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return r, nil
}

// insert adds a record, with all that refers to it.
func (r *record) insert(tx store.Tx) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	err = cmp.Or(tx.Put(entries, []byte(r.Key), data), r.count(tx, 1))
	for _, p := range r.places() {
		err = cmp.Or(err, tx.Put(p.index, p.key, []byte(r.Key)))
	}
	if r.BlockHash != (common.Hash{}) {
		key := floorKey(laneOf(r.Chain, r.From))
		err = cmp.Or(err, tx.SetNumber(numbers, key, max(tx.Number(numbers, key), r.newest().Nonce()+1)))
	}
	return err
}

func (r *record) remove(tx store.Tx) error {
	err := cmp.Or(tx.Delete(entries, []byte(r.Key)), r.count(tx, -1))
	for _, p := range r.places() {
		err = cmp.Or(err, tx.Delete(p.index, p.key))
	}
	return err
}

func (r *record) count(tx store.Tx, by int64) (err error) {
	for _, key := range [][]byte{[]byte(entries), countKey(r.places()[0].index, r.Chain)} {
		err = cmp.Or(err, tx.SetNumber(numbers, key, tx.Number(numbers, key)+uint64(by)))
	}
	return err
}

// firstOf loads the first records of an index under a prefix, up to a limit, for as long as they are wanted.
func firstOf(s *store.Store, index string, prefix []byte, limit int, wanted func(*record) bool) (records []*record, err error) {
	err = s.View(func(tx store.Tx) error {
		for _, key := range tx.From(index, prefix, nil) {
			r, err := load(tx, key)
			if err != nil || wanted != nil && !wanted(r) {
				return err
			}
			if records = append(records, r); len(records) == limit {
				break
			}
		}
		return nil
	})
	return records, err
}

// accountsIn lists the accounts of a chain that have entries which are not final.
func accountsIn(s *store.Store, chain string) (accounts []common.Address, err error) {
	prefix := chainPrefix(chain)
	err = s.View(func(tx store.Tx) error {
		for _, index := range []string{queued, flying, landed} {
			for after, more := []byte(nil), true; more; {
				more = false
				for key := range tx.From(index, prefix, after) {
					account := common.Address(key[len(prefix):])
					accounts, after, more = append(accounts, account), withNumbers(account[:], 1<<64-1, 1<<64-1), true
					break
				}
			}
		}
		return nil
	})
	slices.SortFunc(accounts, common.Address.Cmp)
	return slices.Compact(accounts), err
}
