package main

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// scenario is one row of the table, with what rpcrotor must reach in it.
type scenario struct {
	name string
	// fault gives the faults of an endpoint. Delays are for a latency of 20 ms, and scale with it.
	fault     func(scale func(time.Duration) time.Duration, seed uint64) providertest.Fault
	everyone  bool // the fault hits all endpoints, not just the favoured one
	fromStart bool // it hits the first endpoint, or all, before the first call
	work      work
	special   special
	mayMiss   float64 // the share of calls that need not be good
	p99       float64 // 0 if there is no target
	load      float64
}

type special int

const (
	ordinary special = iota
	frozenHead
	otherChain
	outage
	balanced
)

func fixed(f providertest.Fault) func(func(time.Duration) time.Duration, uint64) providertest.Fault {
	return func(func(time.Duration) time.Duration, uint64) providertest.Fault { return f }
}

var (
	unavailable   = providertest.Reply(http.StatusServiceUnavailable, "unavailable")
	throttleIn200 = providertest.Reply(http.StatusOK, `{"jsonrpc":"2.0","id":null,"error":{"code":-32005,"message":"rate limit exceeded"}}`)
	otherLogs     = providertest.Rewrite(func(method string, _, result json.RawMessage) json.RawMessage {
		if method == "eth_getLogs" {
			return fakenode.LogsOf(firstBlock, firstBlock)
		}
		return result
	})
)

var scenarios = []scenario{
	{name: "None", p99: 1.5, load: 1.1},
	{name: "Refused", fault: fixed(providertest.Down()), p99: 1.5, load: 1.1},
	{name: "429", fault: fixed(providertest.RateLimit()), p99: 1.5, load: 1.1},
	{name: "Rate limit in a 200", fault: fixed(throttleIn200), p99: 1.5, load: 1.1},
	{name: "HTML in a 200", fault: fixed(providertest.HTMLPage()), p99: 1.5, load: 1.1},
	{name: "Hangs", fault: fixed(providertest.Hang()), p99: 3, load: 1.1},
	{name: "Turns 20x slower", p99: 3, load: 1.1, fault: func(scale func(time.Duration) time.Duration, _ uint64) providertest.Fault {
		return providertest.Slow(scale(400 * time.Millisecond))
	}},
	{name: "All: 3% of replies 40x late", everyone: true, p99: 3, load: 1.1, fault: func(scale func(time.Duration) time.Duration, seed uint64) providertest.Fault {
		return providertest.Sometimes(0.03, seed, providertest.Slow(scale(800*time.Millisecond)))
	}},
	{name: "All: 8% of replies are 503", everyone: true, p99: 3, load: 1.15, fault: func(_ func(time.Duration) time.Duration, seed uint64) providertest.Fault {
		return providertest.Sometimes(0.08, seed, unavailable)
	}},
	{name: "Head freezes", special: frozenHead},
	{name: "First URL is another chain", special: otherChain},
	{name: "All down for half the run", everyone: true, fault: fixed(unavailable), special: outage, load: 0.25},
	{name: "20% of write replies lost", everyone: true, work: sendPayment, fault: func(_ func(time.Duration) time.Duration, seed uint64) providertest.Fault {
		return providertest.Sometimes(0.2, seed, providertest.LoseWriteReplies())
	}},
	{name: "Lies: logs of other blocks", work: readLogs, fault: fixed(otherLogs), p99: 3, load: 1.2},
	{name: "Lies: no logs, from the start", work: readLogs, fromStart: true, fault: fixed(providertest.HideLogs()), load: 1.2},
	// Once an endpoint is trusted, only a sample of its replies is compared.
	{name: "Lies: no logs, once trusted", work: readLogs, fault: fixed(providertest.HideLogs()), mayMiss: 0.05, p99: 3, load: 1.2},
	{name: "All: balanced, a third of nodes behind", work: readHeadThenBalance, special: balanced},
}
