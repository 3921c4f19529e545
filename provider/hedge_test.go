package provider_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

func TestAHedgesEmptyAnswerDoesNotBeatARunningAttempt(t *testing.T) {
	message := []any{map[string]any{"to": someone}, "0x60"}
	for name, tc := range map[string]struct {
		method string
		args   []any
		quick  fakenode.Script
		want   string
	}{
		"empty list":       {"trace_block", []any{"0x60"}, fakenode.Result("[]"), `[{"type":"call"}]`},
		"no bytes":         {ethCall, message, fakenode.Result(`"0x"`), `"0x01"`},
		"null as a result": {"zks_getBlockDetails", []any{96}, fakenode.Result("null"), `{"number":96}`},
		"null receipt":     {getReceipt, []any{payment(0).Hash()}, fakenode.Result("null"), receiptIn(96)},
		"error":            {ethCall, message, fakenode.Error(-32000, "out of gas"), `"0x01"`},
		"unknown error":    {ethCall, message, fakenode.Error(-32000, unknownWords), `"0x01"`},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, w world) {
				c := w.dial()
				w.all(tc.method, tc.quick)
				w.Nodes[0].On(tc.method, fakenode.After(8*time.Second, fakenode.Result(tc.want)))
				var got json.RawMessage
				expect.OK(t, c.CallContext(t.Context(), &got, tc.method, tc.args...))
				expect.Equal(t, "result", string(got), tc.want)
				expect.Equal(t, "hedges at the second endpoint", w.Nodes[1].Calls(tc.method), 1)
			})
		})
	}
}

func TestAHedgesEmptyAnswerStandsWhenTheFirstAttemptTimesOut(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial(provider.WithTimeouts(provider.Timeouts{Attempt: 3 * time.Second}))
		w.Nodes[0].On("eth_getCode", fakenode.Hang)
		w.Nodes[1].On("eth_getCode", fakenode.Result(`"0x"`))
		start := time.Now()
		code, err := c.CodeAt(t.Context(), someone, nil)
		expect.OK(t, err)
		expect.Equal(t, "bytes of code", len(code), 0)
		expect.Equal(t, "time", time.Since(start), 3*time.Second)
	})
}

func rawReceipt(t *testing.T, c *provider.Client) string {
	t.Helper()
	var receipt json.RawMessage
	expect.OK(t, c.CallContext(t.Context(), &receipt, getReceipt, payment(0).Hash()))
	return string(receipt)
}

func TestANullIsSettledByTheEndpointWithTheHistory(t *testing.T) {
	for name, settings := range map[string]provider.Endpoint{
		"of the same tier":   {},
		"a costlier archive": {Tier: 1, Archive: true},
	} {
		for _, holder := range []int{1, 2, 3} {
			t.Run(fmt.Sprintf("%s, in place %d", name, holder), func(t *testing.T) {
				inBubble(t, 4, func(t *testing.T, w world) {
					settings.URL = w.URL(holder)
					w.Nodes[holder].On(getReceipt, fakenode.Result(receiptIn(10)))
					c := w.dial(provider.WithEndpoint(settings))
					readAt(t, c)
					pass(0)
					expect.Equal(t, "receipt", rawReceipt(t, c), receiptIn(10))
					expect.Equal(t, "checks that the first endpoint failed", fmt.Sprint(caught(c, 0)), "[missing_history]")
					expect.Equal(t, "checks that the one with the history failed", fmt.Sprint(caught(c, holder)), "[]")
				})
			})
		}
	}
}

func TestPollingForAReceiptAsksEveryEndpointOnceAMinute(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, w world) {
		c := w.dial()
		poll := func() int {
			before := w.total(getReceipt)
			expect.Equal(t, "receipt", rawReceipt(t, c), "null")
			return w.total(getReceipt) - before
		}
		expect.Equal(t, "calls for the first poll", poll(), 4)
		pass(30 * time.Second)
		expect.Equal(t, "calls for a poll within the minute", poll(), 2)
		pass(31 * time.Second)
		expect.Equal(t, "calls for a poll after the minute", poll(), 4)
		expectNobodyCaught(t, c)
	})
}
