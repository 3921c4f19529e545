package provider_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func (w world) dialAs(family provider.Family, opts ...provider.Option) *provider.RPC {
	for _, n := range w.Nodes {
		n.Speaks = dialect.Named(string(family))
	}
	c, err := provider.DialRPC(w.t.Context(), family, w.URLs(), append(opts, provider.WithDialer(w.Dial))...)
	expect.OK(w.t, err)
	w.t.Cleanup(c.Close)
	synctest.Wait()
	return c
}

// signedWrite makes a family's send. The payload must be both hexadecimal and base64.
func signedWrite(family provider.Family, payload string) (method string, params provider.Params) {
	switch family {
	case provider.Solana:
		return "sendTransaction", provider.Params(`["AQAA` + payload + `",{"encoding":"base64"}]`)
	case provider.CometBFT:
		return "broadcast_tx_sync", provider.Params(`{"tx":"AQAA` + payload + `"}`)
	}
	return sendRaw, provider.Params(`["` + payload + `"]`)
}

func inEachFamily(t *testing.T, nodes int, f func(*testing.T, world, provider.Family)) {
	for _, family := range []provider.Family{provider.Solana, provider.CometBFT} {
		t.Run(string(family), func(t *testing.T) { inBubble(t, nodes, func(t *testing.T, w world) { f(t, w, family) }) })
	}
}

// heightOf reads state, and returns the block that it came from.
func heightOf(t *testing.T, c *provider.RPC, family provider.Family) uint64 {
	var result struct {
		Value    uint64
		Response struct {
			Height uint64 `json:",string"`
		}
	}
	method := map[provider.Family]string{provider.Solana: "getBalance", provider.CometBFT: "abci_query"}[family]
	expect.OK(t, c.CallContext(t.Context(), &result, method))
	return result.Value + result.Response.Height
}

func TestOtherFamiliesPassOverWrongStaleAndHungEndpoints(t *testing.T) {
	inEachFamily(t, 4, func(t *testing.T, w world, family provider.Family) {
		w.Nodes[0].Chain.Store(5)
		w.Nodes[0].Head.Store(9000)
		w.mine(400*time.Millisecond, 2, 3)
		c := w.dialAs(family)
		expect.Equal(t, "the other chain's", c.Status().Endpoints[0].State, rotation.Barred)
		expect.Equal(t, "network", strings.HasSuffix(c.Status().Network, "1337"), true)
		pass(time.Minute)
		for range 30 {
			expect.Between(t, "height", heightOf(t, c, family), 250, 251)
		}
		w.Nodes[2].On(fakenode.Any, fakenode.Hang)
		start := time.Now()
		heightOf(t, c, family)
		expect.Between(t, "time with a hedge", time.Since(start), 0, 500*time.Millisecond)
	})
}

func TestOtherFamiliesLookUpALostWrite(t *testing.T) {
	inEachFamily(t, 2, func(t *testing.T, w world, family provider.Family) {
		c := w.dialAs(family)
		method, params := signedWrite(family, strings.Repeat("1", 200))
		w.all(method, fakenode.Cut)
		err := c.CallContext(t.Context(), nil, method, params)
		lost, _ := errors.AsType[*provider.WriteError](err)
		expect.Equal(t, "one that never arrived", lost.Outcome, provider.Unknown)

		w.all(method, fakenode.Executing(fakenode.Cut))
		var result json.RawMessage
		expect.OK(t, c.CallContext(t.Context(), &result, method, params))
		expect.Equal(t, "its result names it", strings.Contains(string(result), lost.ID), true)
		expect.Equal(t, "sends", fmt.Sprint(w.calls(method)), "[2 0]")
		outcome, err := c.LookupID(t.Context(), lost.ID)
		expect.OK(t, err)
		expect.Equal(t, "a later lookup", outcome, provider.Accepted)
		_, err = c.LookupID(t.Context(), `"]`)
		expect.Says(t, err, "not the id")
	})
}

func TestCheckTxRefusalsAreNotAccepted(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dialAs(provider.CometBFT)
		method, params := signedWrite(provider.CometBFT, "1111")
		for result, want := range map[string]provider.Outcome{
			`{"code":32,"log":"account sequence mismatch, expected 5, got 4"}`: provider.Unknown,
			`{"code":19,"codespace":"sdk"}`:                                    provider.Unknown,
			`{"code":0,"hash":"00"}`:                                           provider.Unknown,
			`{"code":13,"log":"insufficient fee; rate limit timeout"}`:         provider.Rejected,
		} {
			w.all(method, fakenode.Result(result))
			expect.Equal(t, result, provider.OutcomeOf(c.CallContext(t.Context(), nil, method, params)), want)
		}
		w.all(method, fakenode.Result(`{"code":13}`))
		resp, err := c.HTTPClient().Post("http://any", "application/json", strings.NewReader(`{"id":"x","method":"`+method+`","params":`+string(params)+`}`))
		expect.OK(t, err)
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		expect.Equal(t, "what an SDK gets", strings.TrimSpace(string(body)), `{"jsonrpc":"2.0","id":"x","result":{"code":13}}`)

		w.all(method, fakenode.Body(200, `{"id":$ID,"error":{"code":-32603,"message":"Internal error","data":"tx already exists in cache"}}`))
		expect.Equal(t, "one that is only in the cache", provider.OutcomeOf(c.CallContext(t.Context(), nil, method, params)), provider.Unknown)
	})
}
