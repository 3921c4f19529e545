package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/rpc"
	jsonv2 "github.com/go-json-experiment/json"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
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
	ErrWrongChain = errors.New("wrong chain")
	// ErrFilterLost is wrapped when the node that holds a filter fails. Events
	// may have been missed: make a new filter, and fetch the gap with FilterLogs.
	ErrFilterLost = errors.New("filter lost")
	// ErrReorg is wrapped when a reorg undoes blocks that a stream of logs or
	// heads can no longer take back. Discard what came from them, and read it again.
	ErrReorg = follow.ErrReorg
)

// ClassOf returns the class of an error from a Client. For a call that gave up
// or ran out of time, that is the class of its last failure.
func ClassOf(err error) Class {
	if err == nil {
		return rotation.OK
	}
	if e, ok := errors.AsType[*WriteError](err); ok {
		return e.Class
	}
	if e, ok := errors.AsType[*rotation.Error](err); ok {
		return e.Class
	}
	if e, ok := errors.AsType[*nodeError](err); ok {
		return e.class
	}
	if note, ok := noteIn(err); ok {
		return note.Class
	}
	if e, ok := errors.AsType[rpc.Error](err); ok {
		// An answer that came through an inner client, as go-ethereum's own type.
		data, _ := json.Marshal(dataOf(err))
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

// nodeError is an endpoint's JSON-RPC error, as an rpc.Error and an rpc.DataError.
type nodeError struct {
	code    int
	message string
	data    any
	class   Class
	whole   jsonrpc.Error // as it came, but for secrets
	status  error         // an rpc.HTTPError, if the status was not 2xx
}

func newNodeError(n *node, e *jsonrpc.Error, class Class, status error) *nodeError {
	limit := 2 * maxPreview
	if class.Final() {
		limit = 1024 // a revert's reason is the caller's own business
	}
	err := &nodeError{code: e.Code, message: n.redactor.Clean(e.Message, limit), class: class, status: status}
	err.whole = jsonrpc.Error{Code: e.Code, Message: n.redactor.Redact(e.Message), Data: e.Data}
	if e.Binary() {
		err.data = jsonrpc.String(e.Data)
	} else if e.Data != nil && json.Unmarshal(e.Data, &err.data) == nil {
		before, _ := json.Marshal(err.data)
		err.data = redactValue(n, err.data)
		if after, _ := json.Marshal(err.data); !bytes.Equal(before, after) {
			err.whole.Data = after
		}
	}
	return err
}

// MarshalJSON gives the error object for a program that passes it on.
func (e *nodeError) MarshalJSON() ([]byte, error) { return jsonv2.Marshal(e.whole, jsonrpc.Lenient) }

func redactValue(n *node, v any) any {
	switch v := v.(type) {
	case string:
		return n.redactor.Redact(v)
	case []any:
		for i := range v {
			v[i] = redactValue(n, v[i])
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, member := range v {
			clean[n.redactor.Redact(key)] = redactValue(n, member)
		}
		return clean
	}
	return v
}

func (e *nodeError) Error() string {
	if e.message == "" {
		return fmt.Sprintf("json-rpc error %d", e.code)
	}
	return e.message
}

func (e *nodeError) ErrorCode() int { return e.code }
func (e *nodeError) ErrorData() any { return e.data }
func (e *nodeError) Unwrap() error  { return e.status }

// codedError lets err.(rpc.Error) and err.(rpc.DataError) see through our wrapping, as they would with ethclient.
type codedError struct {
	error
	node *nodeError
}

func (e codedError) ErrorCode() int { return e.node.code }
func (e codedError) ErrorData() any { return e.node.data }
func (e codedError) Unwrap() error  { return e.error }

func withCode(err error) error {
	if node, ok := errors.AsType[*nodeError](err); ok && err != error(node) { //nolint:errorlint // is it bare?
		return codedError{err, node}
	}
	return err
}

func dataOf(err error) any {
	if e, ok := errors.AsType[rpc.DataError](err); ok {
		return e.ErrorData()
	}
	return nil
}
