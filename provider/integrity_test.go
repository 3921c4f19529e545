package provider_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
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

// corruptions spoil a list. Each is given one of at least two elements.
var corruptions = map[string]func([][]byte) [][]byte{
	"empty":      func([][]byte) [][]byte { return nil },
	"drop first": func(list [][]byte) [][]byte { return list[1:] },
	"drop last":  func(list [][]byte) [][]byte { return list[:len(list)-1] },
	"repeat":     func(list [][]byte) [][]byte { return append(list, list[len(list)-1]) },
	"reorder":    func(list [][]byte) [][]byte { return append(list[1:], list[0]) },
}

// corrupt spoils a result that is a list, or the list of transactions or logs in it.
func corrupt(result []byte, how func([][]byte) [][]byte) []byte {
	for _, part := range [][]byte{result, jsonrpc.Field(result, "transactions"), jsonrpc.Field(result, "logs")} {
		if list, _ := jsonrpc.Elements(part); len(list) > 1 {
			return bytes.Replace(result, part, jsonrpc.List(how(list)), 1)
		}
	}
	return result
}

func corrupting(method string, how func([][]byte) [][]byte) providertest.Fault {
	return providertest.Rewrite(func(asked string, _, result json.RawMessage) json.RawMessage {
		if asked == method {
			return corrupt(result, how)
		}
		return result
	})
}

// lying spoils half of the results: by a corruption, with a null, or with the answer to an earlier request.
func lying(seed uint64) providertest.Fault {
	var mu sync.Mutex
	random, earlier := rand.New(rand.NewPCG(seed, 3)), map[string]json.RawMessage{}
	kinds := []string{"empty", "drop first", "drop last", "repeat", "reorder"}
	return providertest.Rewrite(func(method string, _, result json.RawMessage) json.RawMessage {
		mu.Lock()
		defer mu.Unlock()
		switch n := random.IntN(16); {
		case method == "eth_chainId" || n >= 8 || earlier[method] == nil:
			earlier[method] = result
			return result
		case n < len(kinds):
			return corrupt(result, corruptions[kinds[n]])
		case n == len(kinds):
			return json.RawMessage("null")
		}
		return earlier[method]
	})
}

// withHistory mines blocks that each have two transactions, of two logs each.
func withHistory(t *testing.T, endpoints, blocks int) *providertest.Chain {
	chain := providertest.New(t, endpoints)
	for range blocks {
		emit(t, chain, 0)
		emit(t, chain, 1)
		chain.Mine()
	}
	return chain
}

func caught(c *provider.Client, endpoint int) (checks []string) {
	for _, catch := range c.Status().Endpoints[endpoint].Caught {
		checks = append(checks, catch.Check)
	}
	return checks
}

func asJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func blocksFrom(from, to int64) ethereum.FilterQuery {
	return ethereum.FilterQuery{FromBlock: big.NewInt(from), ToBlock: big.NewInt(to)}
}

// For a longer run: go test ./provider -run TestStreamsAreTrue -blocks 1000 -seed 2
func TestStreamsAreTrueWhileOneEndpointLies(t *testing.T) {
	for liar := range 3 {
		t.Run(fmt.Sprint("endpoint ", liar), func(t *testing.T) {
			overBoth(t, 3, func(t *testing.T, chain *providertest.Chain, c *provider.Client) {
				streamsAreTrue(t, chain, c, liar)
			})
		})
	}
}

func streamsAreTrue(t *testing.T, chain *providertest.Chain, c *provider.Client, liar int) {
	ctx := within(t, 5*time.Minute)
	logs, heads, receipts := make(chan types.Log, 1<<16), make(chan *types.Header, 1<<16), make(chan []*types.Receipt, 1<<16)
	logSub, err := c.SubscribeFilterLogs(ctx, ethereum.FilterQuery{}, logs)
	expect.OK(t, err)
	headSub, err := c.SubscribeNewHead(ctx, heads)
	expect.OK(t, err)
	receiptSub, err := c.SubscribeTransactionReceipts(ctx, nil, receipts)
	expect.OK(t, err)
	summaries := make(chan provider.BlockSummary, 1<<16)
	go func() {
		for b, err := range c.FollowBlocks(ctx) {
			if err == nil {
				summaries <- b
			}
		}
	}()
	receive(t, summaries, headSub)

	random, lies := rand.New(rand.NewPCG(*seed, uint64(liar))), lying(*seed)
	pace := time.NewTicker(40 * time.Millisecond)
	defer pace.Stop()
	last := uint64(*blocks / 3)
	for head := uint64(1); head < last; head = chain.Mine() {
		<-pace.C
		chain.Endpoints[liar].Set([][]providertest.Fault{{lies}, {lies}, {lies, providertest.Lag()}}[random.IntN(3)]...)
		for account := range random.IntN(4) {
			emit(t, chain, account)
		}
	}
	for number := uint64(2); number <= last; number++ {
		block, err := chain.Truth.BlockByNumber(ctx, new(big.Int).SetUint64(number))
		expect.OK(t, err)
		want, err := chain.Truth.BlockReceipts(ctx, rpc.BlockNumberOrHashWithHash(block.Hash(), false))
		expect.OK(t, err)
		expect.Equal(t, "header", receive(t, heads, headSub).Hash(), block.Hash())
		if len(want) > 0 {
			expect.Equal(t, "receipts", asJSON(receive(t, receipts, receiptSub)), asJSON(want))
		}
		hashes := []common.Hash{}
		for _, receipt := range want {
			hashes = append(hashes, receipt.TxHash)
			for _, log := range receipt.Logs {
				expect.Equal(t, "difference of a log", cmp.Diff(*log, receive(t, logs, logSub)), "")
			}
		}
		summary := receive(t, summaries, headSub)
		expect.Equal(t, "block", asJSON(summary), asJSON(provider.BlockSummary{Number: number, Hash: block.Hash(), Parent: block.ParentHash(), Transactions: hashes}))
	}
	expect.Equal(t, "logs beyond the true ones", len(logs), 0)
	for i := range chain.Endpoints {
		if i != liar {
			expect.Equal(t, "what a sound endpoint was caught at", fmt.Sprint(caught(c, i)), "[]")
		}
	}
}

// Sound receipts disagree with a spoilt list of transactions. That must not count with another fault as the chain's quirk.
func TestAWrongListOfTransactionsExcusesNoReceipts(t *testing.T) {
	for _, name := range []string{"repeat", "reorder", "drop first", "drop last", "read singly"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chain := providertest.New(t, 3)
			wrongLists := providertest.Rewrite(func(method string, params, result json.RawMessage) json.RawMessage {
				if strings.HasPrefix(method, "eth_getBlockBy") && bytes.Contains(params, []byte("false")) {
					return corrupt(result, corruptions["reorder"])
				}
				return result
			})
			for i, e := range chain.Endpoints {
				switch {
				case name == "read singly":
					e.Set(wrongLists, corrupting("eth_getBlockReceipts", corruptions["empty"]))
				case i == 2:
					e.Set(wrongLists, corrupting("eth_getBlockReceipts", corruptions[name]))
				default:
					e.Set(wrongLists)
				}
			}
			c := dial(t, chain.URLs())
			receipts := make(chan []*types.Receipt, 1)
			sub, err := c.SubscribeTransactionReceipts(t.Context(), nil, receipts)
			expect.OK(t, err)
			defer sub.Unsubscribe()
			for account := range 3 {
				emit(t, chain, account)
			}
			want, err := chain.Truth.BlockReceipts(t.Context(), rpc.BlockNumberOrHashWithNumber(rpc.BlockNumber(chain.Mine())))
			expect.OK(t, err)
			expect.Equal(t, "difference of the receipts", cmp.Diff(asJSON(want), asJSON(receive(t, receipts, sub))), "")
		})
	}
}

// waysToRead are the ways in which a raw call can enter the client.
var waysToRead = map[string]func(ctx context.Context, c *provider.Client, result *json.RawMessage, method string, args ...any) error{
	"raw": func(ctx context.Context, c *provider.Client, result *json.RawMessage, method string, args ...any) error {
		return c.CallContext(ctx, result, method, args...)
	},
	"inner client": func(ctx context.Context, c *provider.Client, result *json.RawMessage, method string, args ...any) error {
		return c.Client().CallContext(ctx, result, method, args...)
	},
	"batch": func(ctx context.Context, c *provider.Client, result *json.RawMessage, method string, args ...any) error {
		batch := []rpc.BatchElem{{Method: "eth_gasPrice", Result: new(string)}, {Method: method, Args: args, Result: result}}
		if err := c.BatchCallContext(ctx, batch); err != nil {
			return err
		}
		return batch[1].Error
	},
}

func TestASpoiltListIsReadElsewhere(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 3)
	for method, args := range map[string][]any{
		getLogs:                     {map[string]string{"fromBlock": "0x2", "toBlock": "0x4"}},
		"eth_getBlockByNumber":      {"0x3", true},
		"eth_getBlockReceipts":      {"0x3"},
		"eth_getTransactionReceipt": {canonical(t, chain)[0].TxHash},
	} {
		var want json.RawMessage
		expect.OK(t, chain.Truth.Client().Call(&want, method, args...))
		for corruption, how := range corruptions {
			chain.Endpoints[0].Set(corrupting(method, how))
			for way, read := range waysToRead {
				t.Run(strings.Join([]string{method, corruption, way}, ", "), func(t *testing.T) {
					if method == "eth_getTransactionReceipt" && corruption == "drop last" {
						t.Skip("the dropped log adds nothing to the bloom, so one receipt cannot show it")
					}
					c := dial(t, chain.URLs(), patient)
					var got json.RawMessage
					expect.OK(t, read(t.Context(), c, &got, method, args...))
					expect.Equal(t, "result", string(got), string(want))
					expect.Equal(t, "checks that the first endpoint failed", len(caught(c, 0)), 1)
					expect.Equal(t, "checks that the second endpoint failed", len(caught(c, 1)), 0)
				})
			}
		}
	}
}

func TestAnotherBlockIsNeverReturned(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 3)
	three := rpc.BlockNumberOrHashWithNumber(3)
	for method, read := range map[string]func(*provider.Client) (any, error){
		"eth_getBlockByNumber": func(c *provider.Client) (any, error) { return c.HeaderByNumber(t.Context(), big.NewInt(3)) },
		"eth_getBlockReceipts": func(c *provider.Client) (any, error) { return c.BlockReceipts(t.Context(), three) },
		getLogs:                func(c *provider.Client) (any, error) { return c.FilterLogs(t.Context(), blocksFrom(3, 3)) },
	} {
		var other json.RawMessage
		args := map[string][]any{"eth_getBlockByNumber": {"0x2", false}, "eth_getBlockReceipts": {"0x2"}, getLogs: {map[string]string{"fromBlock": "0x2"}}}
		expect.OK(t, chain.Truth.Client().Call(&other, method, args[method]...))
		chain.Endpoints[0].Set(providertest.Rewrite(func(asked string, _, result json.RawMessage) json.RawMessage {
			if asked == method {
				return other
			}
			return result
		}))
		_, err := read(dial(t, chain.URLs()))
		expect.Equal(t, "class of "+method, provider.ClassOf(err), rotation.Invalid)
		expect.Says(t, err, "wrong_block")
	}
}

func TestALoneEndpointsMissingLogsComeFromItsReceipts(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 12)
	for name, how := range corruptions {
		chain.Endpoints[0].Set(corrupting(getLogs, how))
		logs, err := dial(t, chain.URLs()).FilterLogs(t.Context(), blocksFrom(2, 13))
		expect.OK(t, err)
		expect.Equal(t, "difference after "+name, cmp.Diff(canonical(t, chain), logs), "")
	}
}

func TestATrustedEndpointThatTurnsWrongIsCaught(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 4)
	c := dial(t, chain.URLs(), patient)
	next := byte(0)
	count := func() int {
		next++ // so that no two reads are the same
		q := blocksFrom(2, 5)
		q.Topics = [][]common.Hash{{common.BigToHash(big.NewInt(2)), {next}}}
		logs, err := c.FilterLogs(t.Context(), q)
		expect.OK(t, err)
		return len(logs)
	}
	for range 10 {
		expect.Equal(t, "logs", count(), 2)
	}
	before := chain.Endpoints[0].Calls(getLogs) + chain.Endpoints[1].Calls(getLogs)
	for range 100 {
		count()
	}
	expect.Between(t, "calls for 100 reads", chain.Endpoints[0].Calls(getLogs)+chain.Endpoints[1].Calls(getLogs)-before, 101, 110)

	chain.Endpoints[0].Set(providertest.HideLogs())
	var counts []int
	for range 60 {
		counts = append(counts, count())
	}
	expect.Equal(t, "a wrong answer after the 16th read", slices.Contains(counts[16:], 0), false)
	expect.Equal(t, "checks that it failed", fmt.Sprint(caught(c, 0)), "[missing_logs]")
}

func TestProofsLetNoMissingLogPass(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 4)
	c := dial(t, chain.URLs(), provider.WithProofs())
	chain.Endpoints[0].Set(providertest.HideLogs(), corrupting("eth_getBlockReceipts", corruptions["drop last"]))
	chain.Endpoints[1].Set(providertest.HideLogs())
	logs, err := c.FilterLogs(t.Context(), blocksFrom(0, 5))
	expect.OK(t, err)
	expect.Equal(t, "difference", cmp.Diff(canonical(t, chain), logs), "")

	for _, e := range chain.Endpoints {
		e.Set(failing("eth_getBlockReceipts", -32601, "no such method"), corrupting("eth_getTransactionReceipt", corruptions["drop last"]))
	}
	_, err = dial(t, chain.URLs(), provider.WithProofs()).FilterLogs(t.Context(), blocksFrom(0, 5))
	expect.Is(t, err, provider.ErrUnprovable)
}

func TestAQuickEmptyListDoesNotWinAHedge(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 2, 2)
	c := dial(t, chain.URLs())
	_, err := c.FilterLogs(t.Context(), blocksFrom(2, 2))
	expect.OK(t, err)
	chain.Endpoints[0].Set(providertest.Slow(500 * time.Millisecond))
	chain.Endpoints[1].Set(providertest.HideLogs())
	logs, err := c.FilterLogs(t.Context(), blocksFrom(2, 3))
	expect.OK(t, err)
	expect.Equal(t, "logs", len(logs), 8)
}

func TestAReceiptHoldsBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 2)
	chain.Endpoints[0].Set(providertest.LoadBalance(*seed, chain.Endpoints[1]))
	c := dial(t, chain.Endpoints[0].URL)
	for nonce := range uint64(6) {
		chain.Endpoints[1].Heal()
		chain.Endpoints[1].Set(providertest.Lag())
		hash := emit(t, chain, 0)
		chain.Mine()
		for _, err := c.TransactionReceipt(t.Context(), hash); err != nil; _, err = c.TransactionReceipt(t.Context(), hash) {
			expect.Is(t, err, ethereum.NotFound)
		}
		for range 8 {
			// Three attempts in a row may all reach the node that lags. That is an error, and never an old nonce.
			if got, err := c.NonceAt(within(t, time.Second), chain.Accounts[0].Address, nil); err == nil {
				expect.Equal(t, "nonce after the receipt", got, nonce+1)
			}
		}
	}
	expect.Equal(t, "known as load-balanced", c.Status().Endpoints[0].LoadBalanced, true)
}

func TestAMinorityForkConfirmsNoPayment(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 3)
	hash := emit(t, chain, 0)
	chain.Mine()
	chain.Endpoints[0].Set(providertest.Lag())
	expect.OK(t, chain.Reorg(1))
	c := dial(t, chain.URLs())
	_, err := c.TransactionReceipt(t.Context(), hash)
	expect.Is(t, err, ethereum.NotFound)
	nonce, err := c.NonceAt(t.Context(), chain.Accounts[0].Address, nil)
	expect.OK(t, err)
	expect.Equal(t, "nonce", nonce, 0)
	expect.Equal(t, "forked", c.Status().Endpoints[0].Forked, true)
}

func TestFollowLogsFromBlockZeroGivesTheHistory(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 3)
	var held []types.Log
	for step, err := range dial(t, chain.URLs()).FollowLogs(within(t, time.Minute), ethereum.FilterQuery{FromBlock: new(big.Int)}, provider.Checkpoint{}) {
		expect.OK(t, err)
		held = apply(t, held, step.Logs...)
		if step.Through.Number == 4 {
			break
		}
	}
	expect.Equal(t, "difference", cmp.Diff(canonical(t, chain), held), "")
}
