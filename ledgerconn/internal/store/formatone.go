package store

import (
	"cmp"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// formatOneFields are the members that only records of format 1 have.
type formatOneFields struct {
	Variants []*signed `json:"variants,omitempty"`
	// Refused were turned away by an endpoint while the entry was queued. They share a nonce, and can be mined.
	Refused      []*signed `json:"refused,omitempty"`
	Released     bool      `json:"released,omitzero"` // the caller has asked for one resend
	Cancelled    bool      `json:"cancelled,omitzero"`
	Cancellation *signed   `json:"cancellation,omitzero"`
}

// upgrade turns a record of format 1 into one of today's.
func (r *record) upgrade() {
	old := r.formatOneFields
	for _, tx := range old.Refused {
		r.Transactions = append(r.Transactions, variant{Tx: tx, Sends: 1, Refusals: 1})
	}
	for _, tx := range old.Variants {
		r.Transactions = append(r.Transactions, variant{Tx: tx, Sends: 1})
	}
	if old.Cancellation != nil {
		r.Transactions = append(r.Transactions, variant{Tx: old.Cancellation, Empty: true, Sends: 1})
	}
	r.Sends += len(old.Refused)
	r.Accepted, r.ResendOnce = len(old.Variants) > 0, old.Released
	if old.Cancelled {
		r.Cancel, r.CancelNote = txmgr.ByCaller, cmp.Or(r.Reason, "it was cancelled")
	}
	switch r.State {
	case txmgr.Queued:
		if len(old.Refused) > 0 {
			r.State, r.SignedAt = txmgr.InDoubt, r.SubmittedAt
		}
	case txmgr.Mined:
		r.Result = txmgr.Succeeded
	case txmgr.Reverted:
		r.Result = txmgr.Failed
	}
	// Format 1 took a missing receipt for proof, forgot some refused bytes, and could guess at finality.
	r.Unproven = !r.FinalAt.IsZero() && r.State != txmgr.Mined
}
