package provider_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/google/go-cmp/cmp"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/sample"
	"github.com/rpcrotor/rpcrotor/provider"
)

// decoding is the methods that have a decoder of ours.
type decoding interface {
	ethereum.TransactionReader
	FilterLogs(context.Context, ethereum.FilterQuery) ([]types.Log, error)
	BlockByHash(context.Context, common.Hash) (*types.Block, error)
	HeaderByHash(context.Context, common.Hash) (*types.Header, error)
	BlockReceipts(context.Context, rpc.BlockNumberOrHash) ([]*types.Receipt, error)
	TransactionSender(context.Context, *types.Transaction, common.Hash, uint) (common.Address, error)
}

// Each shape makes a result, and reads it into something that can be compared.
var shapes = []struct {
	make func(*sample.Source) any
	read func(context.Context, decoding) (any, error)
}{
	{func(s *sample.Source) any { return s.Logs(s.IntN(4)) }, func(ctx context.Context, c decoding) (any, error) {
		return c.FilterLogs(ctx, ethereum.FilterQuery{BlockHash: &common.Hash{1}})
	}},
	{func(s *sample.Source) any { return s.Receipts(s.IntN(3)) }, func(ctx context.Context, c decoding) (any, error) {
		return c.BlockReceipts(ctx, rpc.BlockNumberOrHashWithHash(common.Hash{1}, false))
	}},
	{func(s *sample.Source) any { return s.Receipts(1)[0] }, func(ctx context.Context, c decoding) (any, error) {
		return c.TransactionReceipt(ctx, common.Hash{1})
	}},
	{func(s *sample.Source) any { return s.Block(1, false) }, func(ctx context.Context, c decoding) (any, error) {
		return c.HeaderByHash(ctx, common.Hash{1})
	}},
	{func(s *sample.Source) any { return s.Transaction(byte(s.IntN(5)), 0) }, func(ctx context.Context, c decoding) (any, error) {
		tx, pending, err := c.TransactionByHash(ctx, common.Hash{1})
		return []any{tx, pending}, err
	}},
	{func(s *sample.Source) any { return s.Block(s.IntN(3), true) }, func(ctx context.Context, c decoding) (any, error) {
		b, err := c.BlockByHash(ctx, common.Hash{1})
		if err != nil {
			return nil, err
		}
		return []any{b.Header(), b.Body()}, nil
	}},
}

// twins is ethclient and our client, on a node that gives whatever result it is handed.
type twins struct {
	node   *fakenode.Node
	result atomic.Pointer[[]byte]
	ours   *provider.Client
	theirs *ethclient.Client
}

func newTwins(t testing.TB, opts ...provider.Option) *twins {
	s := serveNodes(t, "HTTP1", 1)
	tw := &twins{node: s.nodes[0], ours: s.dial(t, opts...)}
	tw.node.Head.Store(1 << 62)
	for _, method := range []string{"eth_getLogs", "eth_getBlockReceipts", "eth_getTransactionReceipt", "eth_getBlockByHash", "eth_getBlockByNumber", "eth_getTransactionByHash"} {
		tw.node.On(method, func(w http.ResponseWriter, r *fakenode.Request) {
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, r.Calls[0].ID, *tw.result.Load())
		})
	}
	var err error
	tw.theirs, err = ethclient.Dial(s.http[0].URL)
	expect.OK(t, err)
	t.Cleanup(tw.theirs.Close)
	return tw
}

var sameValues = cmp.Options{
	cmp.Transformer("big", (*big.Int).String),
	cmp.Transformer("tx", func(tx *types.Transaction) string {
		if tx == nil {
			return "nil"
		}
		return fmt.Sprintf("%s %#v %#v", sample.JSON(tx), tx.Data(), tx.AccessList())
	}),
}

// agree reports whether ethclient accepted the result.
func (tw *twins) agree(t testing.TB, shape int, result []byte) bool {
	tw.result.Store(&result)
	want, wantErr := shapes[shape].read(t.Context(), tw.theirs)
	got, err := shapes[shape].read(t.Context(), tw.ours)
	if (err == nil) != (wantErr == nil) {
		t.Fatalf("got error %v, and ethclient %v, for %s", err, wantErr, result)
	}
	if diff := cmp.Diff(want, got, sameValues); err == nil && diff != "" {
		t.Fatalf("for %s:\n%s", result, diff)
	}
	return err == nil
}

var oddValues = []string{
	`null`, `"0x"`, `"0x0"`, `"0x1"`, `"0x2"`, `"0x3"`, `"0x4"`, `"0x7e"`, `"0x1b"`, `"0x22"`, `"0x25"`, `"0x102"`, `"0x00"`, `"0X1"`, `"0xAb"`, `"0xg"`, `""`, `"1"`, `1`, `true`, `[]`, `{}`, `[null]`, `[{}]`,
	`"\u0030x1"`, `"0x10000000000000000"`, `"0x` + strings.Repeat("0", 64) + `"`, `"0x` + strings.Repeat("f", 64) + `"`, `"0x1` + strings.Repeat("0", 64) + `"`,
	`"0x` + strings.Repeat("0", 40) + `"`, `["0x` + strings.Repeat("1", 64) + `"]`, `"` + types.EmptyTxsHash.Hex() + `"`,
}

var oddNames = []string{"yParity", "v", "to", "root", "uncles", "blobs", "accessList", "maxFeePerBlobGas", "authorizationList", "chainId", "removed", "block_number", "extra"}

// damage writes a value with about one member in so many dropped, renamed, repeated or replaced.
func damage(w io.Writer, s *sample.Source, value any, rarity int) {
	odd := func() string { return oddValues[s.IntN(len(oddValues))] }
	switch value := value.(type) {
	case map[string]any:
		_, _ = io.WriteString(w, `{"":0`)
		for _, name := range slices.Sorted(maps.Keys(value)) {
			member := value[name]
			switch s.IntN(6 * rarity) {
			case 0:
				continue
			case 1:
				name = strings.ToUpper(name)
			case 2:
				_, _ = fmt.Fprintf(w, `,%q:%s`, []string{name, oddNames[s.IntN(len(oddNames))]}[s.IntN(2)], odd())
			case 3, 4, 5:
				member = json.RawMessage(odd())
			}
			_, _ = fmt.Fprintf(w, `, %q : `, name)
			damage(w, s, member, rarity)
		}
		_, _ = io.WriteString(w, "}")
	case []any:
		_, _ = io.WriteString(w, "[")
		for i, element := range value {
			_, _ = io.WriteString(w, " ,"[min(i, 1):][:1])
			damage(w, s, element, rarity)
		}
		_, _ = io.WriteString(w, "]")
	default:
		_, _ = w.Write(sample.JSON(value))
	}
}

func TestDecodersAgreeWithGeth(t *testing.T) {
	tw := newTwins(t, unchecked) // a damaged result is not the one that was asked for
	for shape := range shapes {
		accepted, rounds := 0, 250
		for seed := range uint64(rounds) {
			s := sample.New(seed, 7)
			whole := sample.JSON(shapes[shape].make(s))
			if seed%10 == 0 && !tw.agree(t, shape, whole) {
				t.Fatalf("a sound result was refused: %s", whole)
			}
			var tree any
			expect.OK(t, json.Unmarshal(whole, &tree))
			var damaged strings.Builder
			damage(&damaged, s, tree, 8+len(whole)/100)
			if tw.agree(t, shape, []byte(damaged.String())) {
				accepted++
			}
		}
		expect.Between(t, "damaged results that were still accepted", accepted, rounds/10, rounds*9/10)
	}
}

func FuzzDecodersAgreeWithGeth(f *testing.F) {
	for shape := range shapes {
		for seed := range uint64(8) {
			f.Add(uint8(shape), sample.JSON(shapes[shape].make(sample.New(seed, 7))))
		}
	}
	tw := newTwins(f, unchecked)
	f.Fuzz(func(t *testing.T, shape uint8, result []byte) {
		// What is not JSON is a failed attempt, and so is a null for logs.
		if json.Valid(result) && strings.TrimSpace(string(result)) != "null" {
			tw.agree(t, int(shape)%len(shapes), result)
		}
	})
}

func TestResultsFromASharedBatchAreDecoded(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		tx, batches := sample.New(1, 7).Transaction(types.BlobTxType, 0), new(atomic.Int64)
		w.all("eth_getTransactionByHash", fakenode.After(time.Millisecond, func(rw http.ResponseWriter, r *fakenode.Request) {
			batches.Add(1)
			var replies []string
			for _, call := range r.Calls {
				replies = append(replies, fmt.Sprintf(`{"id":%s,"result":%s}`, call.ID, sample.JSON(tx)))
			}
			r.Send(rw, replies)
		}))
		c := w.dial()
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				for range 5 {
					got, _, err := c.TransactionByHash(t.Context(), common.HexToHash(tx["hash"].(string)))
					expect.Equal(t, "its hash", err == nil && got.Hash().Hex() == tx["hash"], true)
				}
			})
		}
		all.Wait()
		expect.Between(t, "requests", batches.Load(), 1, 249)
	})
}

func TestSendersComeWithTheirBlock(t *testing.T) {
	tw, s := newTwins(t), sample.New(1, 7)
	tw.result.Store(new(sample.JSON(s.Block(200, true))))
	block, err := tw.ours.BlockByHash(t.Context(), s.Hash)
	expect.OK(t, err)
	before := tw.node.Calls(fakenode.Any)
	for i, tx := range block.Transactions() {
		told, err := tw.ours.TransactionSender(t.Context(), tx, s.Hash, uint(i))
		expect.OK(t, err)
		recovered, err := types.Sender(types.LatestSignerForChainID(common.Big1), tx)
		expect.OK(t, err)
		expect.Equal(t, "senders", [2]common.Address{told, recovered}, [2]common.Address{sample.Sender, sample.Sender})
	}
	expect.Equal(t, "calls", tw.node.Calls(fakenode.Any), before)
}

func TestLargeResultsDoNotShareTheirBuffer(t *testing.T) {
	tw := newTwins(t)
	var want, got [][]types.Log
	for seed := range uint64(4) {
		s := sample.New(seed, 7)
		tw.result.Store(new(sample.JSON(s.Logs(100))))
		for c, into := range map[decoding]*[][]types.Log{tw.ours: &got, tw.theirs: &want} {
			logs, err := c.FilterLogs(t.Context(), ethereum.FilterQuery{BlockHash: &s.Hash})
			expect.OK(t, err)
			*into = append(*into, logs)
		}
	}
	expect.Equal(t, "difference", cmp.Diff(want, got), "")
}

// Reported case 17.
func TestBlocksWithForeignTransactionsCanBeRead(t *testing.T) {
	tw, s := newTwins(t), sample.New(1, 7)
	deposit := sample.Object{"type": "0x7e", "hash": common.Hash{0x7e}, "from": someone, "to": nil, "gas": "0xf4240", "input": "0x", "nonce": nil, "mint": "0x5", "blockHash": s.Hash, "blockNumber": "0x7"}
	usual, block := s.Transaction(types.DynamicFeeTxType, 1), s.Block(2, true)
	block["transactions"], block["l1BlockNumber"] = []any{deposit, usual}, "0x99"
	tw.result.Store(new(sample.JSON(block)))

	_, err := tw.ours.BlockByNumber(t.Context(), big.NewInt(7))
	expect.Is(t, err, types.ErrTxTypeNotSupported)
	expect.Says(t, err, "AnyBlockByNumber")
	expect.Equal(t, "requests", tw.node.Calls("eth_getBlockByNumber"), 1)
	expect.Equal(t, "failures", tw.ours.Status().Endpoints[0].Failures, 0)

	got, err := tw.ours.AnyBlockByNumber(t.Context(), big.NewInt(7))
	expect.OK(t, err)
	var again provider.AnyBlock
	expect.OK(t, json.Unmarshal(sample.JSON(got), &again))
	for _, b := range []*provider.AnyBlock{got, &again} {
		expect.Equal(t, "hash", b.Hash, s.Hash)
		expect.Equal(t, "extra members", string(b.Extra["l1BlockNumber"])+string(b.Transactions[0].Extra["mint"]), `"0x99""0x5"`)
		_, err = b.Transactions[0].Standard()
		expect.Is(t, err, types.ErrTxTypeNotSupported)
		tx, err := b.Transactions[1].Standard()
		expect.OK(t, err)
		expect.Equal(t, "hash of the usual one", tx.Hash().Hex(), usual["hash"].(string))
	}

	receipt := s.Receipts(1)[0]
	receipt["l1Fee"], receipt["blockHash"] = "0x123", nil
	tw.result.Store(new(sample.JSON(receipt)))
	r, err := tw.ours.AnyTransactionReceipt(t.Context(), common.HexToHash(receipt["transactionHash"].(string)))
	expect.OK(t, err)
	expect.Equal(t, "l1Fee", string(r.Extra["l1Fee"]), `"0x123"`)
}
