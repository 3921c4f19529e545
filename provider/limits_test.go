package provider_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	rangeWordings = []string{
		"maximum [from, to] blocks distance: 10",
		"please limit the query to at most 1000 blocks",
		"Maximum allowed number of requested blocks is 10",
		"response size should not greater than 2097152 bytes",
	}
	batchWordings = []string{
		"too many RPC calls in batch request",
		"Batch request amount 30 exceeds max 10",
		"Batch requests are disabled",
	}
)

// unknownWords is a refusal that no rule knows.
const unknownWords = "that is more than we care to do"

func rangeOf(params []byte) dialect.Target {
	method, _ := dialect.Ethereum.Method(getLogs)
	return method.Target(params)
}

// refusingRanges refuses a range of over limit blocks.
func refusingRanges(limit uint64, refuse, answer fakenode.Script) fakenode.Script {
	return func(w http.ResponseWriter, r *fakenode.Request) {
		if asked := rangeOf(r.Calls[0].Params); asked.Number-asked.First >= limit {
			refuse(w, r)
			return
		}
		answer(w, r)
	}
}

// cuttingAt serves one log for each block, and silently drops all but the first count of a list.
func cuttingAt(count uint64) fakenode.Script {
	return eachCall(func(_ uint64, params []byte) (string, *jsonrpc.Error) {
		asked := rangeOf(params)
		return string(fakenode.LogsOf(asked.First, min(asked.Number, asked.First+count-1))), nil
	})
}

func expectLogPerBlock(t *testing.T, logs []types.Log, from, to uint64) {
	t.Helper()
	expect.Equal(t, "logs", uint64(len(logs)), to-from+1)
	for i, log := range logs {
		if want := from + uint64(i); log.BlockNumber != want {
			t.Fatalf("log %d is of block %d, want block %d", i, log.BlockNumber, want)
		}
	}
}

func TestVendorsLimitsAreKnownByTheirWords(t *testing.T) {
	for _, words := range slices.Concat(rangeWordings, batchWordings) {
		t.Run(words, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				w.all(getLogs, fakenode.Error(-32000, words))
				_, err := w.dial().FilterLogs(t.Context(), between(90, 90))
				expect.Equal(t, "class", provider.ClassOf(err), rotation.TooLarge)
			})
		})
	}
}

func TestARefusedRangeIsTriedSmaller(t *testing.T) {
	refusals := map[string]fakenode.Script{
		"unknown words":                   fakenode.Error(-32000, unknownWords),
		"unknown words as bad parameters": fakenode.Error(-32602, unknownWords),
		"unknown words as a server error": fakenode.Error(-32603, unknownWords),
		"unknown words at status 400":     fakenode.Body(http.StatusBadRequest, unknownWords),
	}
	for _, words := range rangeWordings {
		refusals[words] = fakenode.Error(-32000, words)
	}
	for name, refuse := range refusals {
		for _, nodes := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, %d endpoints", name, nodes), func(t *testing.T) {
				inBubble(t, nodes, func(t *testing.T, w world) {
					w.all(getLogs, refusingRanges(10, refuse, cuttingAt(1000)))
					logs, err := w.dial().FilterLogs(t.Context(), between(11, 90))
					expect.OK(t, err)
					expectLogPerBlock(t, logs, 11, 90)
				})
			})
		}
	}
}

func TestARangeThatIsRefusedAtAnySizeFailsSoon(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all(getLogs, fakenode.Error(-32000, unknownWords))
		_, err := w.dial().FilterLogs(t.Context(), between(11, 90))
		expect.Says(t, err, unknownWords)
		expect.Equal(t, "calls, for the range and for one block", w.total(getLogs), 2)
	})
}

func TestARefusedBatchIsTriedSmaller(t *testing.T) {
	for _, words := range slices.Concat(batchWordings, []string{unknownWords}) {
		for _, limit := range []int{0, 10} {
			t.Run(fmt.Sprintf("%s, over %d", words, limit), func(t *testing.T) {
				inBubble(t, 1, func(t *testing.T, w world) {
					var requests, refusals atomic.Int64
					refuse := fakenode.Body(http.StatusOK, `{"jsonrpc":"2.0","id":null,"error":{"code":-32014,"message":"`+words+`"}}`)
					c := w.dial()
					w.all(getBalance, taking(limit, refuse, &requests, &refusals))
					batch := balances(30)
					expect.OK(t, c.BatchCallContext(t.Context(), batch))
					expectOwnBalances(t, batch)
					expect.Between(t, "refusals", refusals.Load(), 1, 10)
				})
			})
		}
	}
}

func TestAListThatIsCutOffAtAFixedCountComesWhole(t *testing.T) {
	for name, tc := range map[string]struct {
		count uint64
		nodes int
	}{
		"a round count at one endpoint":   {100, 1},
		"an odd count at one endpoint":    {37, 1},
		"a round count at both endpoints": {100, 2},
		"a power of two at both":          {64, 2},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, tc.nodes, func(t *testing.T, w world) {
				w.setHeads(1000)
				w.all(getLogs, cuttingAt(tc.count))
				c := w.dial()
				logs, err := c.FilterLogs(t.Context(), between(101, 400))
				expect.OK(t, err)
				expectLogPerBlock(t, logs, 101, 400)
				expect.Equal(t, "checks that the first endpoint failed", fmt.Sprint(caught(c, 0)), "[missing_logs]")
			})
		})
	}
}

func TestATrustedEndpointsRoundCountIsChecked(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.setHeads(1000)
		w.all(getLogs, cuttingAt(100))
		c := w.dial()
		for block := range int64(4) {
			_, err := c.FilterLogs(t.Context(), between(block+1, block+5))
			expect.OK(t, err)
		}
		logs, err := c.FilterLogs(t.Context(), between(101, 250))
		expect.OK(t, err)
		expectLogPerBlock(t, logs, 101, 250)
	})
}

func TestAWholeListOfARoundCountRaisesNoAlarm(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.setHeads(1000)
		w.all(getLogs, cuttingAt(1000))
		c := w.dial()
		logs, err := c.FilterLogs(t.Context(), between(101, 200))
		expect.OK(t, err)
		expectLogPerBlock(t, logs, 101, 200)
		expectNobodyCaught(t, c)
	})
}

func TestAnOddCountThatComesTwiceIsChecked(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.setHeads(1000)
		w.all(getLogs, cuttingAt(37))
		c := w.dial()
		_, err := c.FilterLogs(t.Context(), between(1, 37))
		expect.OK(t, err)
		logs, err := c.FilterLogs(t.Context(), between(101, 200))
		expect.OK(t, err)
		expectLogPerBlock(t, logs, 101, 200)
	})
}
