package call

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Outcome says what became of one send.
type Outcome string

// The outcomes of a send. Package provider documents them.
const (
	Accepted Outcome = "accepted"
	NotSent  Outcome = "not_sent"
	Rejected Outcome = "rejected"
	Unknown  Outcome = "unknown"
)

// String returns the outcome's name.
func (o Outcome) String() string { return string(o) }

// OutcomeOf is provider.OutcomeOf.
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
			all = Combine(all, outcomeIn(part))
		}
		return all
	}
	note, _ := annotationIn(err)
	return note.Outcome
}

// Combine returns the outcome of two sends together. The empty outcome stands for no send.
func Combine(a, b Outcome) Outcome {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	return Unknown
}

// WriteError is the error of a write. It unwraps to the node's own error, if there is one.
type WriteError struct {
	Outcome Outcome
	Class   rotation.Class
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

// WriteError returns the error of a write. Endpoint is empty if the write reached none.
func (r *Request) WriteError(outcome Outcome, class rotation.Class, endpoint string, err error) *WriteError {
	e := &WriteError{Outcome: outcome, Class: class, Endpoint: endpoint, Err: err}
	if r.Signed != nil {
		e.ID, e.Hash, e.Tx = r.Signed.ID, r.Signed.Hash, r.Signed.Tx
	}
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok && endpoint == "" && len(gaveUp.Attempts) > 0 {
		e.Endpoint = gaveUp.Attempts[len(gaveUp.Attempts)-1].Endpoint
	}
	return e
}

// Refuse returns the error of a request that was not sent.
func (r *Request) Refuse(err error) error {
	if r.IsWrite() {
		return r.WriteError(NotSent, ClassOf(err), "", err)
	}
	return err
}
