package store

import (
	"encoding/json"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Change is an entry's new state, as the feed keeps it.
type Change struct {
	// Cursor grows with each change. It is the time in microseconds where it can be, so that a restored store does not give it out again.
	Cursor uint64
	At     time.Time
	Key    string
	Account
	State, Previous txmgr.State
	Reason          string
	Held, Final     bool
	// Reorged says that the block which had used its nonce has left the chain.
	Reorged   bool
	Inclusion txmgr.Inclusion
	Fee       *big.Int
}

// ChangeOf describes the step from one version of an entry to the next, and
// reports whether the feed tells of it. Old is the zero Entry for one that is new.
func ChangeOf(old, e Entry) (Change, bool) {
	c := Change{At: time.Now(), Key: e.Key, Account: e.Account, State: e.State, Previous: old.State, Reason: e.Reason, Held: e.Held, Final: e.Final(), Inclusion: e.Inclusion}
	if e.Receipt != nil {
		c.Fee = e.Receipt.Fee
	}
	otherBlock := old.Inclusion.BlockHash != e.Inclusion.BlockHash
	c.Reorged = otherBlock && old.Inclusion.Result != "" && !old.Final() && e.State != txmgr.Queued && e.Inclusion.Result != txmgr.Lookalike
	return c, otherBlock || old.State != e.State || old.Held != e.Held || old.Final() != e.Final()
}

// changeRecord is a Change without its cursor, in JSON.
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

// EncodeChange returns a change's record.
func EncodeChange(c Change) ([]byte, error) {
	in := c.Inclusion
	return json.Marshal(changeRecord{
		At: c.At, Key: c.Key, Chain: c.Chain, From: c.From, State: c.State, Previous: c.Previous, Reason: c.Reason,
		Held: c.Held, Final: c.Final, Reorged: c.Reorged,
		Result: in.Result, Hash: in.Hash, Block: in.Block, BlockHash: in.BlockHash, Fee: (*hexutil.Big)(c.Fee),
	})
}

// DecodeChange reads the record of the change with that cursor.
func DecodeChange(cursor uint64, data []byte) (Change, error) {
	var r changeRecord
	if err := json.Unmarshal(data, &r); err != nil {
		return Change{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return Change{
		Cursor: cursor, At: r.At, Key: r.Key, Chain: r.Chain, From: r.From,
		State: r.State, Previous: r.Previous, Reason: r.Reason, Held: r.Held, Final: r.Final, Reorged: r.Reorged,
		Inclusion: txmgr.Inclusion{Result: r.Result, Hash: r.Hash, Block: r.Block, BlockHash: r.BlockHash}, Fee: r.Fee.ToInt(),
	}, nil
}
