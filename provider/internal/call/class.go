package call

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ErrWrongChain is provider.ErrWrongChain.
var ErrWrongChain = errors.New("wrong chain")

// ClassOf is provider.ClassOf.
func ClassOf(err error) rotation.Class {
	if err == nil {
		return rotation.OK
	}
	if e, ok := errors.AsType[*WriteError](err); ok {
		return e.Class
	}
	if _, ok := errors.AsType[*invalidError](err); ok {
		return rotation.Invalid
	}
	if e, ok := errors.AsType[*rotation.Error](err); ok {
		return e.Class
	}
	if e, ok := errors.AsType[*nodeError](err); ok {
		return e.class
	}
	if note, ok := annotationIn(err); ok {
		return note.Class
	}
	if e, ok := errors.AsType[rpc.Error](err); ok {
		// An answer that came through an inner client, as go-ethereum's own type.
		data, _ := json.Marshal(DataOf(err))
		failure := &jsonrpc.Error{Code: e.ErrorCode(), Message: e.Error(), Data: data}
		return dialect.Ethereum.Classify(dialect.Failure{Status: http.StatusOK, Error: failure}).Class
	}
	switch {
	case errors.Is(err, ethereum.NotFound):
		return rotation.Missing
	case errors.Is(err, ErrWrongChain):
		return rotation.WrongChain
	case errors.Is(err, context.DeadlineExceeded):
		return rotation.Timeout
	case errors.Is(err, context.Canceled):
		return rotation.Canceled
	}
	return rotation.Local
}

// IsRefusal reports a failure that waiting is unlikely to mend.
func IsRefusal(err error) bool {
	switch ClassOf(err) {
	case rotation.Answer, rotation.Unrecognized, rotation.Pruned, rotation.Unsupported, rotation.TooLarge, rotation.Invalid, rotation.Local:
		return true
	}
	return false
}
