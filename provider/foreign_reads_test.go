package provider_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mr-tron/base58"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const abciQuery = "abci_query"

func abciFailure(codespace string, code int, log string) string {
	return fmt.Sprintf(`{"response":{"code":%d,"codespace":%q,"log":%q}}`, code, codespace, log)
}

func TestAHeightThatACosmosNodeLacksIsReadElsewhere(t *testing.T) {
	for class, failure := range map[rotation.Class]string{
		rotation.Pruned: abciFailure("sdk", 18, "failed to load state at height 90; version does not exist"),
		rotation.Behind: abciFailure("sdk", 26, "cannot query with height in the future"),
	} {
		t.Run(string(class), func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				c := w.dialAs(provider.CometBFT)
				params := provider.Params(`{"path":"/store/bank/key","height":"90"}`)
				w.Nodes[0].On(abciQuery, fakenode.Result(failure))
				var got json.RawMessage
				expect.OK(t, c.CallContext(t.Context(), &got, abciQuery, params))
				expect.Equal(t, "result", string(got), `{"response":{"height":"90"}}`)

				w.Nodes[1].On(abciQuery, fakenode.Result(failure))
				err := c.CallContext(t.Context(), &got, abciQuery, params)
				expect.Equal(t, "class when no endpoint has the height", provider.ClassOf(err), class)
			})
		})
	}
}

func TestOtherFailuresOfACosmosQueryAreResults(t *testing.T) {
	for name, failure := range map[string]string{
		"a bad request":    abciFailure("sdk", 18, "empty address string is not allowed"),
		"a module's words": abciFailure("wasm", 18, "version does not exist"),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				c := w.dialAs(provider.CometBFT)
				w.all(abciQuery, fakenode.Result(failure))
				var got json.RawMessage
				expect.OK(t, c.CallContext(t.Context(), &got, abciQuery, provider.Params(`{"height":"90"}`)))
				expect.Equal(t, "result", string(got), failure)
				expect.Equal(t, "calls", fmt.Sprint(w.calls(abciQuery)), "[1 0]")
			})
		})
	}
}

func TestABlobTxIsNamedByItsInnerTransaction(t *testing.T) {
	// Each is a protobuf message of three fields: a transaction, a blob and a type.
	const (
		blobTx  = "\x0a\x05inner" + "\x12\x04blob" + "\x1a\x04BLOB"
		plainTx = "\x0a\x05inner" + "\x12\x04blob" + "\x1a\x04SIGN"
	)
	for name, tc := range map[string]struct{ sent, hashed string }{
		"BlobTx":        {blobTx, "inner"},
		"other message": {plainTx, plainTx},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				const broadcast = "broadcast_tx_sync"
				c := w.dialAs(provider.CometBFT)
				id := fmt.Sprintf("%X", sha256.Sum256([]byte(tc.hashed)))
				params := provider.Params(asJSON(map[string][]byte{"tx": []byte(tc.sent)}))
				w.all(broadcast, fakenode.Result(`{"code":0,"hash":"`+id+`"}`))
				expect.OK(t, c.CallContext(t.Context(), nil, broadcast, params))

				w.all("unconfirmed_txs", fakenode.Result(asJSON(map[string][][]byte{"txs": {[]byte(tc.sent)}})))
				outcome, err := c.LookupID(t.Context(), id)
				expect.OK(t, err)
				expect.Equal(t, "outcome of a lookup in the pool", outcome, provider.Accepted)
			})
		})
	}
}

func TestALookupWorksOnASolanaNodeWithoutHistory(t *testing.T) {
	for status, want := range map[string]provider.Outcome{
		`{"slot":99,"err":null}`: provider.Accepted,
		"null":                   provider.Unknown,
	} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				c := w.dialAs(provider.Solana)
				w.all("getSignatureStatuses", eachCall(func(_ uint64, params []byte) (string, *jsonrpc.Error) {
					if strings.Contains(string(params), "searchTransactionHistory") {
						return "", &jsonrpc.Error{Code: -32011, Message: "Transaction history is not available from this node"}
					}
					return `{"context":{"slot":100},"value":[` + status + `]}`, nil
				}))
				signature := base58.Encode([]byte(strings.Repeat("s", 64)))
				outcome, err := c.LookupID(t.Context(), signature)
				expect.OK(t, err)
				expect.Equal(t, "outcome", outcome, want)
			})
		})
	}
}
