package provider_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const getLogs = "eth_getLogs"

// ranged serves perBlock logs for each block, up to the node's head without a
// word, and refuses over limit blocks with a hint that is wrong.
func ranged(limit, perBlock uint64, refusals *atomic.Int64) fakenode.Script {
	method, _ := dialect.Ethereum.Method(getLogs)
	return func(w http.ResponseWriter, r *fakenode.Request) {
		t := method.Target(r.Calls[0].Params)
		if t.At == dialect.AtLatest {
			t.Number = r.Node.Head.Load()
		}
		if t.Number-t.First >= limit {
			refusals.Add(1)
			fakenode.Error(-32602, fmt.Sprintf("block range is limited to %d blocks", 10*limit))(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":[ `, r.Calls[0].ID)
		for i := t.First * perBlock; i < (min(t.Number, r.Node.Head.Load())+1)*perBlock; i++ {
			comma := ","[min(i-t.First*perBlock, 1)^1:]
			_, _ = fmt.Fprintf(w, `%s{"address":"%#040[2]x","topics":["%#064[2]x","%#064[2]x","%#064[2]x"],"data":"%#064[2]x","blockNumber":"%#[3]x","blockHash":"%#064[3]x","transactionHash":"%#064[2]x","logIndex":"%#[2]x"}`, comma, i, i/perBlock)
		}
		_, _ = fmt.Fprint(w, "]}")
	}
}

func between(from, to int64) ethereum.FilterQuery {
	return ethereum.FilterQuery{FromBlock: big.NewInt(from), ToBlock: big.NewInt(to)}
}

func expectRun(t testing.TB, logs []types.Log, first, count uint) {
	t.Helper()
	expect.Equal(t, "logs", uint(len(logs)), count)
	for i, l := range logs {
		if l.Index != first+uint(i) {
			t.Fatalf("log %d stands where %d should", l.Index, first+uint(i))
		}
	}
}

func TestLogsOverAnyRangeComeWhole(t *testing.T) {
	for _, limit := range []uint64{1, 10, 100, 2000} {
		inBubble(t, 2, func(t *testing.T, w world) {
			var refusals atomic.Int64
			for i, n := range w.Nodes {
				n.Head.Store(2500)
				n.On(getLogs, fakenode.After(time.Millisecond, ranged(limit*uint64(3-2*i), 1, &refusals)))
			}
			c := w.dial()
			logs, err := c.FilterLogs(t.Context(), ethereum.FilterQuery{})
			expect.OK(t, err)
			expectRun(t, logs, 0, 2501)

			w.Break(0, fakenode.ErrRefused) // the other has a lower limit
			var raw json.RawMessage
			expect.OK(t, c.CallContext(t.Context(), &raw, getLogs, map[string]string{"fromBlock": "0x7", "toBlock": "0x9c0"}))
			expect.OK(t, json.Unmarshal(raw, &logs))
			expectRun(t, logs, 7, 0x9c0-6)
			expect.Between(t, fmt.Sprint("refusals at a limit of ", limit), int(refusals.Load()), 1, 40+w.total(getLogs)/8)
		})
	}
}

// Reported case 3, in pieces.
func TestPiecesGoOnlyToEndpointsThatHaveThem(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[1].Head.Store(80)
		w.all(getLogs, ranged(10, 1, new(atomic.Int64)))
		c := w.dial()
		logs, err := c.FilterLogs(t.Context(), between(50, 90))
		expect.OK(t, err)
		expectRun(t, logs, 50, 41)

		w.Break(0, fakenode.ErrRefused)
		before := w.Nodes[1].Calls(getLogs)
		logs, err = c.FilterLogs(within(t, time.Minute), between(85, 90))
		expect.Equal(t, "class", provider.ClassOf(err), rotation.Behind)
		expect.Equal(t, "logs and requests", len(logs)+w.Nodes[1].Calls(getLogs)-before, 0)
		logs, err = c.FilterLogs(within(t, time.Minute), between(50, 90))
		expect.Equal(t, "an error in place of a short list", err != nil && logs == nil, true)
	})
}

func TestScanYieldsEveryBlockOnceAndStopsWhenTold(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.Nodes[0].Head.Store(3000)
		w.all(getLogs, ranged(700, 10, new(atomic.Int64)))
		c := w.dial()
		var logs []types.Log
		next, progress := uint64(5), 0.0
		for page, err := range c.ScanLogs(t.Context(), ethereum.FilterQuery{FromBlock: big.NewInt(5)}) {
			expect.OK(t, err)
			expect.Equal(t, "first block of a page", page.From, next)
			expect.Between(t, "logs in a page", len(page.Logs), 1, 4100)
			next, progress, logs = page.To+1, page.Progress(), append(logs, page.Logs...)
		}
		expectRun(t, logs, 50, 29960)
		expect.Equal(t, "progress", progress, 1)

		before := w.total(getLogs)
		for _, err := range c.ScanLogs(t.Context(), between(0, 3000)) {
			expect.OK(t, err)
			break
		}
		expect.Equal(t, "requests", w.total(getLogs)-before, 1)
	})
}

func TestPiecesFromTwoBranchesAreNotJoined(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var branch atomic.Int64
		w.all(getLogs, ranged(10, 1, new(atomic.Int64)))
		w.all("eth_getBlockByNumber", func(rw http.ResponseWriter, r *fakenode.Request) {
			fakenode.Result(fmt.Sprintf(`{"number":"0x64","hash":"%#064x"}`, branch.Add(1)))(rw, r)
		})
		_, err := w.dial().FilterLogs(t.Context(), between(60, 100))
		expect.Is(t, err, provider.ErrReorg)
	})
}

// The servers run in this process, so the figure includes them.
//
//	go test ./provider -run '^$' -bench MillionLogs -benchtime 1x
func BenchmarkMillionLogs(b *testing.B) {
	s := serveNodes(b, "HTTP1", 3)
	for i, limit := range []uint64{100, 10_000, 500} {
		s.nodes[i].Head.Store(100_000)
		s.nodes[i].On(getLogs, ranged(limit, 20, new(atomic.Int64)))
	}
	c := s.dial(b)
	for b.Loop() {
		var seen uint
		var peak uint64
		for page, err := range c.ScanLogs(b.Context(), between(0, 49_999)) {
			expect.OK(b, err)
			expectRun(b, page.Logs, seen, uint(page.To-page.From+1)*20)
			seen += uint(len(page.Logs))
			for _, n := range s.nodes[:int(page.Progress()*2.9)] { // each serves a third
				n.On(fakenode.Any, fakenode.Cut)
				n.On(getLogs, nil)
			}
			held := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
			metrics.Read(held)
			peak = max(peak, held[0].Value.Uint64())
		}
		expect.Equal(b, "logs", seen, 1_000_000)
		b.ReportMetric(float64(peak>>20), "peak-MiB")
	}
}

func TestAnUnknownErrorDoesNotStopASplit(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].On(getLogs, fakenode.Error(-32000, "that will not do"))
		w.Nodes[1].On(getLogs, ranged(10, 1, new(atomic.Int64)))
		logs, err := w.dial().FilterLogs(t.Context(), between(0, 99))
		expect.OK(t, err)
		expectRun(t, logs, 0, 100)
	})
}
