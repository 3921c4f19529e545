package txmgr

import (
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Backend is a chain, as its endpoints tell of it. Any answer may come from a
// node that lags, has pruned its history, or is on a branch that was given up.
type Backend interface {
	Reader
	Sender
}

// Reader is the part of a Backend that finds out what was mined.
type Reader interface {
	// BlockTime is the time between blocks lately, or 0. It sends nothing.
	BlockTime() time.Duration
	// Follow signals at each new block, until stop is called.
	Follow(wake chan<- struct{}) (stop func())
	Head(ctx context.Context) (uint64, error)
	// Header fails with ethereum.NotFound if there is no such block.
	Header(ctx context.Context, number uint64) (Header, error)
	// FinalBlock is the newest block that no reorg will undo, as read within maxAge.
	FinalBlock(ctx context.Context, maxAge time.Duration) (uint64, error)
	// FinalHashes returns the hashes of blocks, as told by one node for which they are all final. It fails with ErrNotFinal if none is found.
	FinalHashes(ctx context.Context, numbers []uint64) ([]common.Hash, error)

	// Count is how many nonces the account has used, at the newest block.
	Count(ctx context.Context, account common.Address) (uint64, error)
	// CountAt is Count at a block. It fails if the endpoints have pruned that block's state.
	CountAt(ctx context.Context, account common.Address, block uint64) (uint64, error)
	// CountAtHash is CountAt for a block on whichever branch.
	CountAtHash(ctx context.Context, account common.Address, block common.Hash) (uint64, error)
	// Uses lists what used the account's nonces in a range of blocks, both ends included. It fails if it cannot read them all.
	Uses(ctx context.Context, account common.Address, first, last uint64) ([]Use, error)

	// Receipts returns a receipt or nil for each hash. Beside an error, it returns those that it could read.
	Receipts(ctx context.Context, hashes []common.Hash) ([]*Receipt, error)
	// EveryReceipt asks each endpoint, and returns the receipts that they have.
	EveryReceipt(ctx context.Context, hash common.Hash) []*Receipt
	// BlockReceipt reads a receipt from its block, which needs no index. It returns nil if that fails.
	BlockReceipt(ctx context.Context, use Use) *Receipt
	// RevertReason says why a transaction failed, as far as that can be found.
	RevertReason(ctx context.Context, receipt *Receipt) string
	// HasCode reports whether there is a contract at an address, at a block.
	HasCode(ctx context.Context, address common.Address, block uint64) (bool, error)
}

// Sender is the part of a Backend that gets transactions into pools.
type Sender interface {
	// Nonces returns the account's Count, and its count with one node's pool included.
	Nonces(ctx context.Context, account common.Address) (latest, pending uint64, err error)
	// Pools asks each endpoint about the account's transactions that are not mined.
	Pools(ctx context.Context, account common.Address) []Pool
	Balance(ctx context.Context, account common.Address) (*big.Int, error)
	// Delegated reports whether the account has code, as under EIP-7702.
	Delegated(ctx context.Context, account common.Address) (bool, error)
	// Market is read at most once a block.
	Market(ctx context.Context) (fees.Market, error)
	// RecentMarket returns the last Market, if an offer made from it would still be mined. It sends nothing.
	RecentMarket() (fees.Market, bool)
	// BlobFeeCap is what to offer for a unit of blob gas.
	BlobFeeCap(ctx context.Context) (*big.Int, error)
	// Estimate returns the gas to give a transaction. If a node says that it would fail, the error is a [*Verdict].
	Estimate(ctx context.Context, from common.Address, content fees.Content) (uint64, error)
	// EstimateAt is Estimate at a block. It gives a Verdict only if no endpoint that has the block gives an estimate.
	EstimateAt(ctx context.Context, from common.Address, content fees.Content, block uint64) (uint64, error)

	// Send sends one account's transactions once, in order, and returns an answer for each.
	Send(ctx context.Context, txs []*types.Transaction, route direct.Route) []Answer
	// OtherWrites changes whenever the client makes a write that is not the manager's.
	OtherWrites() uint64
	// Lookup asks each endpoint whether it has any transaction of each list.
	Lookup(ctx context.Context, lists [][]common.Hash) []Sighting
	// Writers counts the endpoints that take sends, and reports whether they are private relays.
	Writers() (count int, private bool)
	// Demote keeps sends away from an endpoint for a while.
	Demote(endpoint, reason string)
}

// ErrNotFinal says that the nodes which were asked have yet to finalize some blocks. It is no cause for alarm.
var ErrNotFinal = errors.New("no node has finalized the blocks")

// Header is a block without its transactions' contents.
type Header struct {
	Hash common.Hash
	Time time.Time
	// Transactions is nil if the node did not list them.
	Transactions []common.Hash
}

// Use is a transaction of the account in a block, or an EIP-7702 authorization that it signed.
type Use struct {
	Nonce     uint64
	Hash      common.Hash
	Block     uint64
	BlockHash common.Hash
	// Authorization marks an authorization inside the transaction. It used the nonce only if that was the account's next.
	Authorization bool
	// Content and FeeCap are those of a transaction.
	Content fees.Content
	FeeCap  *big.Int
}

// Receipt is a receipt in a sealed block.
type Receipt struct {
	*types.Receipt
	// Failed is set if it has a status, and that is not success.
	Failed bool
	// Fee is all that the transaction cost beside its value, in wei. It is nil if the receipt has no gas price.
	Fee *big.Int
}

// Pool is one endpoint's word on an account.
type Pool struct {
	// Pending is its pending nonce.
	Pending uint64
	// Listed says that it shows its pool, and Nonces is what that holds.
	Listed bool
	Nonces []uint64
}

// Sighting says which endpoints have a transaction, and which answered that they do not.
type Sighting struct{ Holders, Others []string }

// Answer is what came of one send.
type Answer struct {
	Outcome  provider.Outcome
	Endpoint string
	Err      error
	// Words is the error in brief, without the times that would make each failure look new.
	Words string
	// Judged says that the reply is about the transaction. A throttle or a lost reply is not.
	Judged bool
	// Certain says that the words are known to be a verdict which will not change.
	Certain bool
	Refusal dialect.Refusal
}

// Verdict is the error of an estimate that a node ran, and that failed.
type Verdict struct {
	Err error
	// Words is the error in brief.
	Words string
	// Certain says that the words are known to be about the transaction, as those of a revert are.
	Certain bool
}

func (v *Verdict) Error() string { return v.Err.Error() }
func (v *Verdict) Unwrap() error { return v.Err }
