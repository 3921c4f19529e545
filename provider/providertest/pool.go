package providertest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// RefuseSends asks judge about each transaction, alone or in a batch, in order. If it returns a message, the transaction
// is refused with that, and the node never sees it. It can stand in for a pool with other limits than geth's.
func RefuseSends(judge func(tx *types.Transaction) (message string)) Fault {
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		var calls []json.RawMessage
		body := rewind(r)
		batch := json.Unmarshal(body, &calls) == nil
		if !batch {
			calls = []json.RawMessage{body}
		}
		var replies []json.RawMessage
		for _, call := range calls {
			var raw hexutil.Bytes
			tx, message := new(types.Transaction), ""
			isSend := jsonrpc.String(jsonrpc.Field(call, "method")) == "eth_sendRawTransaction"
			if isSend && raw.UnmarshalJSON(jsonrpc.Param(jsonrpc.Field(call, "params"), 0)) == nil && tx.UnmarshalBinary(raw) == nil {
				message = judge(tx)
			}
			if message != "" {
				replies = append(replies, jsonrpc.AppendResponse(nil, jsonrpc.Field(call, "id"), nil, &jsonrpc.Error{Code: -32003, Message: message}))
				continue
			}
			one, recorded := r.Clone(r.Context()), httptest.NewRecorder()
			one.Body, one.ContentLength = io.NopCloser(bytes.NewReader(call)), int64(len(call))
			next.ServeHTTP(recorded, one)
			replies = append(replies, recorded.Body.Bytes())
		}
		w.Header().Set("Content-Type", "application/json")
		if batch {
			_ = json.NewEncoder(w).Encode(replies)
		} else {
			_, _ = w.Write(replies[0])
		}
	})
}
