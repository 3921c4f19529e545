package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// recordFormat is the version of the records that are written.
const recordFormat = 2

// record is an entry as every Store keeps it, in JSON.
type record struct {
	// Format is absent from a record of format 1, which stays as it is until its entry changes.
	Format   uint64         `json:"format"`
	Key      string         `json:"key"`
	Sequence uint64         `json:"sequence"`
	Version  uint64         `json:"version,omitzero"`
	Chain    string         `json:"chain"`
	From     common.Address `json:"from"`
	To       common.Address `json:"to"`
	Value    *hexutil.Big   `json:"value"`
	Data     hexutil.Bytes  `json:"data,omitempty"`
	Gas      uint64         `json:"gas,omitzero"`
	Expiry   time.Time      `json:"expiry,omitzero"`
	Given    *signed        `json:"given,omitzero"`
	Options  options        `json:"options,omitzero"`
	Pool     string         `json:"pool,omitzero"`
	Pinned   bool           `json:"pinned,omitzero"`

	State        txmgr.State `json:"state"`
	Reason       string      `json:"reason,omitzero"`
	Held         bool        `json:"held,omitzero"`
	Unproven     bool        `json:"unproven,omitzero"`
	ClearedBelow uint64      `json:"cleared_below,omitzero"`

	Transactions []variant   `json:"transactions,omitempty"`
	Since        uint64      `json:"since,omitzero"`
	Accepted     bool        `json:"accepted,omitzero"`
	NonceFree    bool        `json:"nonce_free,omitzero"`
	ResendOnce   bool        `json:"resend_once,omitzero"`
	RaiseOnce    bool        `json:"raise_once,omitzero"`
	Cancel       txmgr.Cause `json:"cancel,omitzero"`
	CancelNote   string      `json:"cancel_note,omitzero"`
	Requeue      bool        `json:"requeue,omitzero"`

	Result    txmgr.Result   `json:"result,omitzero"`
	MinedHash common.Hash    `json:"mined_hash,omitzero"`
	Block     uint64         `json:"block,omitzero"`
	BlockHash common.Hash    `json:"block_hash,omitzero"`
	Receipt   *types.Receipt `json:"receipt,omitzero"`
	Fee       *hexutil.Big   `json:"fee,omitzero"`

	SubmittedAt time.Time `json:"submitted_at"`
	SignedAt    time.Time `json:"signed_at,omitzero"`
	SentAt      time.Time `json:"sent_at,omitzero"`
	FinalAt     time.Time `json:"final_at,omitzero"`
	Sends       int       `json:"sends,omitzero"`

	formatOneFields
}

// options converts to and from txmgr.UserOptions.
type options struct {
	Urgent         bool                         `json:"urgent,omitzero"`
	Tip            fees.Price                   `json:"tip,omitzero"`
	FeeCap         fees.Price                   `json:"fee_cap,omitzero"`
	AccessList     types.AccessList             `json:"access_list,omitzero"`
	Authorizations []types.SetCodeAuthorization `json:"authorizations,omitzero"`
	Sidecar        *types.BlobTxSidecar         `json:"sidecar,omitzero"`
	Public         bool                         `json:"public,omitzero"`
	Private        bool                         `json:"private,omitzero"`
	Broadcast      bool                         `json:"broadcast,omitzero"`
	Deadline       time.Time                    `json:"deadline,omitzero"`
}

type variant struct {
	Tx       *signed `json:"tx"`
	Empty    bool    `json:"empty,omitzero"`
	Sends    int     `json:"sends"`
	Refusals int     `json:"refusals,omitzero"`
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

// EncodeEntry returns an entry's record.
func EncodeEntry(e Entry) ([]byte, error) {
	r := record{
		Format: recordFormat, Key: e.Key, Sequence: e.Sequence, Version: e.Version, Chain: e.Chain, From: e.From,
		To: *cmp.Or(e.Content.To, new(common.Address)), Value: (*hexutil.Big)(e.Content.Value), Data: e.Content.Data, Gas: e.Content.Gas, Expiry: e.Expiry,
		State: e.State, Reason: e.Reason, Held: e.Held, Unproven: e.Unproven, ClearedBelow: e.ClearedBelow,
		Since: e.Since, Accepted: e.Accepted, NonceFree: e.Released, ResendOnce: e.ResendOnce, RaiseOnce: e.RaiseOnce, Cancel: e.Cancel, CancelNote: e.CancelNote, Requeue: e.Requeue,
		Result: e.Inclusion.Result, MinedHash: e.Inclusion.Hash, Block: e.Inclusion.Block, BlockHash: e.Inclusion.BlockHash,
		SubmittedAt: e.SubmittedAt, SignedAt: e.SignedAt, SentAt: e.SentAt, FinalAt: e.FinalAt, Sends: e.Sends,
	}
	r.Options, r.Pool, r.Pinned = options(txmgr.UserOptionsOf(&e.Payment)), e.Pool, e.Pinned
	if e.Receipt != nil {
		r.Receipt, r.Fee = e.Receipt.Receipt, (*hexutil.Big)(e.Receipt.Fee)
	}
	if e.Given != nil {
		r.Given = &signed{e.Given}
	}
	for _, v := range e.Variants {
		r.Transactions = append(r.Transactions, variant{&signed{v.Tx}, v.Empty, v.Sends, v.Refusals})
	}
	return json.Marshal(r)
}

// DecodeEntry reads a record of any format so far.
func DecodeEntry(data []byte) (Entry, error) {
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return Entry{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if r.Format == 0 {
		r.upgrade()
	}
	p := txmgr.Payment{
		Key: r.Key, Sequence: r.Sequence, Version: r.Version, Expiry: r.Expiry,
		Content: fees.Content{To: &r.To, Value: r.Value.ToInt(), Data: r.Data, Gas: r.Gas},
		State:   r.State, Reason: r.Reason, Held: r.Held, Unproven: r.Unproven, ClearedBelow: r.ClearedBelow,
		Since: r.Since, Accepted: r.Accepted, Released: r.NonceFree, ResendOnce: r.ResendOnce, RaiseOnce: r.RaiseOnce, Cancel: r.Cancel, CancelNote: r.CancelNote, Requeue: r.Requeue,
		Inclusion:   txmgr.Inclusion{Result: r.Result, Hash: r.MinedHash, Block: r.Block, BlockHash: r.BlockHash},
		SubmittedAt: r.SubmittedAt, SignedAt: r.SignedAt, SentAt: r.SentAt, FinalAt: r.FinalAt, Sends: r.Sends,
	}
	p.Pool, p.Pinned = r.Pool, r.Pinned
	var err error
	p.Content, p.Options, err = txmgr.UserOptions(r.Options).Apply(p.Content)
	if err != nil {
		return Entry{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if r.Receipt != nil {
		p.Receipt = &txmgr.Receipt{Receipt: r.Receipt, Failed: r.Result == txmgr.Failed, Fee: r.Fee.ToInt()}
	}
	if r.Given != nil {
		p.Given = r.Given.tx
	}
	for _, v := range r.Transactions {
		p.Variants = append(p.Variants, txmgr.Variant{Tx: v.Tx.tx, Empty: v.Empty, Sends: v.Sends, Refusals: v.Refusals})
		p.Nonce = v.Tx.tx.Nonce()
	}
	return Entry{Chain: r.Chain, From: r.From, Payment: p}, nil
}

// accountRecord is a txmgr.Record in JSON.
type accountRecord struct {
	Floor uint64 `json:"floor"`
	// Unknown holds the first nonce, the end and the sequence of each span.
	Unknown [][3]uint64 `json:"unknown,omitempty"`
	Paused  bool        `json:"paused,omitzero"`
}

// EncodeAccount returns an account's record.
func EncodeAccount(r txmgr.Record) ([]byte, error) {
	saved := accountRecord{Floor: r.Floor, Paused: r.Paused}
	for _, span := range r.Unknown {
		saved.Unknown = append(saved.Unknown, [3]uint64{span.First, span.End, span.Through})
	}
	return json.Marshal(saved)
}

// DecodeAccount reads an account's record. No data gives the zero Record.
func DecodeAccount(data []byte) (txmgr.Record, error) {
	var saved accountRecord
	if len(data) > 0 {
		if err := json.Unmarshal(data, &saved); err != nil {
			return txmgr.Record{}, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	r := txmgr.Record{Floor: saved.Floor, Paused: saved.Paused}
	for _, span := range saved.Unknown {
		r.Unknown = append(r.Unknown, txmgr.Span{First: span[0], End: span[1], Through: span[2]})
	}
	return r, nil
}
