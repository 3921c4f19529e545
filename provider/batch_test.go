package provider_test

import (
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func balances(n int) []rpc.BatchElem {
	batch := make([]rpc.BatchElem, n)
	for i := range batch {
		batch[i] = rpc.BatchElem{Method: getBalance, Args: []any{common.BigToAddress(big.NewInt(int64(i))), "latest"}, Result: new(hexutil.Big)}
	}
	return batch
}

func expectOwnBalances(t *testing.T, batch []rpc.BatchElem) {
	t.Helper()
	for i, elem := range batch {
		expect.OK(t, elem.Error)
		expect.Equal(t, "whose balance", new(big.Int).Rsh(elem.Result.(*hexutil.Big).ToInt(), 64).Int64(), int64(i))
	}
}

func reshaped(edit func([]string) []string) fakenode.Script {
	return func(w http.ResponseWriter, r *fakenode.Request) { r.Send(w, edit(r.Replies())) }
}

// Reported cases 14 and 15.
func TestBatchRepliesAreMatchedByID(t *testing.T) {
	for name, tc := range map[string]struct {
		edit    func([]string) []string
		retried int
	}{
		"reversed": {func(r []string) []string { slices.Reverse(r); return r }, 0},
		"too many": {func(r []string) []string { return append(r, `{"id":99999,"result":"0x0"}`, `null`, `7`) }, 0},
		"too few":  {func(r []string) []string { return r[1:4] }, 2},
		"repeated": {func(r []string) []string { return []string{r[0], r[0], r[0], r[3], r[4]} }, 2},
		"none":     {func([]string) []string { return nil }, 5},
	} {
		t.Run(name, func(t *testing.T) {
			for _, inner := range []bool{false, true} {
				inBubble(t, 2, func(t *testing.T, w world) {
					c, batch := w.dial(), balances(5)
					w.Nodes[0].On(getBalance, reshaped(tc.edit))
					if inner {
						expect.OK(t, c.Client().BatchCallContext(t.Context(), batch))
					} else {
						expect.OK(t, c.BatchCallContext(t.Context(), batch))
					}
					expectOwnBalances(t, batch)
					expect.Equal(t, "reads retried", w.Nodes[1].Calls(getBalance), tc.retried)
				})
			}
		})
	}
}

func TestBatchElementsFailOnTheirOwn(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		batch := append(balances(2), rpc.BatchElem{Method: "debug_traceTransaction"}, rpc.BatchElem{Method: getBalance, Args: []any{someone}, Result: new(int)})
		expect.OK(t, c.BatchCallContext(t.Context(), batch))
		expectOwnBalances(t, batch[:2])
		expect.Equal(t, "refused element", provider.ClassOf(batch[2].Error), rotation.Unsupported)
		expect.Equal(t, "its code", batch[2].Error.(rpc.Error).ErrorCode(), -32601) //nolint:errorlint // as users write it
		expect.Equal(t, "undecodable element", provider.ClassOf(batch[3].Error), rotation.Local)

		w.all(getBalance, fakenode.Body(503, ""))
		expect.Equal(t, "whole batch", provider.ClassOf(c.BatchCallContext(t.Context(), balances(2))), rotation.Server)
	})
}

func TestEachWriteInABatchHasItsOwnOutcome(t *testing.T) {
	for _, inner := range []bool{false, true} {
		inBubble(t, 2, func(t *testing.T, w world) {
			c := w.dial()
			w.Nodes[0].On(getBalance, func(rw http.ResponseWriter, r *fakenode.Request) {
				refusal := fmt.Sprintf(`{"id":%s,"error":{"code":-32000,"message":"insufficient funds"}}`, r.Calls[3].ID)
				r.Calls = r.Calls[:3] // the last is never run
				r.Send(rw, append(r.Replies()[:2], refusal))
			})
			batch := balances(1)
			for nonce := range uint64(4) {
				batch = append(batch, rpc.BatchElem{Method: sendRaw, Args: []any{rawOf(payment(nonce))}, Result: new(common.Hash)})
			}
			if inner {
				expect.OK(t, c.Client().BatchCallContext(t.Context(), batch))
			} else {
				expect.OK(t, c.BatchCallContext(t.Context(), batch))
			}
			expectOwnBalances(t, batch[:1])
			for i, want := range []provider.Outcome{provider.Accepted, provider.Accepted, provider.Rejected, provider.Unknown} {
				expect.Equal(t, fmt.Sprint("write ", i), provider.OutcomeOf(batch[i+1].Error), want)
			}
			expect.Equal(t, "hash of the write that was looked up", *batch[2].Result.(*common.Hash), payment(1).Hash())
			expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[4 0]")
			expect.Equal(t, "several outcomes joined", provider.OutcomeOf(errors.Join(batch[3].Error, batch[4].Error)), provider.Unknown)
		})
	}
}

func TestBatchLimit(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c, batch := w.dial(), balances(10_001)
		expect.Says(t, c.BatchCallContext(t.Context(), batch), "limit of 10000")
		expect.Equal(t, "calls", w.total(getBalance), 0)
		expect.OK(t, c.BatchCallContext(t.Context(), batch[:10_000]))
		expectOwnBalances(t, batch[:10_000])
		expect.Says(t, c.BatchCallContext(t.Context(), nil), "empty batch")
	})
}
