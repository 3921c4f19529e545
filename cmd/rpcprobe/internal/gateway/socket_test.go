package gateway_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/gorilla/websocket"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// serve returns the WebSocket URL of a gateway on a real socket.
func serve(t *testing.T, g *gateway.Gateway) string {
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "http", "ws", 1)
}

func connect(t *testing.T, url string) *rpc.Client {
	client, err := rpc.DialContext(t.Context(), url)
	expect.OK(t, err)
	t.Cleanup(client.Close)
	return client
}

// emit mines a block with one log.
func emit(t *testing.T, nodes *providertest.Chain, nonce uint64) {
	tx, _ := nodes.Accounts[0].Sign(common.Address{}, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 500_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("5f5f5fa1")}))
	expect.OK(t, nodes.Truth.SendTransaction(t.Context(), tx))
	nodes.Mine()
}

func receive[T any](t *testing.T, ch <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-ch:
	case <-time.After(30 * time.Second):
		t.Fatal("no notification came")
	}
	return item
}

// forgetBranches makes an endpoint lack every block that has left the chain, as Anvil does.
func forgetBranches(nodes *providertest.Chain) providertest.Fault {
	return providertest.Rewrite(func(method string, _, result json.RawMessage) json.RawMessage {
		var header types.Header
		if method == "eth_getBlockByHash" && header.UnmarshalJSON(result) == nil {
			if canonical, _ := nodes.Truth.HeaderByNumber(context.Background(), header.Number); canonical == nil || canonical.Hash() != header.Hash() {
				return json.RawMessage("null")
			}
		}
		return result
	})
}

func TestSubscriptionsAndFiltersOutlastAReorgAndAReload(t *testing.T) {
	nodes := providertest.New(t, 1)
	nodes.Endpoints[0].Set(forgetBranches(nodes))
	g := start(t, gateway.Config{}, chain(t, "dev", nodes.URLs()))
	client := connect(t, serve(t, g))
	logs, heads := make(chan types.Log, 16), make(chan *types.Header, 16)
	_, err := client.EthSubscribe(t.Context(), logs, "logs", struct{}{})
	expect.OK(t, err)
	_, err = client.EthSubscribe(t.Context(), heads, "newHeads")
	expect.OK(t, err)
	var blockFilter string
	expect.OK(t, client.Call(&blockFilter, "eth_newBlockFilter"))

	emit(t, nodes, 0)
	seen := []types.Log{receive(t, logs)}
	changed := chain(t, "dev", nodes.URLs())
	changed.Config.MaxRetries = new(3)
	expect.OK(t, g.Load(t.Context(), []input.Chain{changed}))
	expect.OK(t, nodes.Reorg(1))
	nodes.Mine()
	seen = append(seen, receive(t, logs), receive(t, logs))
	expect.Equal(t, "the logs' blocks, and whether they are removed",
		fmt.Sprint(seen[0].BlockNumber, seen[0].Removed, seen[1].BlockNumber, seen[1].Removed, seen[2].BlockNumber, seen[2].Removed), "2 false 2 true 4 false")

	var hashes []common.Hash
	expect.OK(t, client.Call(&hashes, "eth_getFilterChanges", blockFilter))
	expect.Equal(t, "the filter's blocks: the old one, and three of the new branch", len(hashes), 4)
	for i, number := range []uint64{2, 2, 3, 4} {
		head := receive(t, heads)
		expect.Equal(t, "a head's number and hash", fmt.Sprint(head.Number, head.Hash()), fmt.Sprint(number, hashes[i]))
	}
}

func TestPendingTransactionsComeOverAnyUpstream(t *testing.T) {
	for _, scheme := range []string{"http", "ws"} {
		nodes := providertest.New(t, 1)
		client := connect(t, serve(t, start(t, gateway.Config{}, chain(t, "", strings.Replace(nodes.URLs(), "http", scheme, 1)))))
		hashes, bodies := make(chan common.Hash, 256), make(chan struct{ From common.Address }, 256)
		_, err := client.EthSubscribe(t.Context(), hashes, "newPendingTransactions")
		expect.OK(t, err)
		_, err = client.EthSubscribe(t.Context(), bodies, "newPendingTransactions", true)
		expect.OK(t, err)
		sent := map[common.Hash]bool{}
		// Nothing says when the stream from upstream has begun.
		for nonce := uint64(0); nonce < 200 && (len(hashes) == 0 || len(bodies) == 0); nonce++ {
			tx := nodes.Accounts[0].Transfer(nonce, common.Address{1}, common.Big1)
			expect.OK(t, ethclient.NewClient(client).SendTransaction(t.Context(), tx))
			sent[tx.Hash()] = true
			<-time.After(50 * time.Millisecond)
		}
		expect.Equal(t, "the hash is one that was sent", sent[receive(t, hashes)], true)
		expect.Equal(t, "the sender", receive(t, bodies).From, nodes.Accounts[0].Address)
	}
}

func TestMoreSubscribersCostNoMoreCalls(t *testing.T) {
	nodes := providertest.New(t, 1)
	url := serve(t, start(t, gateway.Config{}, chain(t, "", nodes.URLs())))
	logs := make(chan types.Log, 100)
	for i := range 100 {
		filter := map[string]any{"topics": [][]common.Hash{{{}, {byte(i + 1)}}}}
		_, err := connect(t, url).EthSubscribe(t.Context(), logs, "logs", filter)
		expect.OK(t, err)
	}
	emit(t, nodes, 0)
	for range 100 {
		receive(t, logs)
	}
	expect.Equal(t, "the reads of logs for 100 different filters", nodes.Endpoints[0].Calls("eth_getLogs", "eth_getBlockReceipts"), 1)
}

func TestASocketHasTheRulesAndLimitsOfARequest(t *testing.T) {
	nodes := providertest.New(t, 1)
	url := serve(t, start(t, gateway.Config{Token: "open sesame"}, chain(t, "", nodes.URLs())))
	token := http.Header{"Authorization": {"Bearer open sesame"}}
	for want, header := range map[int]http.Header{
		http.StatusUnauthorized: nil,
		http.StatusForbidden:    {"Authorization": token["Authorization"], "Origin": {"https://page.test"}},
	} {
		_, resp, err := websocket.DefaultDialer.Dial(url, header)
		expect.Is(t, err, websocket.ErrBadHandshake)
		expect.Equal(t, "the status", resp.StatusCode, want)
		_ = resp.Body.Close()
	}
	conn, _, err := websocket.DefaultDialer.Dial(url, token) //nolint:bodyclose // it need not be
	expect.OK(t, err)
	defer conn.Close()
	ask := func(message string) error {
		expect.OK(t, conn.WriteMessage(websocket.TextMessage, []byte(message)))
		_, reply, err := conn.ReadMessage()
		return cmp.Or(err, errors.New(string(reply)))
	}
	expect.Says(t, ask("{"), "-32700")
	expect.Says(t, ask(request("1", "eth_sign", "[]")), "--allow")
	expect.Says(t, ask(request("1", "eth_subscribe", `["syncing"]`)), "newHeads, logs")
	expect.Says(t, ask(request("1", "eth_subscribe", `["logs",{"address":"0x1"}]`)), "-32602")
	expect.Says(t, ask(request("1", "eth_unsubscribe", `["0x1"]`)), "subscription not found")
	many := "[" + strings.Repeat(request("1", "eth_subscribe", `["newHeads"]`)+",", 999) + request("1", "eth_chainId", "[]") + "]"
	expect.Says(t, ask(many), `"0x539"}]`)
	expect.Says(t, ask(many), "limit of 1024 subscriptions")
	_ = conn.WriteMessage(websocket.TextMessage, make([]byte, 5<<20+1))
	_, _, err = conn.ReadMessage()
	expect.Equal(t, "a message over the limit closed the socket", err != nil, true)
}

func TestEachWriteIsLoggedWithItsHash(t *testing.T) {
	var log bytes.Buffer
	inBubble(t, gateway.Config{Log: zerolog.New(zerolog.SyncWriter(&log))}, func(_ *testing.T, f front) {
		f.all(sendRaw, fakenode.Body(http.StatusBadGateway, ""))
		body, hash := send(0)
		f.post(body)
		synctest.Wait()
		f.has(log.String(), `"level":"warn","chain":"dev","method":"eth_sendRawTransaction","outcome":"unknown","hash":"`+hash)
		f.all(sendRaw, nil)
		f.has(f.post(body), `"result":"`+hash)
	})
}

func TestASynchronousSendHasTheWholeTimeout(t *testing.T) {
	inBubble(t, gateway.Config{Timeout: 40 * time.Second}, func(_ *testing.T, f front) {
		body, hash := send(0)
		f.all(sendRaw+"Sync", fakenode.After(25*time.Second, fakenode.Result(`{"transactionHash":"`+hash+`"}`)))
		f.has(f.post(strings.Replace(body, sendRaw, sendRaw+"Sync", 1)), `"result":{"transactionHash"`)
	})
}

func TestTheGatewayAnswersWhatItKnows(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		before, began := f.Nodes[0].Calls("eth_chainId"), time.Now()
		f.has(f.post(request("1", "eth_chainId", "[]")), `"0x539"`)
		expect.Equal(t, "the calls for the chain's id", f.Nodes[0].Calls("eth_chainId"), before)
		f.has(f.post(request("1", "eth_getLogs", `[{"fromBlock":"0x1","toBlock":"0x65"}]`)), "-32602", "beyond current head")
		expect.Between(t, "the time of a range past the head", time.Since(began), 0, 100*time.Millisecond)
		for path, want := range map[string]string{"/healthz/dev": "200 ", "/healthz/other": "404 "} {
			f.has(f.post("", func(r *http.Request) { r.Method, r.URL.Path = http.MethodGet, path }), want)
		}
	})
}

// stuckWriter is a caller who takes no reply.
type stuckWriter struct {
	http.ResponseWriter
	until <-chan struct{}
}

func (w stuckWriter) Write(p []byte) (int, error) {
	<-w.until
	return len(p), nil
}

func TestRepliesThatNobodyTakesAreBounded(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		const method = "debug_traceTransaction"
		f.all(method, fakenode.Result(`"`+strings.Repeat("a", 1<<20)+`"`))
		release := make(chan struct{})
		var callers sync.WaitGroup
		for caller := range 5 {
			var calls []string
			for i := range 70 {
				calls = append(calls, request("1", method, fmt.Sprintf(`["%#064x"]`, 100*caller+i)))
			}
			r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/", strings.NewReader("["+strings.Join(calls, ",")+"]"))
			r.Header.Set("Content-Type", "application/json")
			callers.Go(func() { f.ServeHTTP(stuckWriter{httptest.NewRecorder(), release}, r) })
		}
		<-time.After(time.Second)
		fetched := func() int { return f.Nodes[0].Calls(method) + f.Nodes[1].Calls(method) }
		expect.Between(t, "the replies of 1 MiB that are held", fetched(), 64, 128)
		f.has(f.post(request("1", "eth_blockNumber", "[]")), `"result"`)
		close(release)
		callers.Wait()
		expect.Equal(t, "the replies in the end", fetched(), 350)
	})
}

func TestRecordingsComeThroughUnchanged(t *testing.T) {
	corpus := os.Getenv("RPCROTOR_CORPUS")
	if corpus == "" {
		t.Skip("RPCROTOR_CORPUS is not set")
	}
	files, _ := filepath.Glob(filepath.Join(corpus, "execution-apis/*/*.io"))
	expect.Equal(t, "there are recordings", len(files) > 0, true)
	for _, file := range files {
		recording, err := os.ReadFile(file)
		expect.OK(t, err)
		parts := regexp.MustCompile(`(?m)^>> (.*)\n<< (.*)`).FindStringSubmatch(string(recording))
		body, reply := parts[1], parts[2]
		inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
			f.all(jsonrpc.String(jsonrpc.Field([]byte(body), "method")), fakenode.Body(http.StatusOK, strings.Replace(reply, `"id":1`, `"id":$ID`, 1)))
			expect.Equal(t, filepath.Base(file), f.post(body), "200 "+strings.ReplaceAll(reply, `"jsonrpc":"2.0",`, ""))
		})
	}
}
