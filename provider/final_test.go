package provider_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

const getBlock = "eth_getBlockByNumber"

// onFinalized runs a script for reads of the finalized block only.
func onFinalized(script fakenode.Script) fakenode.Script {
	return func(w http.ResponseWriter, r *fakenode.Request) {
		if jsonrpc.String(jsonrpc.Param(r.Calls[0].Params, 0)) == "finalized" {
			script(w, r)
		} else {
			fakenode.Answer(w, r)
		}
	}
}

func finalizedAt(block uint64) fakenode.Script {
	return onFinalized(fakenode.Result(fmt.Sprintf(`{"number":"%#x","hash":"%#064x"}`, block, block+1)))
}

func (w world) setHeads(block uint64) {
	for _, n := range w.Nodes {
		n.Head.Store(block)
	}
}

func TestFinalBlockNeedsTwoEndpointsAndNeverStepsBack(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.setHeads(1000)
		c := w.dial()
		expectFinal := func(when string, want uint64) {
			t.Helper()
			got, err := c.FinalBlock(t.Context())
			expect.OK(t, err)
			expect.Equal(t, "the final block "+when, got, want)
		}
		w.Nodes[0].On(getBlock, finalizedAt(1000))
		w.Nodes[1].On(getBlock, finalizedAt(400))
		expectFinal("when only one endpoint calls its head final", 400)
		w.all(getBlock, finalizedAt(300))
		expectFinal("when the endpoints step back", 400)

		w.all(getBlock, onFinalized(fakenode.Result("null")))
		pass(time.Hour)
		_, err := c.FinalBlock(t.Context())
		expect.Says(t, err, "no endpoint named the finalized block")
	})
}

func TestFinalBlockIsNotGuessedFromAFailedCall(t *testing.T) {
	for name, tc := range map[string]struct {
		reply fakenode.Script
		plain bool // it says that the chain has no finalized block
	}{
		"null":            {fakenode.Result("null"), true},
		"no such block":   {fakenode.Error(-32000, "finalized block not found"), true},
		"no such tag":     {fakenode.Error(-32602, "invalid argument 0: hex string without 0x prefix"), true},
		"unknown words":   {fakenode.Error(-32000, "leveldb: closed"), false},
		"a lagging node":  {fakenode.Error(-32000, "header not found"), false},
		"an internal one": {fakenode.Error(-32603, "internal error"), false},
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			w.setHeads(1000)
			c := w.dial()
			w.Nodes[0].On(getBlock, onFinalized(fakenode.Result("null")))
			w.Nodes[1].On(getBlock, onFinalized(tc.reply))
			_, err := c.FinalBlock(t.Context())
			expect.Equal(t, name+": an answer at once", err == nil, tc.plain)

			pass(11 * time.Minute)
			block, err := c.FinalBlock(t.Context())
			expect.OK(t, err)
			expect.Equal(t, name+": the final block once that has lasted", block, 1000-256)
		})
	}
}

func TestOneNullOrALongOutageDoesNotMakeAChainOneWithoutFinality(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.setHeads(1000)
		c := w.dial()
		w.all(getBlock, onFinalized(fakenode.Body(http.StatusBadGateway, "")))
		for range 2 {
			_, err := c.FinalBlock(t.Context())
			expect.Says(t, err, "no endpoint named the finalized block")
			pass(time.Hour)
		}
		w.all(getBlock, onFinalized(func(rw http.ResponseWriter, r *fakenode.Request) {
			w.all(getBlock, finalizedAt(2))
			fakenode.Result("null")(rw, r)
		}))
		block, err := c.FinalBlock(t.Context())
		expect.OK(t, err)
		expect.Equal(t, "the final block after one null", block, 2)
	})
}
