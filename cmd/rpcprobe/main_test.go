package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"rpcprobe": main}) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Values["world"] = &world{endpoints: map[string]*providertest.Endpoint{}}
			fixture, err := filepath.Abs("../../ledgerconn/outbox/testdata/v1.db.gz")
			env.Setenv("FIXTURE", fixture)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"chain": inWorld((*world).start), "fault": inWorld((*world).fault), "mine": inWorld((*world).mine), "fake": inWorld((*world).fake),
			"emit": inWorld((*world).emit), "pay": inWorld((*world).pay), "writes": inWorld((*world).writes), "exits": exits, "await": await, "fetch": fetch, "hold": hold,
		},
	})
}

// world is the endpoints of one script. Each has its URL in the variable of its name.
type world struct {
	chain     *providertest.Chain
	endpoints map[string]*providertest.Endpoint
}

func inWorld(f func(*world, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, args []string) { f(ts.Value("world").(*world), ts, args) }
}

func number(ts *testscript.TestScript, arg string) int {
	n, err := strconv.Atoi(arg)
	ts.Check(err)
	return n
}

// chain NAME... starts real nodes on a new chain.
func (w *world) start(ts *testscript.TestScript, names []string) {
	chain, err := providertest.Start(len(names))
	ts.Check(err)
	ts.Defer(chain.Close)
	w.chain = chain
	for i, name := range names {
		w.endpoints[name] = chain.Endpoints[i]
		ts.Setenv(name, chain.Endpoints[i].URL)
	}
}

// fault NAME KIND [OTHER]
func (w *world) fault(ts *testscript.TestScript, args []string) {
	w.endpoints[args[0]].Set(map[string]providertest.Fault{
		"down": providertest.Down(), "hang": providertest.Hang(), "lag": providertest.Lag(), "html": providertest.HTMLPage(),
		"slow": providertest.Slow(150 * time.Millisecond), "lose": providertest.LoseWriteReplies(),
		"key": providertest.Reply(401, "invalid key /v2/SECRETKEY"), "quota": providertest.Reply(402, "pay up"),
		// A request ends the process that the script started and named in its file "pid", and is answered after that.
		"sigterm": providertest.Wrap(func(next http.Handler) http.Handler {
			process, err := os.FindProcess(number(ts, strings.TrimSpace(ts.ReadFile("pid"))))
			ts.Check(err)
			signal := sync.OnceValue(func() error { return process.Signal(syscall.SIGTERM) })
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = signal()
				<-time.After(200 * time.Millisecond)
				next.ServeHTTP(w, r)
			})
		}),
		"hidelogs": providertest.HideLogs(), "balance": providertest.LoadBalance(1, w.endpoints[args[len(args)-1]]),
		"flaky":     providertest.Sometimes(0.3, 1, providertest.Reply(502, "")),
		"throttled": providertest.Sometimes(0.3, 1, providertest.RateLimit()),
	}[args[1]])
}

// mine BLOCKS
func (w *world) mine(ts *testscript.TestScript, args []string) {
	for range number(ts, args[0]) {
		w.chain.Mine()
	}
}

// pay NONCE puts a signed payment in $RAW, and its hash in $HASH.
func (w *world) pay(ts *testscript.TestScript, args []string) {
	tx := w.chain.Accounts[0].Transfer(uint64(number(ts, args[0])), common.Address{1}, big.NewInt(255))
	if len(args) > 1 { // a deployment whose code is not valid
		from := w.chain.Accounts[0]
		tx, _ = from.Sign(from.Address, types.NewTx(&types.LegacyTx{Nonce: tx.Nonce(), GasPrice: tx.GasFeeCap(), Gas: 1e6, Data: []byte{0xfe}}))
	}
	raw, _ := tx.MarshalBinary()
	ts.Setenv("FROM", w.chain.Accounts[0].Address.Hex())
	ts.Setenv("RAW", hexutil.Encode(raw))
	ts.Setenv("HASH", tx.Hash().Hex())
}

// emit mines a block with a log.
func (w *world) emit(ts *testscript.TestScript, _ []string) {
	from := w.chain.Accounts[1]
	tx, _ := from.Sign(from.Address, types.NewTx(&types.LegacyTx{GasPrice: big.NewInt(1e11), Gas: 1e6, Data: common.FromHex("5f5fa0")}))
	ts.Check(w.chain.Truth.SendTransaction(context.Background(), tx))
	w.chain.Mine()
}

// writes N checks how many transactions the endpoints have received.
func (w *world) writes(ts *testscript.TestScript, args []string) {
	n := 0
	for _, e := range w.endpoints {
		n += len(e.Writes())
	}
	if n != number(ts, args[0]) {
		ts.Fatalf("%d writes", n)
	}
}

// fake NAME KIND starts a scripted node.
func (w *world) fake(ts *testscript.TestScript, args []string) {
	node := fakenode.New()
	server := httptest.NewUnstartedServer(node)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	switch args[1] {
	case "other-chain":
		node.Chain.Store(5)
	case "solana", "cometbft":
		node.Speaks = dialect.Named(args[1])
	case "syncing":
		node.On("eth_syncing", fakenode.Result(`{"currentBlock":"0x64","highestBlock":"0x1000"}`))
	case "halted":
		node.Chain.Store(1)
		node.On("eth_getBlockByNumber", fakenode.Result(`{"number":"0x64","timestamp":"0x60000000"}`))
	case "hostile":
		node.On("web3_clientVersion", fakenode.Result(`"\u001b[2J\u001b]0;x\u0007evil\u009b\u202e SECRETKEY"`))
	case "limited":
		limit(node)
	case "limited-and-flaky", "flaky":
		node.Head.Store(1_000_000)
		if args[1] != "flaky" {
			limit(node)
		}
		var requests atomic.Int64
		server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1)%4 == 0 {
				http.Error(w, "", http.StatusServiceUnavailable)
			} else {
				node.ServeHTTP(w, r)
			}
		})
	case "expiring":
		server.EnableHTTP2, server.TLS = true, expiringCert(ts)
	}
	if server.TLS != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	ts.Defer(server.Close)
	ts.Setenv(args[0], server.URL)
}

// limit gives a node 127 blocks of state, batches of 25, and logs over 3,000 blocks.
func limit(node *fakenode.Node) {
	const head = 1_000_000
	node.Head.Store(head)
	node.On("debug_traceTransaction", fakenode.Error(-32000, "transaction not found"))
	node.On(fakenode.Any, func(w http.ResponseWriter, r *fakenode.Request) {
		m, _ := dialect.Ethereum.Method(r.Calls[0].Method)
		switch at := m.Target(r.Calls[0].Params); {
		case len(r.Calls) > 25:
			fakenode.Body(200, `{"id":null,"error":{"code":-32600,"message":"batch too large"}}`)(w, r)
		case m.Range && at.Number-at.First >= 3000:
			fakenode.Error(-32000, "block range is too wide")(w, r)
		case m.State && at.First < head-127:
			fakenode.Error(-32000, "missing trie node")(w, r)
		default:
			fakenode.Answer(w, r)
		}
	})
}

func expiringCert(ts *testscript.TestScript) *tls.Config {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ts.Check(err)
	cert := &x509.Certificate{SerialNumber: common.Big1, NotAfter: time.Now().Add(72 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, &key.PublicKey, key)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs("root.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}

// exits CODE ARG... runs rpcprobe, and checks its exit code and that no key shows.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if failure, ok := errors.AsType[*exec.ExitError](ts.Exec("rpcprobe", args[1:]...)); ok {
		code = failure.ExitCode()
	}
	if code != number(ts, args[0]) {
		ts.Fatalf("exit code %d", code)
	}
	if strings.Contains(ts.ReadFile("stdout")+ts.ReadFile("stderr"), "SECRETKEY") {
		ts.Fatalf("the key shows")
	}
}

// await FILE TEXT waits until another process has written the text.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for range 1500 {
		if data, _ := os.ReadFile(ts.MkAbs(args[0])); strings.Contains(string(data), args[1]) {
			return
		}
		<-time.After(20 * time.Millisecond)
	}
	ts.Fatalf("%s never held %q", args[0], args[1])
}

// fetch FILE PATH [BODY] asks the gateway whose first line of output is in the file.
func fetch(ts *testscript.TestScript, _ bool, args []string) {
	address := regexp.MustCompile(`http://[^/]+`).FindString(ts.ReadFile(args[0])) + args[1]
	req, err := http.NewRequest(map[int]string{2: http.MethodGet, 3: http.MethodPost}[len(args)], address, strings.NewReader(strings.Join(args[2:], "")))
	ts.Check(err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	ts.Check(err)
	defer resp.Body.Close()
	_, _ = io.Copy(ts.Stdout(), resp.Body)
}

// hold FILE opens an outbox as an agent would, until the script ends.
func hold(ts *testscript.TestScript, _ bool, args []string) {
	conn, err := ledgerconn.Open(context.Background(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{ts.Getenv("A")}}}})
	ts.Check(err)
	box, err := outbox.Open(ts.MkAbs(args[0]), conn, outbox.Config{Resend: outbox.NeverResend, Raise: outbox.NeverRaise})
	ts.Check(err)
	ts.Defer(func() { _, _ = box.Close(context.Background()), conn.Close(context.Background()) })
}

func TestBinaryLinksNoNode(t *testing.T) {
	for pkg, banned := range map[string][]string{
		".":                       {"go-ethereum/node", "go-ethereum/eth\n", "go-ethereum/core\n", "pebble"},
		"../../provider":          {"go-ethereum/node", "go-ethereum/core\n", "charm", "yaml", "bbolt", "redis", "prometheus", "pgx", "huma"},
		"../../ledgerconn/outbox": {"pgx", "huma"},
	} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		expect.OK(t, err)
		for _, name := range banned {
			expect.Equal(t, fmt.Sprint(pkg, " links ", name), strings.Contains(string(deps), name), false)
		}
	}
}

// BenchmarkTwoHundredURLs times the whole command, with a quarter of its URLs hanging and a timeout of 2 s.
func BenchmarkTwoHundredURLs(b *testing.B) {
	chain := providertest.New(b, 4)
	chain.Endpoints[3].Set(providertest.Hang())
	args := []string{"--timeout", "2s"}
	for i := range 200 {
		args = append(args, fmt.Sprint(chain.Endpoints[i%4].URL, "/?n=", i))
	}
	for b.Loop() {
		out, _ := exec.CommandContext(b.Context(), "rpcprobe", args...).Output()
		expect.Equal(b, "the verdict", strings.Contains(string(out), "150 of 200 healthy"), true)
	}
}
