package provider_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/google/go-cmp/cmp"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// failing answers each request that names the method with an error.
func failing(method string, code int, message string) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if bytes.Contains(body, []byte(`"`+method+`"`)) {
				_, _ = w.Write(jsonrpc.AppendResponse(nil, jsonrpc.Field(body, "id"), nil, &jsonrpc.Error{Code: code, Message: message}))
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, r)
		})
	})
}

// editing changes the method's results, as values of type T.
func editing[T any](method string, edit func(T) T) providertest.Fault {
	return providertest.Rewrite(func(asked string, _, result json.RawMessage) json.RawMessage {
		var value T
		if asked != method || jsonrpc.IsNull(result) || json.Unmarshal(result, &value) != nil {
			return result
		}
		return json.RawMessage(asJSON(edit(value)))
	})
}

func setting(method string, members map[string]any) providertest.Fault {
	return editing(method, func(object map[string]any) map[string]any {
		maps.Copy(object, members)
		return object
	})
}

// followAll returns the logs that a stream gives, from the first block to the head.
func followAll(t *testing.T, chain *providertest.Chain, c *provider.Client) (held []types.Log) {
	head, err := chain.Truth.BlockNumber(t.Context())
	expect.OK(t, err)
	for step, err := range c.FollowLogs(within(t, time.Minute), ethereum.FilterQuery{FromBlock: common.Big1}, provider.Checkpoint{}) {
		expect.OK(t, err)
		held = apply(t, held, step.Logs...)
		if step.Through.Number >= head {
			break
		}
	}
	return held
}

func TestANewBlockDuringAComparisonBlamesNobody(t *testing.T) {
	t.Parallel()
	for _, endpoints := range []int{1, 3} {
		chain := withHistory(t, endpoints, 8) // 32 logs are a round count
		var mining sync.Mutex
		for _, e := range chain.Endpoints {
			e.Set(editing(getLogs, func(logs json.RawMessage) json.RawMessage {
				mining.Lock()
				defer mining.Unlock()
				emit(t, chain, 0)
				chain.Mine()
				return logs
			}))
		}
		c := dial(t, chain.URLs(), patient) // a hedge that lost could mine after the test has ended
		logs, err := c.FilterLogs(t.Context(), ethereum.FilterQuery{})
		expect.OK(t, err)
		expect.Equal(t, "difference", cmp.Diff(canonical(t, chain)[:max(len(logs), 32)], logs), "")
		expectNobodyCaught(t, c)
	}
}

func TestRangesThatNameATagAreCompared(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 33)
	chain.Endpoints[0].Set(providertest.HideLogs())
	latest, finalized := int64(rpc.LatestBlockNumber), int64(rpc.FinalizedBlockNumber)
	for _, q := range []ethereum.FilterQuery{blocksFrom(2, finalized), blocksFrom(2, latest), blocksFrom(finalized, latest), blocksFrom(latest, latest)} {
		want, err := chain.Truth.FilterLogs(t.Context(), q)
		expect.OK(t, err)
		logs, err := dial(t, chain.URLs()).FilterLogs(t.Context(), q)
		expect.OK(t, err)
		expect.Between(t, fmt.Sprint("logs from ", q.FromBlock, " to ", q.ToBlock), len(logs), max(len(want), 1), len(want))
	}
}

func TestAStreamTakesSingleReceiptsIfThoseOfABlockFail(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 1)
	for _, code := range []int{-32601, -32603} {
		chain.Endpoints[0].Set(providertest.HideLogs(), failing("eth_getBlockReceipts", code, "no"))
		expect.Equal(t, "logs", len(followAll(t, chain, dial(t, chain.URLs()))), 4)
	}
}

func TestAStreamsHistoryWaitsForTheSecondEndpoint(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 0)
	for block := range 60 {
		if block == 3 { // the sample of blocks passes it over
			emit(t, chain, 0)
		}
		chain.Mine()
	}
	chain.Endpoints[0].Set(providertest.HideLogs())
	chain.Endpoints[1].Set(failing(getLogs, -32005, "rate limit exceeded"))
	defer time.AfterFunc(time.Second, chain.Endpoints[1].Heal).Stop()
	expect.Equal(t, "logs", len(followAll(t, chain, dial(t, chain.URLs()))), 2)
}

func TestALoneEndpointsEmptyIndexShowsWhateverTheFilter(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 20)
	chain.Endpoints[0].Set(providertest.HideLogs())
	q := blocksFrom(2, 21)
	q.Topics = [][]common.Hash{{common.BigToHash(big.NewInt(3))}} // of one block, which the sample passes over
	logs, err := dial(t, chain.URLs()).FilterLogs(t.Context(), q)
	expect.OK(t, err)
	expect.Equal(t, "logs", len(logs), 2)
}

func TestADisputeIsDecidedByTheBlocksReceipts(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 3)
	invented := editing(getLogs, func(logs []types.Log) []types.Log {
		extra := logs[len(logs)-1]
		extra.TxHash, extra.TxIndex, extra.Index = common.Hash{9}, 2, 4
		return append(logs, extra)
	})
	bareReceipts := setting("eth_getTransactionReceipt", map[string]any{"logs": []int{}, "logsBloom": types.Bloom{}})
	for want, faults := range map[string][]providertest.Fault{"[false_logs]": {invented}, "[missing_logs]": {providertest.HideLogs(), bareReceipts}} {
		for liar := range 2 {
			chain.Endpoints[liar].Set(faults...)
			chain.Endpoints[1-liar].Heal()
			c := dial(t, chain.URLs())
			logs, err := c.FilterLogs(t.Context(), blocksFrom(2, 4))
			expect.OK(t, err)
			expect.Equal(t, "logs", len(logs), 12)
			expect.Equal(t, "checks that the liar, and the other, failed", fmt.Sprint(caught(c, liar), caught(c, 1-liar)), want+" []")
		}
	}
}

func TestAShortListIsNoQuirkOfALoneEndpoint(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 1)
	chain.Endpoints[0].Set(corrupting("eth_getBlockByNumber", corruptions["drop last"]))
	_, err := dial(t, chain.URLs()).BlockByNumber(t.Context(), common.Big2)
	expect.Equal(t, "class of a short block", provider.ClassOf(err), rotation.Invalid)

	chain.Endpoints[0].Set(corrupting("eth_getBlockReceipts", corruptions["drop last"]))
	receipts := make(chan []*types.Receipt)
	sub, err := dial(t, chain.URLs()).SubscribeTransactionReceipts(t.Context(), nil, receipts)
	expect.OK(t, err)
	emit(t, chain, 0)
	emit(t, chain, 1)
	chain.Mine()
	expect.Equal(t, "streamed receipts", len(receive(t, receipts, sub)), 2)
}

func TestEmptyReceiptsForATagAreReadElsewhere(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 1)
	chain.Endpoints[0].Set(corrupting("eth_getBlockReceipts", corruptions["empty"]))
	receipts, err := dial(t, chain.URLs()).BlockReceipts(t.Context(), rpc.BlockNumberOrHashWithNumber(rpc.LatestBlockNumber))
	expect.OK(t, err)
	expect.Equal(t, "receipts", len(receipts), 2)
}

func TestAHeaderThatHidesItsTransactionsIsRefused(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 3)
	hollow := map[string]any{
		"receiptsRoot": types.EmptyReceiptsHash, "transactionsRoot": types.EmptyTxsHash, "gasUsed": "0x0", "transactions": []int{},
		"logsBloom": types.Bloom{}, "difficulty": nil, // without which its hash cannot be computed
	}
	chain.Endpoints[0].Set(setting("eth_getBlockByNumber", hollow), setting("eth_getBlockByHash", hollow))
	expect.Equal(t, "streamed logs", len(followAll(t, chain, dial(t, chain.URLs()))), 12)
	_, err := dial(t, chain.Endpoints[0].URL, provider.WithProofs()).FilterLogs(t.Context(), blocksFrom(2, 4))
	expect.Is(t, err, provider.ErrUnprovable)
}

func TestResultsAreBoundToTheirTransactions(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 1)
	want := canonical(t, chain)
	first, second := want[0].TxHash, want[2].TxHash
	swap := strings.NewReplacer(first.Hex(), second.Hex(), second.Hex(), first.Hex())
	chain.Endpoints[0].Set(
		editing("eth_getBlockReceipts", func(receipts json.RawMessage) json.RawMessage { return json.RawMessage(swap.Replace(string(receipts))) }),
		setting("eth_getTransactionByHash", map[string]any{"input": "0x"}),
	)
	expect.Equal(t, "difference of the streamed logs", cmp.Diff(want, followAll(t, chain, dial(t, chain.URLs()))), "")
	receipt, err := dial(t, chain.URLs(), provider.WithProofs()).TransactionReceipt(t.Context(), second)
	expect.OK(t, err)
	expect.Equal(t, "index of the proven receipt", receipt.TransactionIndex, 1)
	tx, _, err := dial(t, chain.URLs()).TransactionByHash(t.Context(), first)
	expect.OK(t, err)
	expect.Equal(t, "hash of the transaction", tx.Hash(), first)
}

func TestANullIsNotRememberedWhileAnEndpointFails(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 4, 1)
	hash := canonical(t, chain)[0].TxHash
	for _, e := range chain.Endpoints[:3] {
		e.Set(providertest.PruneIndex())
	}
	chain.Endpoints[3].Set(failing("eth_getTransactionReceipt", -32603, "internal error"))
	c := dial(t, chain.URLs(), patient)
	_, err := c.TransactionReceipt(t.Context(), hash)
	expect.Is(t, err, ethereum.NotFound)
	chain.Endpoints[3].Heal()
	_, err = c.TransactionReceipt(t.Context(), hash)
	expect.OK(t, err)
}
