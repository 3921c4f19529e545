package outbox

import (
	"cmp"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Intent is a transaction that has yet to get its nonce and fees.
type Intent struct {
	Chain    string // its name in the Conn
	From, To common.Address
	// Pool, in place of From, names one of the Config's Pools. An Entry's From is then the account that has it.
	Pool  string
	Value *big.Int // in wei; nil means none
	Data  []byte
	// Gas, if 0, is estimated, and an intent with Data is refused unless there is a contract at To.
	Gas uint64
	// Expiry, if set, drops it if it has not been sent by then. It is not part
	// of the content that a key stands for: the first that was given holds.
	Expiry time.Time
	// Of the Options, only Authorizations and the blobs of Sidecar are part of that content.
	ledgerconn.Options
}

// Call returns the intent to call a function of a contract, with the Value, Gas and Options that the contract was given. Set its From or its Pool.
func Call(contract ledgerconn.Contract, function string, args ...any) (Intent, error) {
	tx, err := contract.Tx(function, args...)
	if err != nil {
		return Intent{}, err
	}
	return Intent{Chain: contract.Chain(), To: tx.To, Value: tx.Value, Data: tx.Data, Gas: tx.Gas, Options: tx.Options}, nil
}

// State is where an entry stands.
//
//	         saved            a node has it           in a block
//	Queued ---------> InDoubt <-----------> Pending <-------------> Mined, Reverted
//	  |    <---------    |    none has it      |       a reorg
//	  |  it never left   +----------+----------+
//	  v                             v  a final block used its nonce for something else
//	Rejected, Expired        Replaced, Expired
//
// [Outbox.Retry] takes an entry that has ended unpaid back to Queued.
type State string

// The states of an entry.
const (
	Queued   State = "queued"   // none of it can be mined
	InDoubt  State = "in_doubt" // its bytes have left or may have, and no node is known to hold them
	Pending  State = "pending"  // a node holds it
	Mined    State = "mined"    // it succeeded
	Reverted State = "reverted" // it was mined, and failed
	Rejected State = "rejected" // it would fail, or it was cancelled, before anything was sent
	Replaced State = "replaced" // another transaction used its nonce, in a final block
	Expired  State = "expired"  // its Expiry passed before any node took it, or its Deadline before it was mined
)

// Ended reports a state that only a reorg or a Retry can change.
func (s State) Ended() bool { return txmgr.State(s).Ended() }

// Entry is a snapshot of what is saved under a key.
type Entry struct {
	Key string
	Intent
	State State
	// Reason says why it is stuck, or why it failed.
	Reason string
	// Held says that it may have been paid and the chain cannot tell. It waits for [Outbox.Resolve].
	Held bool
	// Transactions are all that have left to pay it, refused ones too, oldest first. They share one nonce.
	Transactions []*types.Transaction
	// Hash is that of the one that was mined, or else of the newest.
	Hash      common.Hash
	Block     uint64
	BlockHash common.Hash
	// Receipt, which holds its logs, is set if it is Mined or Reverted, unless no endpoint has that any more.
	Receipt *types.Receipt
	// Fee is what it cost beside its value in wei, blobs and an L1 fee included, or what cancelling it did. It is nil without a receipt.
	Fee *big.Int
	// Final says that nothing on the chain can change it any more.
	Final bool

	SubmittedAt time.Time
	SignedAt    time.Time // of its newest transaction
	SentAt      time.Time // of its latest send
	Sends       int       // that may have arrived, refused ones too
}

func entryOf(saved store.Entry) Entry {
	c := saved.Content
	e := Entry{
		Key: saved.Key, State: State(saved.State), Reason: saved.Reason, Held: saved.Held, Final: saved.Final(),
		Chain: saved.Chain, From: saved.From, To: *c.To,
		Value: new(big.Int).Set(c.Value), Data: slices.Clone(c.Data), Gas: c.Gas, Expiry: saved.Expiry,
		SubmittedAt: saved.SubmittedAt, SignedAt: saved.SignedAt, SentAt: saved.SentAt, Sends: saved.Sends,
	}
	e.Pool, e.Options = saved.Pool, ledgerconn.Options(txmgr.UserOptionsOf(&saved.Payment))
	if r := saved.Receipt; r != nil {
		e.Fee = r.Fee
		if e.State == Mined || e.State == Reverted {
			e.Receipt = r.Receipt
		}
	}
	for _, v := range saved.Variants {
		if !v.Empty {
			e.Transactions = append(e.Transactions, v.Tx)
			e.Hash = v.Tx.Hash()
		}
	}
	if in := saved.Inclusion; e.State == Mined || e.State == Reverted || in.Result == txmgr.NoReceipt {
		e.Hash, e.Block, e.BlockHash = cmp.Or(in.Hash, e.Hash), in.Block, in.BlockHash
	}
	return e
}
