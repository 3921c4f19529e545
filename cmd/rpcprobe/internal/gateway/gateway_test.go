package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const sendRaw = "eth_sendRawTransaction"

func chain(t testing.TB, name, urls string, opts ...provider.Option) input.Chain {
	c := input.Chain{Name: name, Family: provider.Ethereum, Config: ledgerconn.ChainConfig{URLs: []string{urls}, Options: opts}}
	var err error
	c.Plan, err = c.Config.Inspect()
	expect.OK(t, err)
	return c
}

func start(t testing.TB, cfg gateway.Config, chains ...input.Chain) *gateway.Gateway {
	g := gateway.New(cfg)
	expect.OK(t, g.Load(t.Context(), chains))
	t.Cleanup(g.Close)
	return g
}

// front is a gateway before scripted nodes, on the bubble's clock.
type front struct {
	*fakenode.Network
	*gateway.Gateway
	t *testing.T
}

func inBubble(t *testing.T, cfg gateway.Config, f func(*testing.T, front)) {
	synctest.Test(t, func(t *testing.T) {
		network := fakenode.NewNetwork(t, 2)
		g := start(t, cfg, chain(t, "dev", network.URLs(), provider.WithDialer(network.Dial)))
		synctest.Wait()
		f(t, front{network, g, t})
	})
}

func (f front) all(method string, s fakenode.Script) {
	f.Nodes[0].On(method, s)
	f.Nodes[1].On(method, s)
}

// post returns the status and the body on one line.
func (f front) post(body string, edits ...func(*http.Request)) string {
	r, w := httptest.NewRequestWithContext(f.t.Context(), http.MethodPost, "http://localhost:8545/", strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json; charset=utf-8")
	for _, edit := range edits {
		edit(r)
	}
	f.ServeHTTP(w, r)
	return strings.ReplaceAll(fmt.Sprint(w.Code, " ", w.Body), `"jsonrpc":"2.0",`, "")
}

func (f front) has(got string, parts ...string) {
	f.t.Helper()
	expect.Says(f.t, fmt.Errorf("%.2000s", got), parts...)
}

func request(id, method, params string) string {
	if id != "" {
		id = `"id":` + id + ","
	}
	return `{"jsonrpc":"2.0",` + id + `"method":"` + method + `","params":` + params + `}`
}

func send(nonce uint64) (body, hash string) {
	tx := providertest.Account{Key: crypto.ToECDSAUnsafe(crypto.Keccak256(nil))}.Transfer(nonce, common.Address{1}, big.NewInt(1))
	raw, _ := tx.MarshalBinary()
	return request("1", sendRaw, `["`+hexutil.Encode(raw)+`"]`), tx.Hash().Hex()
}

func TestItSpeaksJSONRPC(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		number, revert := func(id string) string { return request(id, "eth_blockNumber", "[]") }, `{"code":3,"message":"execution reverted:  a\nb","data":{"z":12345678901234567890123,"a":1}}`
		f.all("eth_call", fakenode.Body(200, `{"id":$ID,"error":`+revert+`}`))
		for body, want := range map[string]string{
			number(`"a"`):                    `200 {"id":"a","result":"0x64"}`,
			number("1234567890123456789012"): `200 {"id":1234567890123456789012,"result":"0x64"}`,
			number("null"):                   `200 {"id":null,"result":"0x64"}`,
			number(""):                       "204 ",
			"[" + number("") + "]":           "204 ",
			request("1", "eth_call", "[]"):   `200 {"id":1,"error":` + revert + `}`,
			"[" + number("7") + "," + number("") + "," + number("7") + "]": `200 [{"id":7,"result":"0x64"},{"id":7,"result":"0x64"}]`,
		} {
			expect.Equal(t, body, f.post(body), want)
		}
		for body, want := range map[string]string{
			"{": `{"id":null,"error":{"code":-32700`, "[]": `{"id":null,"error":{"code":-32600`, "[1]": `[{"id":null,"error":{"code":-32600`,
			number("{}"): `{"id":null,"error":{"code":-32600`, `{"id":1,"method":"eth_blockNumber"}`: `{"id":1,"error":{"code":-32600`,
			request("1", "eth_call", "5"): `-32600`, "[" + strings.Repeat("1,", 1000) + "1]": "limit of 1000", strings.Repeat(" ", 5<<20+1): "413 ",
			request("1", "eth_subscribe", "[]"): "over WebSocket",
		} {
			f.has(f.post(body), want)
		}
		f.all("eth_getBalance", fakenode.Body(503, ""))
		f.has(f.post(request("1", "eth_getBalance", `["0x1"]`)), "200 ", `"data":{"class":"server"}`, "gave up after 5 of 5")
		expect.Equal(t, "attempts", f.Nodes[0].Calls("eth_getBalance")+f.Nodes[1].Calls("eth_getBalance"), 5)
	})
}

func TestAReadThatRunsOutOfTimeIsCancelled(t *testing.T) {
	inBubble(t, gateway.Config{Timeout: 3 * time.Second}, func(t *testing.T, f front) {
		began, ended := time.Now(), make(chan time.Time, 8)
		f.all("eth_call", func(w http.ResponseWriter, r *fakenode.Request) {
			fakenode.Hang(w, r)
			ended <- time.Now()
		})
		f.has(f.post(request("1", "eth_call", "[]")), "408 ", `"class":"timeout"`)
		expect.Equal(t, "when the upstream work ended", (<-ended).Sub(began), 3*time.Second)
	})
}

func TestRequestsPastTheLimitAreRefusedAtOnce(t *testing.T) {
	inBubble(t, gateway.Config{Timeout: time.Second}, func(_ *testing.T, f front) {
		f.Break(0, fakenode.ErrRefused)
		f.Break(1, fakenode.ErrRefused)
		read := request("1", "eth_blockNumber", "[]")
		f.post(read)
		var waiting sync.WaitGroup
		for range 2048 {
			waiting.Go(func() { f.has(f.post(read), "408 ") })
		}
		synctest.Wait()
		body, _ := send(0)
		f.has(f.post(body), "429 ", "nothing of this one was sent")
		waiting.Wait()
		f.has(f.post(read), "408 ")
	})
}

func TestARepeatedWriteIsSentOnlyIfNoNodeHoldsIt(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		sends := func() int { return f.Nodes[0].Calls(sendRaw) + f.Nodes[1].Calls(sendRaw) }
		f.all(sendRaw, fakenode.After(2*time.Second, fakenode.Answer))
		body, hash := send(0)
		gone, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, hangUp)
		var repeats sync.WaitGroup
		repeats.Go(func() { f.post(body, func(r *http.Request) { *r = *r.WithContext(gone) }) })
		synctest.Wait()
		for range 5 {
			repeats.Go(func() { f.has(f.post(body), `200 {"id":1,"result":"`+hash) })
		}
		repeats.Wait()
		f.has(f.post("["+body+"]"), hash)
		expect.Equal(t, "sends", sends(), 1)

		f.all(sendRaw, fakenode.Hang)
		body, hash = send(1)
		for range 3 {
			began := time.Now()
			f.has(f.post(body), "200 ", `"outcome":"unknown","hash":"`+hash)
			expect.Between(t, "time", time.Since(began), 0, 8*time.Second)
		}
		expect.Equal(t, "sends, after three of a transaction that no node shows", sends(), 4)

		<-time.After(time.Minute)
		f.all(sendRaw, fakenode.Error(-32000, "insufficient funds"))
		for range 2 { // a refusal is not remembered
			f.has(f.post(body), `"code":-32000,"message":"insufficient funds"`, `"outcome":"rejected"`)
		}
		expect.Equal(t, "sends", sends(), 6)
	})
}

func TestPagesStrangersAndPrivilegedMethodsAreRefused(t *testing.T) {
	read := request("1", "eth_blockNumber", "[]")
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	inBubble(t, gateway.Config{Allowed: []string{"evm_mine"}}, func(t *testing.T, f front) {
		f.has(f.post(read, header("Origin", "https://page.test")), "403 ")
		f.has(f.post(read, header("Content-Type", "text/plain")), "415 ")
		f.has(f.post(read, func(r *http.Request) { r.Host = "page.test:8545" }), "403 ")
		f.has(f.post(read, func(r *http.Request) { r.URL.Path = "/other" }), "404 ", "/dev")
		for _, method := range []string{"eth_sendTransaction", "eth_signTypedData_v4", "personal_unlockAccount", "ADMIN_addPeer", "debug_setHead", `\u0065th_sign`} {
			f.has(f.post(request("1", method, "[]")), "--allow")
		}
		f.has(f.post(`{"jsonrpc":"2.0","id":1,"method":"eth_blockNumber","method":"eth_sign"}`), "-32600")
		expect.Equal(t, "calls beyond the checks of the chain", f.Nodes[0].Calls(fakenode.Any), 1)
		f.all("evm_mine", fakenode.Result("true"))
		f.has(f.post(request("1", "evm_mine", "[]")), `"result":true`)
	})
	inBubble(t, gateway.Config{Token: "open sesame"}, func(_ *testing.T, f front) {
		get := func(path string) func(*http.Request) {
			return func(r *http.Request) { r.Method, r.URL.Path = http.MethodGet, path }
		}
		bearer := header("Authorization", "Bearer open sesame")
		f.has(f.post(read), "401 ")
		f.has(f.post(read, bearer, func(r *http.Request) { r.Host = "gateway.internal" }), "200 ")
		f.has(f.post(read, func(r *http.Request) { r.SetBasicAuth("", "open sesame") }), "200 ")
		f.has(f.post("", get("/healthz")), "200 ")
		f.has(f.post("", get("/metrics")), "401 ")
		f.has(f.post("", get("/status"), bearer), `"network": "1337"`, `"state": "healthy"`)
		f.Break(0, fakenode.ErrRefused)
		f.Break(1, fakenode.ErrRefused)
		<-time.After(11 * time.Second)
		f.has(f.post("", get("/healthz")), "503 ")
		f.has(f.post(read, bearer), "408 ", "no endpoint is available")
	})
}

func TestReloadDropsNoCallAndKeepsTheOldIfTheNewIsBad(t *testing.T) {
	inBubble(t, gateway.Config{}, func(t *testing.T, f front) {
		f.all("eth_call", fakenode.After(900*time.Millisecond, fakenode.Result(`"0x"`)))
		var calls sync.WaitGroup
		calls.Go(func() { f.has(f.post(request("1", "eth_call", "[]")), `"result":"0x"`) })
		synctest.Wait()
		only := func(i int) []input.Chain {
			return []input.Chain{chain(t, "dev", f.URL(i), provider.WithDialer(f.Dial))}
		}
		expect.OK(t, f.Load(t.Context(), only(1)))
		calls.Wait()
		f.Nodes[0].Chain.Store(5)
		expect.Says(t, f.Load(t.Context(), only(0)), "serve chain 5, not 1337")
		f.has(f.post(request("1", "eth_chainId", "[]")), "0x539")
	})
}

func TestFiltersOutliveTheirNodeAndAReorg(t *testing.T) {
	nodes := providertest.New(t, 2)
	server := httptest.NewServer(start(t, gateway.Config{}, chain(t, "", nodes.URLs())))
	defer server.Close()
	client, err := rpc.Dial(server.URL)
	expect.OK(t, err)
	defer client.Close()
	var logs, blocks string
	expect.OK(t, client.Call(&logs, "eth_newFilter", map[string]any{"topics": []any{[]any{common.Hash{}, common.Hash{1}}}}))
	expect.OK(t, client.Call(&blocks, "eth_newBlockFilter"))
	changes := func(want string) {
		t.Helper()
		seen := ""
		for end := time.Now().Add(30 * time.Second); len(seen) < len(want) && time.Now().Before(end); {
			var got []types.Log
			expect.OK(t, client.Call(&got, "eth_getFilterChanges", logs))
			for _, l := range got {
				seen += fmt.Sprint(map[bool]string{true: "-", false: "+"}[l.Removed], l.BlockNumber)
			}
		}
		expect.Equal(t, "changes", seen, want)
	}
	for nonce := range uint64(2) {
		tx, _ := nodes.Accounts[0].Sign(common.Address{}, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 500_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("5f5f5fa1")}))
		expect.OK(t, nodes.Truth.SendTransaction(t.Context(), tx))
		nodes.Mine()
	}
	nodes.Endpoints[0].Set(providertest.Down())
	changes("+2+3")
	var hashes []common.Hash
	expect.OK(t, client.Call(&hashes, "eth_getFilterChanges", blocks))
	expect.Equal(t, "blocks", len(hashes), 2)
	expect.OK(t, nodes.Reorg(1))
	nodes.Mine()
	changes("-3+5")
	expect.OK(t, client.Call(nil, "eth_uninstallFilter", logs))
	expect.Says(t, client.Call(nil, "eth_getFilterChanges", logs), "filter not found")
}

func FuzzRequests(f *testing.F) {
	body, _ := send(0)
	for _, seed := range []string{body, "[" + request(`"x"`, "eth_getBalance", `["0x1"]`) + ",1,{}]", request("1", "eth_newFilter", `[{"address":null,"topics":[null,[null]],"fromBlock":"0x1"}]`)} {
		f.Add(seed)
	}
	upstream := httptest.NewServer(fakenode.New())
	f.Cleanup(upstream.Close)
	g := start(f, gateway.Config{Timeout: 20 * time.Millisecond}, chain(f, "", upstream.URL, provider.WithMaxRetries(0), provider.WithFailFast()))
	f.Fuzz(func(t *testing.T, body string) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/", strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		g.ServeHTTP(w, r)
		if reply, _ := io.ReadAll(w.Body); w.Code != http.StatusNoContent && !json.Valid(reply) {
			t.Fatalf("%d %s", w.Code, reply)
		}
	})
}
