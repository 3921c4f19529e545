package ledgerconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Code says what went wrong. Test for one with errors.Is.
type Code string

func (c Code) Error() string { return string(c) }

// The codes of an Error.
const (
	ErrInvalid    Code = "invalid"     // an argument, a setting or a file is wrong
	ErrRPC        Code = "rpc"         // the provider's call failed; Class says how
	ErrNotFound   Code = "not_found"   // no endpoint that was asked has it
	ErrReverted   Code = "reverted"    // Revert says why, if that is known
	ErrFeeCeiling Code = "fee_ceiling" // the transaction would need more than MaxFee
	ErrSigning    Code = "signing"     // the signer failed, or signed something else
	ErrNotMined   Code = "not_mined"   // the polls ran out; it may still be mined
	ErrGap        Code = "nonce_gap"   // a dropped transaction blocks this one; see Gap
	ErrReplaced   Code = "replaced"    // another transaction used the nonce
	ErrBusy       Code = "busy"        // the lane or the account has too much waiting
	ErrCanceled   Code = "canceled"    // the context ended
	ErrClosed     Code = "closed"      // the Conn is closed
	ErrPanic      Code = "panic"       // a task panicked; the message has its stack
)

// Error is the type of every error from a Conn and its dispatchers.
type Error struct {
	Code    Code
	Message string
	// RPCCode and Data are those of the node's own error, if there is one.
	RPCCode int
	Data    any
	Class   provider.Class
	// Outcome is set by every method that sends. provider.OutcomeOf gives the same.
	Outcome provider.Outcome
	Revert  *Revert
	Gap     *Gap
	Err     error
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Err }

// Is matches the error's Code.
func (e *Error) Is(target error) bool { return target == e.Code }

func newError(code Code, format string, args ...any) *Error {
	return describe(code, fmt.Errorf(format, args...))
}

func invalid(format string, args ...any) *Error { return newError(ErrInvalid, format, args...) }

func describe(code Code, err error) *Error {
	e := &Error{Code: code, Message: err.Error(), Class: provider.ClassOf(err), Err: err}
	if _, ok := errors.AsType[*provider.WriteError](err); ok {
		e.Outcome = provider.OutcomeOf(err)
	}
	if node, ok := errors.AsType[rpc.Error](err); ok {
		e.RPCCode = node.ErrorCode()
	}
	if node, ok := errors.AsType[rpc.DataError](err); ok {
		e.Data = node.ErrorData()
	}
	return e
}

// wrap makes any error an *Error.
func wrap(err error) error {
	if err == nil {
		return nil
	}
	return asError(err)
}

func asError(err error) *Error {
	if e, ok := err.(*Error); ok { //nolint:errorlint // one that is wrapped has more to say
		return e
	}
	if verdict, ok := err.(*txmgr.Verdict); ok { //nolint:errorlint // it only marks the error inside
		return asError(verdict.Err)
	}
	return describe(codeOf(err), err)
}

func codeOf(err error) Code {
	switch _, gaveUp := errors.AsType[*rotation.Error](err); {
	case is[*workerpool.PanicError](err):
		return ErrPanic
	case errors.Is(err, txmgr.ErrSigning):
		return ErrSigning
	case errors.Is(err, txmgr.ErrInvalid), errors.Is(err, fees.ErrBadQuote):
		return ErrInvalid
	case errors.Is(err, fees.ErrCeiling):
		return ErrFeeCeiling
	case is[*workerpool.FullError](err), errors.Is(err, txmgr.ErrBusy):
		return ErrBusy
	case errors.Is(err, workerpool.ErrClosed), errors.Is(err, provider.ErrClosed):
		return ErrClosed
	case errors.Is(err, ethereum.NotFound):
		return ErrNotFound
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded) && !gaveUp && !is[*provider.WriteError](err):
		return ErrCanceled
	}
	return ErrRPC
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// unsent marks an error as that of a send which never left.
func unsent(err error) error {
	e := *asError(err)
	e.Outcome = provider.NotSent
	e.Err = &provider.WriteError{Outcome: provider.NotSent, Class: e.Class, Err: e.Err}
	return &e
}
