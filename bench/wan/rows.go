package main

import (
	"fmt"
	"math"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// row is one job, with what rpcrotor must reach in it.
type row struct {
	name, target string
	job          job
	scheme       string        // https, unless it is set
	distances    []float64     // the round trip of each endpoint, as a multiple of the first's
	blocks       time.Duration // the time between them
	heavy        bool          // it keeps the processors busy, so it runs alone
	// before is called before the client starts, and atStart once it has warmed up.
	before, atStart func(*world)
	describe        func(result) string
	meets           func(ours, ethclient result) bool
}

const (
	quietGap                     = 3 * time.Second
	subscriptions, subscribedFor = 20, 15 * time.Second
)

var (
	near      = []float64{1, 1, 1}
	farSpares = []float64{1, 3, 5}
	quietRead = job{Work: watch, Warm: 4, WarmGap: quietGap, Calls: 16, Gap: quietGap, Deadline: 10 * time.Second}
	following = job{Work: subscribe, Calls: subscriptions, Deadline: subscribedFor}
)

func burst(w work, calls int) job {
	return job{Work: w, Warm: 30, WarmGap: 50 * time.Millisecond, Calls: calls, Deadline: 30 * time.Second}
}

func describeQuiet(r result) string {
	return fmt.Sprintf("%.0f ms, %.2f billed", r.mean(), r.billedEach())
}

func meetsQuietRead(ours, ethclient result) bool {
	return ours.allGood() && ours.mean() <= 1.1*ethclient.mean() && ours.billedEach() <= 2.25 && ours.staleness() == 0
}

func describeLogs(r result) string {
	billed, delay, whole := r.delivery()
	text := fmt.Sprintf("%.2f billed a block, logs after %.0f ms", billed, delay)
	if !whole {
		text += ", some missing"
	}
	return text
}

var rows = []row{
	{
		name: "A send every 3 s", target: "1.1x ethclient's time", distances: near, blocks: time.Second,
		job:      job{Work: send, Warm: 4, WarmGap: quietGap, Calls: 16, Gap: quietGap, Deadline: 10 * time.Second},
		describe: describeQuiet,
		meets:    func(ours, ethclient result) bool { return ours.allGood() && ours.mean() <= 1.1*ethclient.mean() },
	},
	{
		name: "A read every 3 s, with spares 3 and 5 times as far", target: "1.1x the time, 2.25 billed",
		job: quietRead, distances: farSpares, blocks: time.Second, describe: describeQuiet, meets: meetsQuietRead,
	},
	{
		name: "The same, and one spare hangs", target: "the same",
		job: quietRead, distances: farSpares, blocks: time.Second, describe: describeQuiet, meets: meetsQuietRead,
		before: func(w *world) { w.chain.Endpoints[1].Set(providertest.Hang()) },
	},
	{
		name: "The same, and the first URL freezes", target: "still fresh: 3 blocks at most",
		job: quietRead, distances: farSpares, blocks: time.Second,
		atStart:  func(w *world) { w.chain.Endpoints[0].Set(providertest.Lag()) },
		describe: func(r result) string { return fmt.Sprintf("up to %d blocks stale", r.staleness()) },
		meets:    func(ours, _ result) bool { return ours.allGood() && ours.staleness() <= 3 },
	},
	{
		name: "20 log subscriptions, a block every 250 ms, by polling", target: "2.5 billed a block",
		job: following, distances: near, blocks: 250 * time.Millisecond, describe: describeLogs,
		meets: func(ours, _ result) bool {
			billed, _, whole := ours.delivery()
			return whole && billed <= 2.5
		},
	},
	{
		name: "The same over WebSocket", target: "1.25 billed, one round trip after the head", scheme: "wss",
		job: following, distances: near, blocks: 250 * time.Millisecond, describe: describeLogs,
		meets: func(ours, ethclient result) bool {
			const processing = 10 // ms
			billed, delay, whole := ours.delivery()
			_, pushed, _ := ethclient.delivery()
			return whole && billed <= 1.25 && delay <= pushed+ours.roundTrip+processing
		},
	},
	{
		name: "800 reads of one header and one balance, at a block hash", target: "10 billed",
		job: burst(repeat, 800), distances: near, blocks: 2 * time.Second, heavy: true,
		describe: func(r result) string { return fmt.Sprintf("%d%% good, %d billed", r.goodPercent(), r.billed) },
		meets:    func(ours, _ result) bool { return ours.allGood() && ours.billed <= 10 },
	},
	{
		name: "2,000 contract reads at one block", target: "20 billed, in 4 round trips",
		job: burst(contract, 2000), distances: near, blocks: 2 * time.Second, heavy: true,
		describe: func(r result) string {
			return fmt.Sprintf("%d%% good, %d billed, %.0f ms", r.goodPercent(), r.billed, r.elapsed())
		},
		meets: func(ours, _ result) bool {
			return ours.allGood() && ours.sameBlock() && ours.billed <= 20 && ours.elapsed() <= 4*ours.roundTrip
		},
	},
	{
		name: "60 calls a second on three plans of 25, with a burst of 5", target: "all good, p99 in 3 round trips, under 3% throttled",
		job:       job{Work: balance, Warm: 6, WarmGap: 500 * time.Millisecond, Calls: 1800, Gap: time.Second / 60, Deadline: 10 * time.Second, InTurn: true},
		distances: near, blocks: 2 * time.Second,
		before: func(w *world) {
			for _, e := range w.chain.Endpoints {
				e.Set(w.plan(25, 5))
			}
		},
		describe: func(r result) string {
			return fmt.Sprintf("%d%% good, p99 %.0f ms, %.1f%% throttled", r.goodPercent(), quantile(r.times(), 99), 100*float64(r.throttled)/float64(r.billed))
		},
		meets: func(ours, _ result) bool {
			return ours.allGood() && quantile(ours.times(), 99) <= 3*ours.roundTrip && float64(ours.throttled) < 0.03*float64(ours.billed)
		},
	},
	{
		name: "10,000 reads at once", target: "all good, twice as fast as ethclient, under 100 connections",
		job: burst(balance, 10_000), distances: near, blocks: 2 * time.Second, heavy: true,
		describe: func(r result) string {
			return fmt.Sprintf("%d%% good, %.1f s, %d connections", r.goodPercent(), r.elapsed()/1000, r.connections)
		},
		meets: func(ours, ethclient result) bool {
			return ours.allGood() && 2*ours.elapsed() <= ethclient.elapsed() && ours.connections < 100
		},
	},
	natRow("A NAT forgets the connections to the one URL; callers allow 2 s", "https"),
	natRow("A NAT forgets its WebSocket", "wss"),
}

func natRow(name, scheme string) row {
	return row{
		name: name, target: "working in 5 s", scheme: scheme, distances: near[:1], blocks: 2 * time.Second,
		job:     job{Work: balance, Warm: 10, WarmGap: 300 * time.Millisecond, Calls: 20, Gap: time.Second, Deadline: 2 * time.Second},
		atStart: func(w *world) { w.links[0].forget() },
		describe: func(r result) string {
			if math.IsInf(r.recovery(), 1) {
				return "failing after 20 s"
			}
			return fmt.Sprintf("working in %.1f s", r.recovery())
		},
		meets: func(ours, _ result) bool { return ours.recovery() <= 5 },
	}
}
