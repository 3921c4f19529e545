package outbox

import (
	"bytes"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Intent is a transaction that has yet to get its nonce and fees.
type Intent struct {
	Chain    string // its name in the Conn
	From, To common.Address
	Value    *big.Int // in wei; nil means none
	Data     []byte
	Gas      uint64 // 0 means the estimate
	// Expiry, if set, drops it if it has not been sent by then. It is not part
	// of the content that a key stands for: the first that was given holds.
	Expiry time.Time
}

func (i Intent) sameContent(o Intent) bool {
	return i.Chain == o.Chain && i.From == o.From && i.To == o.To && i.Value.Cmp(o.Value) == 0 && bytes.Equal(i.Data, o.Data) && i.Gas == o.Gas
}

// State is where an entry stands.
//
//	         saved            a node has it           in a block
//	Queued ---------> InDoubt <-----------> Pending <-------------> Mined, Reverted
//	  |    <---------    |    none has it      |       a reorg
//	  |    it stayed     +----------+----------+
//	  v                             v
//	Rejected, Expired            Replaced
type State string

// The states of an entry.
const (
	Queued   State = "queued"   // none of it can be mined
	InDoubt  State = "in_doubt" // its bytes may have left, and no node is known to hold them
	Pending  State = "pending"  // a node holds it
	Mined    State = "mined"    // it succeeded
	Reverted State = "reverted" // it was mined, and failed
	Rejected State = "rejected" // the chain refused it, or it was cancelled, before it could be mined
	Replaced State = "replaced" // another transaction used its nonce, in a final block
	Expired  State = "expired"  // its time passed before it was sent
)

// Ended reports a state that only a reorg can change.
func (s State) Ended() bool { return s != Queued && s != InDoubt && s != Pending }

// Entry is a snapshot of what is saved under a key.
type Entry struct {
	Key string
	Intent
	State State
	// Reason says why it is stuck, or why it failed.
	Reason string
	// Transactions are all that may be mined for it, oldest first. They share one nonce.
	Transactions []*types.Transaction
	// Hash is that of the one that was mined, or else of the newest.
	Hash      common.Hash
	Block     uint64
	BlockHash common.Hash
	// Final says that nothing can change it any more.
	Final bool

	SubmittedAt time.Time
	SignedAt    time.Time // of its newest transaction
	SentAt      time.Time // of its latest send
	Sends       int       // that may have arrived
}
