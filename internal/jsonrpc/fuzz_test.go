package jsonrpc_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

func FuzzParseReplies(f *testing.F) {
	for _, seed := range []string{
		`{"jsonrpc":"2.0","id":1,"result":{"a":[1,2]}}`, `[{"id":"2","error":"no"},null,{"code":1,"message":"m"}]`,
		`{"id":1,"result":1,"error":null} x`, `{"error":{"code":"7","message":3,"data":{}}}`, `[`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		replies, err := jsonrpc.ParseReplies(body, 1<<20, nil)
		body = bytes.TrimPrefix(body, []byte("\uFEFF"))
		var members map[string]json.RawMessage
		isObject := json.Unmarshal(body, &members) == nil && members != nil
		switch {
		case err == nil && !json.Valid(body):
			t.Fatal("accepted invalid JSON")
		case err != nil && isObject:
			t.Fatalf("refused an object: %v", err)
		case err == nil && isObject && !bytes.Contains(body, []byte(`\`)) && !bytes.Equal(replies[0].Result, members["result"]):
			t.Fatalf("result %s, want %s", replies[0].Result, members["result"])
		}
	})
}

func FuzzParam(f *testing.F) {
	f.Add([]byte(`[1, {"a":"b"} ,"c"]`), uint8(1))
	f.Fuzz(func(t *testing.T, params []byte, i uint8) {
		got := jsonrpc.Param(params, int(i))
		_, _ = jsonrpc.Field(got, "a"), jsonrpc.String(got)
		var list []json.RawMessage
		if json.Unmarshal(params, &list) != nil {
			return
		}
		var want []byte
		if int(i) < len(list) {
			want = list[i]
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
