package call

import (
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// annotation carries an error's class and outcome through a batch of
// go-ethereum's rpc.Client, whose elements can hold only JSON-RPC errors.
type annotation struct {
	// Token shows that this process wrote the annotation, so that an endpoint cannot forge an outcome.
	Token    string         `json:"token"`
	Class    rotation.Class `json:"class"`
	Outcome  Outcome        `json:"outcome,omitzero"`
	Hash     common.Hash    `json:"hash,omitzero"`
	Endpoint string         `json:"endpoint,omitzero"`
	Data     any            `json:"data,omitzero"` // the node's
}

var processToken = rand.Text()

// IsAnswer reports a node's error that is returned as it came.
func IsAnswer(err error) bool {
	_, bare := err.(*nodeError) //nolint:errorlint // a wrapped one is not
	return bare
}

// ToJSONRPC turns an error into a JSON-RPC error on which ClassOf and OutcomeOf still work.
func ToJSONRPC(err error) *jsonrpc.Error {
	if err == nil {
		return nil
	}
	node, fromNode := errors.AsType[*nodeError](err)
	if IsAnswer(err) {
		return &jsonrpc.Error{Code: node.whole.Code, Message: node.message, Data: node.whole.Data}
	}
	const internalError = -32603
	e := &jsonrpc.Error{Code: internalError, Message: err.Error()}
	if fromNode {
		e.Code = node.whole.Code
	}
	note := annotation{Token: processToken, Class: ClassOf(err), Data: DataOf(err)}
	if write, ok := errors.AsType[*WriteError](err); ok {
		note.Outcome, note.Hash, note.Endpoint = write.Outcome, write.Hash, write.Endpoint
	}
	e.Data, _ = json.Marshal(note) // its Data was decoded from JSON, so it can be encoded
	return e
}

func annotationIn(err error) (annotation, bool) {
	fields, _ := DataOf(err).(map[string]any)
	if fields["token"] != processToken {
		return annotation{}, false
	}
	class, _ := fields["class"].(string)
	outcome, _ := fields["outcome"].(string)
	return annotation{Class: rotation.Class(class), Outcome: Outcome(outcome)}, true
}
