package call

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "encoding/json/v2"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// nodeError is an endpoint's JSON-RPC error, as an rpc.Error and an rpc.DataError.
type nodeError struct {
	message string // redacted, printable and of bounded length
	data    any
	class   rotation.Class
	whole   jsonrpc.Error // as it came, but for secrets
	status  error         // an rpc.HTTPError, if the status was not 2xx
}

// NewNodeError returns an endpoint's JSON-RPC error with its secrets removed. It unwraps to status.
func NewNodeError(e *jsonrpc.Error, class rotation.Class, status error, redactor *endpoint.Redactor) error {
	maxMessage := 400
	if class.Final() {
		maxMessage = 1024 // the caller may need all of a revert's reason
	}
	err := &nodeError{
		message: redactor.Clean(e.Message, maxMessage),
		class:   class,
		whole:   jsonrpc.Error{Code: e.Code, Message: redactor.Redact(e.Message), Data: e.Data},
		status:  status,
	}
	if e.Binary() {
		err.data = jsonrpc.String(e.Data)
	} else if e.Data != nil && json.Unmarshal(e.Data, &err.data) == nil {
		before, _ := json.Marshal(err.data)
		err.data = redactValue(redactor, err.data)
		if after, _ := json.Marshal(err.data); !bytes.Equal(before, after) {
			err.whole.Data = after
		}
	}
	return err
}

// MarshalJSON gives the error object for a program that passes it on.
func (e *nodeError) MarshalJSON() ([]byte, error) { return jsonv2.Marshal(e.whole, jsonrpc.Lenient) }

func redactValue(redactor *endpoint.Redactor, v any) any {
	switch v := v.(type) {
	case string:
		return redactor.Redact(v)
	case []any:
		for i := range v {
			v[i] = redactValue(redactor, v[i])
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, member := range v {
			clean[redactor.Redact(key)] = redactValue(redactor, member)
		}
		return clean
	}
	return v
}

func (e *nodeError) Error() string {
	if e.message == "" {
		return fmt.Sprintf("json-rpc error %d", e.whole.Code)
	}
	return e.message
}

func (e *nodeError) ErrorCode() int { return e.whole.Code }
func (e *nodeError) ErrorData() any { return e.data }
func (e *nodeError) Unwrap() error  { return e.status }

// codedError lets err.(rpc.Error) and err.(rpc.DataError) see through our wrapping, as they would with ethclient.
type codedError struct {
	error
	node *nodeError
}

func (e codedError) ErrorCode() int { return e.node.whole.Code }
func (e codedError) ErrorData() any { return e.node.data }
func (e codedError) Unwrap() error  { return e.error }

// WithCode gives an error that wraps a node's error the methods of rpc.Error and rpc.DataError.
func WithCode(err error) error {
	if node, ok := errors.AsType[*nodeError](err); ok && err != error(node) { //nolint:errorlint // a bare one already has them
		return codedError{err, node}
	}
	return err
}

// DataOf returns the data of a node's error, or nil.
func DataOf(err error) any {
	if e, ok := errors.AsType[rpc.DataError](err); ok {
		return e.ErrorData()
	}
	return nil
}
