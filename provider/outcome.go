package provider

import (
	"cmp"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Outcome says what became of one send. It does not speak for the transaction:
// once any send of a nonce was Accepted or Unknown, no later outcome frees that nonce.
type Outcome string

// The outcomes of a send.
const (
	// Accepted means that a node holds the transaction.
	Accepted Outcome = "accepted"
	// NotSent means that it never left this process. Send it again freely.
	NotSent Outcome = "not_sent"
	// Rejected means that an endpoint refused it; [ClassOf] says why.
	Rejected Outcome = "rejected"
	// Unknown means that it may be mined. Look it up; do not sign it again.
	Unknown Outcome = "unknown"
)

// String returns the outcome's name.
func (o Outcome) String() string { return string(o) }

// OutcomeOf returns the outcome of a write from its error: Accepted for nil,
// and Unknown for any error that this package cannot vouch for.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Accepted
	}
	return cmp.Or(outcomeIn(err), Unknown)
}

// outcomeIn walks the tree of err itself: errors.As would let the first of
// several joined writes speak for the rest.
func outcomeIn(err error) Outcome {
	switch e := err.(type) { //nolint:errorlint // see above
	case *WriteError:
		return e.Outcome
	case interface{ Unwrap() error }:
		return outcomeIn(e.Unwrap())
	case interface{ Unwrap() []error }:
		var all Outcome
		for _, part := range e.Unwrap() {
			all = all.and(outcomeIn(part))
		}
		return all
	}
	note, _ := noteIn(err)
	return note.Outcome
}

// and is the outcome of two sends together. The empty outcome stands for no send.
func (o Outcome) and(other Outcome) Outcome {
	if o == "" || other == "" || o == other {
		return cmp.Or(o, other)
	}
	return Unknown
}

// WriteError is the error of a write. It unwraps to the node's own error, if there is one.
type WriteError struct {
	Outcome Outcome
	Class   Class
	// ID names the signed transaction, if the write carried one: by its hash, or on Solana by its signature.
	ID string
	// Hash and Tx are set on Ethereum only. Tx is nil for a type that go-ethereum cannot decode.
	Hash common.Hash
	Tx   *types.Transaction
	// Endpoint is the name of the last endpoint tried.
	Endpoint string
	Err      error
}

func (e *WriteError) Error() string {
	what := "write"
	if e.ID != "" {
		what = "transaction " + e.ID
	}
	switch e.Outcome {
	case NotSent:
		return fmt.Sprintf("%s was not sent: %v", what, e.Err)
	case Unknown:
		return fmt.Sprintf("outcome of %s at %s is unknown (look it up, do not sign it again): %v", what, e.Endpoint, e.Err)
	default:
		return fmt.Sprintf("%s %s by %s: %v", what, e.Outcome, e.Endpoint, e.Err)
	}
}

func (e *WriteError) Unwrap() error { return e.Err }
