package gateway_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// intercept answers each call, in a batch too, with the error that f returns, if any.
func intercept(f func(method string, body []byte) (errorObject string)) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		var handle http.HandlerFunc
		handle = func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			var batch []json.RawMessage
			if json.Unmarshal(body, &batch) == nil {
				for i, one := range batch {
					rec, part := httptest.NewRecorder(), r.Clone(r.Context())
					part.Body, part.ContentLength = io.NopCloser(bytes.NewReader(one)), int64(len(one))
					part.Header.Del("Accept-Encoding")
					handle(rec, part)
					batch[i] = rec.Body.Bytes()
				}
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(batch)
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			if e := f(jsonrpc.String(jsonrpc.Field(body, "method")), body); e != "" {
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":%s}`, jsonrpc.Field(body, "id"), e)
				return
			}
			next.ServeHTTP(w, r)
		}
		return handle
	})
}

func TestAFilterThatEndpointsRefuseHoldsUpNoOther(t *testing.T) {
	nodes := providertest.New(t, 1)
	nodes.Endpoints[0].Set(intercept(func(m string, body []byte) string {
		if m == "eth_getBlockReceipts" {
			return `{"code":-32601,"message":"the method eth_getBlockReceipts does not exist/is not available"}`
		}
		if m == "eth_getLogs" && !bytes.Contains(body, []byte(`"address":["0x`)) && !bytes.Contains(body, []byte(`"address":"0x`)) {
			return `{"code":-32701,"message":"Please specify an address in your request"}`
		}
		return ""
	}))
	url := serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs())))
	good, heads := connect(t, url), make(chan *types.Header, 16)
	_, err := good.EthSubscribe(t.Context(), heads, "newHeads")
	expect.OK(t, err)
	_, err = good.EthSubscribe(t.Context(), make(chan types.Log, 16), "logs", map[string]any{"address": common.Address{1}})
	expect.OK(t, err)
	emit(t, nodes, 0)
	receive(t, heads)
	var id string
	other := connect(t, url)
	expect.OK(t, other.Call(&id, "eth_newFilter", map[string]any{"topics": []common.Hash{{9}}}))
	emit(t, nodes, 1)
	receive(t, heads)
	expect.Says(t, other.Call(&id, "eth_newFilter", struct{}{}), "Please specify an address")
}

// Other replies may hold all the memory while they wait for the socket, so the batch that has the socket must not wait for memory.
func TestABatchThatHasItsSocketNeedsNoFreeMemory(t *testing.T) {
	const large, hogs = "debug_traceTransaction", 7
	text := func(size int) fakenode.Script { return fakenode.Result(`"` + strings.Repeat("a", size) + `"`) }
	node, gate, hogging := fakenode.New(), make(chan struct{}), make(chan struct{}, 100)
	node.On(large, text(17<<20))
	node.On("debug_traceCall", text(300<<10))
	node.On("debug_getRawHeader", func(w http.ResponseWriter, r *fakenode.Request) {
		<-gate
		text(1)(w, r)
	})
	upstream := httptest.NewServer(node)
	t.Cleanup(upstream.Close)
	url := serve(t, start(t, gateway.Config{}, chain(t, "", upstream.URL)))
	other := connect(t, url)
	expect.OK(t, other.Call(nil, large, common.Hash{})) // each such call now reserves 17 MiB, and seven leave no room for another
	node.On(large, func(w http.ResponseWriter, r *fakenode.Request) {
		if string(r.Calls[0].Params) == `["0x4"]` {
			text(1)(w, r)
			return
		}
		hogging <- struct{}{}
		fakenode.Hang(w, r)
	})

	// The first reply takes the socket, and the last call cannot begin until the second has ended.
	calls := []string{request("1", "debug_traceCall", "[]"), request("2", "debug_getRawHeader", "[]")}
	calls = append(calls, slices.Repeat([]string{request("3", "eth_chainId", "[]")}, 63)...)
	calls = append(calls, request("4", large, `["0x4"]`))
	conn, response, err := websocket.DefaultDialer.Dial(url, nil)
	expect.OK(t, err)
	defer response.Body.Close()
	defer conn.Close()
	expect.OK(t, conn.WriteMessage(websocket.TextMessage, []byte("["+strings.Join(calls, ",")+"]")))
	_, reply, err := conn.NextReader()
	expect.OK(t, err)
	for i := range byte(hogs) {
		go func() { _ = other.CallContext(t.Context(), nil, large, common.Hash{i + 1}) }()
		receive(t, hogging)
	}
	close(gate)
	_ = conn.SetReadDeadline(time.Now().Add(20 * time.Second))
	whole, err := io.ReadAll(reply)
	expect.OK(t, err)
	expect.Equal(t, "the last call has its result", bytes.Contains(whole, []byte(`"id":4,"result"`)), true)
}

func TestCloseCutsASynchronousSendShort(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		body, _ := send(0)
		f.all(sendRaw+"Sync", fakenode.Hang)
		ctx, cancel := context.WithCancel(t.Context())
		go f.post(strings.Replace(body, sendRaw, sendRaw+"Sync", 1), func(r *http.Request) { *r = *r.WithContext(ctx) })
		time.Sleep(time.Second)
		began := time.Now()
		time.Sleep(25 * time.Second) // the drain
		cancel()                     // server.Close
		f.Close()
		expect.Between(t, "shutdown", time.Since(began), 0, 40*time.Second)
	})
}

func TestLogsFromBeforeASubscriptionAreRemovedToo(t *testing.T) {
	nodes := providertest.New(t, 1)
	url := serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs())))
	emit(t, nodes, 0)
	logs := make(chan types.Log, 16)
	_, err := connect(t, url).EthSubscribe(t.Context(), logs, "logs", struct{}{})
	expect.OK(t, err)
	expect.OK(t, nodes.Reorg(1))
	nodes.Mine()
	first := receive(t, logs)
	expect.Equal(t, "the first log's block, and whether it is removed", fmt.Sprint(first.BlockNumber, first.Removed), "2 true")
}

func TestAFilterOfFinalizedLogsIsRefusedAsByANode(t *testing.T) {
	nodes := providertest.New(t, 1)
	for _, url := range []string{nodes.URLs(), serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs())))} {
		for _, tag := range []string{"safe", "finalized"} {
			expect.Says(t, connect(t, url).Call(nil, "eth_newFilter", map[string]string{"toBlock": tag}), "invalid block range")
		}
	}
}

func TestAnEagerReaderCatchesUpAfterAnOutage(t *testing.T) {
	nodes := providertest.New(t, 1)
	url := serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs())))
	logs := make(chan json.RawMessage, 100)
	sub, err := connect(t, url).EthSubscribe(t.Context(), logs, "logs", struct{}{})
	expect.OK(t, err)
	nodes.Endpoints[0].Set(providertest.Down())
	for nonce := range uint64(33) { // 1.2 MB of logs in each block
		tx, _ := nodes.Accounts[0].Sign(common.Address{}, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 7_000_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("620927c05fa0")}))
		expect.OK(t, nodes.Truth.SendTransaction(t.Context(), tx))
		nodes.Mine()
	}
	nodes.Endpoints[0].Heal()
	for i := range 33 {
		select {
		case <-logs:
		case err := <-sub.Err():
			t.Fatalf("after %d of 33 logs: %v", i, err)
		case <-time.After(3 * time.Minute): // the race detector makes 40 MB slow
			t.Fatal("nothing after", i)
		}
	}
}

func TestASendThatWasMinedInABurstOfBlocksIsNotRejected(t *testing.T) {
	nodes := providertest.New(t, 1)
	c := connect(t, serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs()))))
	for range 6 { // a quiet time, in which the pace is learnt
		nodes.Mine()
		expect.OK(t, c.Call(nil, "eth_blockNumber"))
		time.Sleep(time.Second)
	}
	tx := nodes.Accounts[0].Transfer(0, common.Address{1}, common.Big1)
	nodes.Endpoints[0].Set(intercept(func(m string, _ []byte) string {
		if m != sendRaw {
			return ""
		}
		expect.OK(t, nodes.Truth.SendTransaction(t.Context(), tx))
		for range 4 {
			nodes.Mine()
			time.Sleep(110 * time.Millisecond)
		}
		return `{"code":-32000,"message":"nonce too low: next nonce 1, tx nonce 0"}`
	}), providertest.PruneIndex())
	raw, _ := tx.MarshalBinary()
	err := c.Call(nil, sendRaw, hexutil.Encode(raw))
	receipt, _ := nodes.Truth.TransactionReceipt(t.Context(), tx.Hash())
	said, _ := json.Marshal(err)
	expect.Equal(t, "it has a receipt", receipt != nil, true)
	if bytes.Contains(said, []byte("rejected")) {
		t.Errorf("rejected, but this send was mined in block %d", receipt.BlockNumber)
	}
}

func TestPendingTransactionsOutlastTheirWebSocketEndpoint(t *testing.T) {
	nodes := providertest.New(t, 2)
	urls := strings.FieldsFunc(nodes.URLs(), func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
	c := connect(t, serve(t, start(t, gateway.Config{}, chain(t, "", strings.Replace(urls[0], "http", "ws", 1)+","+urls[1]))))
	hashes := make(chan common.Hash, 256)
	_, err := c.EthSubscribe(t.Context(), hashes, "newPendingTransactions")
	expect.OK(t, err)
	nonce := uint64(0)
	flows := func() bool {
		for range 30 {
			raw, _ := nodes.Accounts[0].Transfer(nonce, common.Address{1}, common.Big1).MarshalBinary()
			for _, u := range urls { // into each pool that is up
				_ = connect(t, u).Call(nil, sendRaw, hexutil.Encode(raw))
			}
			nonce++
			select {
			case <-hashes:
				return true
			case <-time.After(500 * time.Millisecond):
			}
		}
		return false
	}
	expect.Equal(t, "before", flows(), true)
	nodes.Endpoints[0].Set(providertest.Down())
	time.Sleep(time.Second)
	for len(hashes) > 0 {
		<-hashes
	}
	expect.OK(t, c.Call(nil, "eth_blockNumber"))
	expect.Equal(t, "pending hashes within 15 s, with a healthy HTTP endpoint left", flows(), true)
}
