package provider_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/google/go-cmp/cmp"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// eachCall answers every call of a request with the result, or the error, that answer gives.
func eachCall(answer func(head uint64, params []byte) (string, *jsonrpc.Error)) fakenode.Script {
	return func(w http.ResponseWriter, r *fakenode.Request) {
		var replies []string
		for _, call := range r.Calls {
			result, failure := answer(r.Node.Head.Load(), call.Params)
			replies = append(replies, string(jsonrpc.AppendResponse(nil, call.ID, []byte(result), failure)))
		}
		r.Send(w, replies)
	}
}

// oddChain is a scripted chain whose nodes serve no receipts. As in fakenode, a block's hash is its number plus one.
type oddChain struct {
	skipped    []uint64       // heights that have no block
	skipError  *jsonrpc.Error // the answer for such a height; nil gives null
	empty      []uint64       // blocks with no log; the others have one
	bloom      types.Bloom    // of every block
	hashFilter *jsonrpc.Error // the answer to a filter with a blockHash, if that is refused
}

func (o oddChain) serve(w world) {
	w.all(getBlock, eachCall(o.block))
	w.all("eth_getBlockByHash", eachCall(o.block))
	w.all(getLogs, eachCall(o.logs))
}

func (o oddChain) atOrBefore(number uint64) uint64 {
	for slices.Contains(o.skipped, number) {
		number--
	}
	return number
}

func (o oddChain) block(head uint64, params []byte) (string, *jsonrpc.Error) {
	number := o.atOrBefore(head)
	if hash, ok := dialect.Hash(jsonrpc.Param(params, 0)); ok {
		number = hash.Big().Uint64() - 1
	} else if asked, ok := dialect.Quantity(jsonrpc.Param(params, 0)); ok {
		number = asked
	}
	if number > head {
		return "null", nil
	}
	if slices.Contains(o.skipped, number) {
		return "null", o.skipError
	}
	const format = `{"number":"%#x","hash":"%#064x","parentHash":"%#064x","logsBloom":"%#x","gasUsed":"0x5208","transactions":["%#064[2]x"]}`
	return fmt.Sprintf(format, number, number+1, o.atOrBefore(number-1)+1, o.bloom[:]), nil
}

func (o oddChain) logs(head uint64, params []byte) (string, *jsonrpc.Error) {
	filter := jsonrpc.Param(params, 0)
	from, _ := dialect.Quantity(jsonrpc.Field(filter, "fromBlock"))
	to, _ := dialect.Quantity(jsonrpc.Field(filter, "toBlock"))
	if hash, ok := dialect.Hash(jsonrpc.Field(filter, "blockHash")); ok {
		if o.hashFilter != nil {
			return "", o.hashFilter
		}
		from = hash.Big().Uint64() - 1
		to = from
	}
	var logs [][]byte
	for _, number := range o.withLogs(from, min(to, head)) {
		one, _ := jsonrpc.Elements(fakenode.LogsOf(number, number))
		logs = append(logs, one...)
	}
	return string(jsonrpc.List(logs)), nil
}

// withLogs lists the blocks of a range that have a log.
func (o oddChain) withLogs(from, to uint64) (numbers []uint64) {
	for number := from; number <= to; number++ {
		if !slices.Contains(o.skipped, number) && !slices.Contains(o.empty, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// expectStream follows the logs from one block to another, and fails the test unless they are the chain's.
func (o oddChain) expectStream(t *testing.T, c *provider.Client, from, to uint64) {
	t.Helper()
	q := ethereum.FilterQuery{FromBlock: new(big.Int).SetUint64(from), Addresses: []common.Address{someone}}
	var got []uint64
	for step, err := range c.FollowLogs(within(t, 2*time.Minute), q, provider.Checkpoint{}) {
		if err != nil {
			t.Fatalf("expected a stream through block %d, got the logs of %v and then: %v", to, got, err)
		}
		for _, log := range step.Logs {
			if log.BlockNumber <= to {
				got = append(got, log.BlockNumber)
			}
		}
		if step.Through.Number >= to {
			break
		}
	}
	expect.Equal(t, "difference in the blocks that gave a log", cmp.Diff(o.withLogs(from, to), got), "")
}

// waysToSkip are the answers that nodes give for a height with no block.
var waysToSkip = map[string]*jsonrpc.Error{
	"null":  nil,
	"error": {Code: 12, Message: "requested epoch was a null round"},
}

func TestLogStreamsPassSkippedHeights(t *testing.T) {
	for way, skipError := range waysToSkip {
		for name, tc := range map[string]struct {
			from    uint64
			skipped []uint64
		}{
			"in new blocks":         {100, []uint64{102, 105, 106, 107, 108, 109}},
			"in recent history":     {60, []uint64{61, 75, 76, 91}},
			"just before the start": {90, []uint64{88, 89}},
			"at the start":          {90, []uint64{90}},
		} {
			t.Run(way+", "+name, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, w world) {
					chain := oddChain{skipped: tc.skipped, skipError: skipError}
					chain.serve(w)
					w.mine(time.Second, 0, 1)
					c := w.dial()
					chain.expectStream(t, c, tc.from, 112)
					expectNobodyCaught(t, c)
				})
			})
		}
	}
}

func TestBlockStreamsPassSkippedHeights(t *testing.T) {
	for way, skipError := range waysToSkip {
		t.Run(way, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				oddChain{skipped: []uint64{101, 104, 105}, skipError: skipError}.serve(w)
				var got []uint64
				for block, err := range w.dial().FollowBlocks(within(t, time.Minute)) {
					expect.OK(t, err)
					got = append(got, block.Number)
					if block.Number >= 108 {
						break
					}
					w.setHeads(108)
				}
				expect.Equal(t, "blocks", fmt.Sprint(got), "[100 102 103 106 107 108]")
			})
		})
	}
}

func TestStreamsWorkWhereBlockHashFiltersAreRefused(t *testing.T) {
	for name, refusal := range map[string]*jsonrpc.Error{
		"as a bad argument":    {Code: -32602, Message: "invalid argument 0: unknown field blockHash"},
		"as unsupported":       {Code: -32000, Message: "filtering by block hash is not supported"},
		"as an internal error": {Code: -32603, Message: "internal error"},
		"in unknown words":     {Code: -32000, Message: "give two heights"},
	} {
		for _, nodes := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, %d endpoints", name, nodes), func(t *testing.T) {
				inBubble(t, nodes, func(t *testing.T, w world) {
					chain := oddChain{hashFilter: refusal, empty: []uint64{103}}
					chain.serve(w)
					w.mine(time.Second, []int{0, 1}[:nodes]...)
					c := w.dial()
					chain.expectStream(t, c, 98, 110)
					expectNobodyCaught(t, c)
				})
			})
		}
	}
}

func TestABloomNeitherSkipsABlockNorStallsAStream(t *testing.T) {
	for name, bloom := range map[string]types.Bloom{
		"zero": {},
		"full": types.BytesToBloom(slices.Repeat([]byte{0xff}, types.BloomByteLength)),
	} {
		for _, nodes := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, %d endpoints", name, nodes), func(t *testing.T) {
				inBubble(t, nodes, func(t *testing.T, w world) {
					chain := oddChain{bloom: bloom, empty: []uint64{99, 102, 103, 110}}
					chain.serve(w)
					w.mine(time.Second, []int{0, 1}[:nodes]...)
					c := w.dial()
					chain.expectStream(t, c, 98, 110)
					expectNobodyCaught(t, c)
				})
			})
		}
	}
}

func TestAZeroBloomDoesNotVouchForAStreamsEmptyList(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		var chain oddChain
		chain.serve(w)
		c := w.dial()
		chain.expectStream(t, c, 90, 100) // the first endpoint earns trust

		w.Nodes[0].On(getLogs, fakenode.Result("[]"))
		w.mine(time.Second, 0, 1)
		chain.expectStream(t, c, 101, 110)
		expect.Equal(t, "checks that the first endpoint failed", fmt.Sprint(caught(c, 0)), "[missing_logs]")
	})
}

func TestZeroBloomsDoNotHideALoneEndpointsMissingLogs(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 3)
	bloom := regexp.MustCompile(`"logsBloom":"0x[0-9a-f]+"`)
	zero := []byte(`"logsBloom":"0x` + strings.Repeat("00", types.BloomByteLength) + `"`)
	zeroBlooms := providertest.Rewrite(func(_ string, _, result json.RawMessage) json.RawMessage {
		return bloom.ReplaceAllLiteral(result, zero)
	})
	chain.Endpoints[0].Set(zeroBlooms, providertest.HideLogs())
	want := canonical(t, chain)
	q := between(2, 4)
	for _, log := range want {
		q.Addresses = append(q.Addresses, log.Address)
	}
	logs, err := dial(t, chain.URLs()).FilterLogs(t.Context(), q)
	expect.OK(t, err)
	expect.Equal(t, "difference", cmp.Diff(want, logs), "")
}

func TestASplitRangeMayEndAtASkippedHeight(t *testing.T) {
	for way, skipError := range waysToSkip {
		t.Run(way, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				chain := oddChain{skipped: []uint64{90}, skipError: skipError}
				chain.serve(w)
				w.all(getLogs, refusingRanges(10, fakenode.Error(-32602, "block range too large"), eachCall(chain.logs)))
				logs, err := w.dial().FilterLogs(t.Context(), between(51, 90))
				expect.OK(t, err)
				expect.Equal(t, "logs", len(logs), 39)
			})
		})
	}
}

func TestLogStreamsPassLongRunsOfSkippedHeights(t *testing.T) {
	for way, skipError := range waysToSkip {
		for name, tc := range map[string]struct{ from, firstSkipped, lastSkipped uint64 }{
			"9 before the start": {90, 81, 89},
			"32 in history":      {40, 40, 71},
		} {
			t.Run(way+", "+name, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, w world) {
					chain := oddChain{skipError: skipError}
					for number := tc.firstSkipped; number <= tc.lastSkipped; number++ {
						chain.skipped = append(chain.skipped, number)
					}
					chain.serve(w)
					w.mine(time.Second, 0, 1)
					chain.expectStream(t, w.dial(), tc.from, 112)
				})
			})
		}
	}
}
