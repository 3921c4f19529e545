package dialect_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func FuzzClassify(f *testing.F) {
	f.Add("rate limit, retry in 1m3.5s", -32005, 429)
	f.Add("block height is 5 but requested was 99999999999999999999999", 3, 200)
	f.Fuzz(func(t *testing.T, said string, code, status int) {
		if j := dialect.Ethereum.Classify(dialect.Failure{Status: status, Body: []byte(said)}); j.Class.Final() || j.Wait < 0 {
			t.Fatalf("a body that is not JSON-RPC gave %+v", j)
		}
		revert := &jsonrpc.Error{Code: code, Message: "execution reverted: " + said, Data: []byte(said)}
		if j := dialect.Ethereum.Classify(dialect.Failure{Status: status, Error: revert}); j.Class != rotation.Answer || !j.Reverted {
			t.Fatalf("a revert gave %+v", j)
		}
	})
}

func FuzzTarget(f *testing.F) {
	f.Add([]byte(`[{"fromBlock":"0x1","toBlock":"latest"},{"blockNumber":"0x2"}]`))
	f.Add([]byte(`[{"to":"0x01","data":"0x1234567890"}]`))
	f.Fuzz(func(t *testing.T, params []byte) {
		if function := dialect.Function(params); len(function) > len(params) {
			t.Fatalf("%s runs %s", params, function)
		}
		for _, name := range []string{"eth_getLogs", "eth_call"} {
			m, _ := dialect.Ethereum.Method(name)
			if m.Target(params).At != dialect.AtLatest {
				continue
			}
			if pinned, err := m.WithBlock(params, 7); err == nil && m.Target(pinned).Number != 7 {
				t.Fatalf("%s was pinned as %s", params, pinned)
			}
		}
	})
}

func FuzzWrites(f *testing.F) {
	f.Add([]byte(`["AQ` + strings.Repeat("B", 200) + `",{"encoding":"base64"}]`))
	f.Add([]byte(`["gQE` + strings.Repeat("B", 201) + `",{"encoding":"base64"}]`))
	f.Add([]byte(`{"tx":"aGk=","code":19,"codespace":"sdk"}`))
	f.Add([]byte(`["0xf85f800182520894000000000000000000000000000000000000000180801ba0"]`))
	f.Fuzz(func(t *testing.T, params []byte) {
		for _, name := range []string{"eth_sendRawTransaction", "sendTransaction", "broadcast_tx_sync"} {
			d := dialect.Of(name)
			m, _ := d.Method(name)
			if m.Write.Refusal != nil {
				m.Write.Refusal(params)
			}
			signed := m.SignedIn(params)
			if signed == nil {
				continue
			}
			if !signed.Is(m.Write.Names(m.Write.Result(signed.ID))) {
				t.Fatalf("%s: its own result does not name %s", name, signed.ID)
			}
			if finds := d.Find(signed.ID); len(finds) == 0 || !json.Valid([]byte(finds[0].Params)) {
				t.Fatalf("%s: %s cannot be looked up", name, signed.ID)
			}
		}
	})
}
