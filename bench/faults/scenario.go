package main

import (
	"net/http"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// scenario is one row of the table, with what rpcrotor must reach in it.
type scenario struct {
	name string
	// fault gives the faults of an endpoint. Delays are for a latency of 20 ms, and scale with it.
	fault    func(scale func(time.Duration) time.Duration, seed uint64) providertest.Fault
	everyone bool // the fault hits all endpoints, not just the favoured one
	special  special
	p99      float64 // 0 if there is no target
	load     float64
}

type special int

const (
	ordinary special = iota
	frozenHead
	otherChain
	outage
	lostWrites
)

func fixed(f providertest.Fault) func(func(time.Duration) time.Duration, uint64) providertest.Fault {
	return func(func(time.Duration) time.Duration, uint64) providertest.Fault { return f }
}

var (
	unavailable   = providertest.Reply(http.StatusServiceUnavailable, "unavailable")
	throttleIn200 = providertest.Reply(http.StatusOK, `{"jsonrpc":"2.0","id":null,"error":{"code":-32005,"message":"rate limit exceeded"}}`)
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
	{name: "20% of write replies lost", everyone: true, special: lostWrites, fault: func(_ func(time.Duration) time.Duration, seed uint64) providertest.Fault {
		return providertest.Sometimes(0.2, seed, providertest.LoseWriteReplies())
	}},
}
