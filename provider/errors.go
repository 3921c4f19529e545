package provider

import (
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/write"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Class says what kind of failure an error is. Package rotation lists the classes.
type Class = rotation.Class

var (
	// ErrUnavailable is wrapped by the error of a call that no endpoint could take.
	ErrUnavailable = rotation.ErrUnavailable
	// ErrClosed is wrapped by the error of a call on a closed client.
	ErrClosed = rotation.ErrClosed
	// ErrWrongChain is wrapped when an endpoint, or a transaction, is for another chain.
	ErrWrongChain = call.ErrWrongChain
	// ErrFilterLost is wrapped when the node that holds a filter fails. Events
	// may have been missed: make a new filter, and fetch the gap with FilterLogs.
	ErrFilterLost = write.ErrFilterLost
	// ErrReorg is wrapped when a reorg undoes blocks that a stream of logs or
	// heads can no longer take back. Discard what came from them, and read it again.
	ErrReorg = follow.ErrReorg
	// ErrUnprovable is wrapped, under [WithProofs], when no endpoint's receipts match the root in their block's header.
	ErrUnprovable = read.ErrUnprovable
)

// ClassOf returns the class of an error from a Client. For a call that gave up
// or ran out of time, that is the class of its last failure.
func ClassOf(err error) Class { return call.ClassOf(err) }

// Outcome says what became of one send. It does not speak for the transaction:
// once any send of a nonce was Accepted or Unknown, no later outcome frees that nonce.
type Outcome = call.Outcome

// The outcomes of a send.
const (
	// Accepted means that a node holds the transaction.
	Accepted = call.Accepted
	// NotSent means that it never left this process. Send it again freely.
	NotSent = call.NotSent
	// Rejected means that an endpoint refused it; [ClassOf] says why.
	Rejected = call.Rejected
	// Unknown means that it may be mined. Look it up; do not sign it again.
	Unknown = call.Unknown
)

// OutcomeOf returns the outcome of a write from its error: Accepted for nil,
// and Unknown for any error that this package cannot vouch for.
func OutcomeOf(err error) Outcome { return call.OutcomeOf(err) }

// WriteError is the error of a write. It unwraps to the node's own error, if there is one. Its fields are:
//
//	Outcome  Outcome
//	Class    Class
//	ID       string             // the transaction's hash, or on Solana its signature; empty if the write carried none
//	Hash     common.Hash        // on Ethereum only
//	Tx       *types.Transaction // on Ethereum only; nil for a type that go-ethereum cannot decode
//	Endpoint string             // the name of the last endpoint tried
//	Err      error
type WriteError = call.WriteError

// QuorumError says who answered what, when too few endpoints agreed. Its fields are:
//
//	Need  int
//	Block uint64 // 0 if the read was not pinned by the client
//	Votes []Vote
type QuorumError = read.QuorumError

// Vote is one endpoint's answer to a quorum read. Its fields are:
//
//	Endpoint string
//	Result   string // the start of it, as JSON
//	Err      error
type Vote = read.Vote
