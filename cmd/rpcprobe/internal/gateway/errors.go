package gateway

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// The codes of JSON-RPC 2.0.
const (
	parseError     = -32700
	invalidRequest = -32600
	noSuchMethod   = -32601
	invalidParams  = -32602
	internalError  = -32603
	serverError    = -32000
)

// refusal is an error of the gateway's own.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return r.message }

// details is the data of an error that is not a node's answer.
type details struct {
	Class   provider.Class   `json:"class"`
	Outcome provider.Outcome `json:"outcome,omitzero"`
	Hash    string           `json:"hash,omitzero"`
	Cause   string           `json:"cause,omitzero"`
	Data    jsontext.Value   `json:"data,omitzero"` // the node's
}

func failure(id []byte, code int, message string, data []byte) []byte {
	return jsonrpc.AppendResponse(nil, id, nil, &jsonrpc.Error{Code: code, Message: message, Data: data})
}

// errorReply gives a node's answer as it came, and any other failure with its details.
func errorReply(id []byte, err error) []byte {
	if own, ok := errors.AsType[*refusal](err); ok {
		return failure(id, own.code, own.message, nil)
	}
	said := jsonrpc.Error{Code: internalError}
	node, fromNode := errors.AsType[interface {
		error
		json.Marshaler
	}](err)
	if fromNode {
		object, _ := node.MarshalJSON()
		_ = jsonv2.Unmarshal(object, &said, jsonrpc.Lenient)
	}
	d := details{Class: provider.ClassOf(err), Data: said.Data}
	write, wrote := errors.AsType[*provider.WriteError](err)
	_, gaveUp := errors.AsType[*rotation.Error](err)
	switch {
	case wrote:
		d.Outcome, d.Hash = write.Outcome, write.ID
		// Clients know a refusal by the node's words, and would take those of a doubt ("nonce too low") for one.
		if write.Outcome == provider.Unknown {
			said = jsonrpc.Error{Code: internalError, Message: "the outcome is unknown: look the transaction up, and do not sign it again"}
			d.Cause = write.Err.Error()
		} else if write.Outcome != provider.Rejected || !fromNode {
			said.Message = err.Error()
		}
	case fromNode && (!gaveUp || d.Class == rotation.Behind): // that no node has the block is their answer too
		return failure(id, said.Code, said.Message, said.Data)
	default:
		said.Message = err.Error()
	}
	data, _ := jsonv2.Marshal(d, jsonrpc.Lenient)
	return failure(id, said.Code, said.Message, data)
}
