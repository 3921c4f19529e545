package provider_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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

	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/internal/wsbridge"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	getBalance = "eth_getBalance"
	sendRaw    = "eth_sendRawTransaction"
)

var (
	someone = common.HexToAddress("0x01")
	payer   = providertest.Account{Key: crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("payer")))}
)

// accountNumber gives reads that differ, so that none is joined with another.
func accountNumber(i int) common.Address { return common.BigToAddress(big.NewInt(int64(i) + 1)) }

func payment(nonce uint64) *types.Transaction { return payer.Transfer(nonce, someone, big.NewInt(1)) }

func rawOf(tx *types.Transaction) hexutil.Bytes {
	raw, _ := tx.MarshalBinary()
	return raw
}

// world is scripted nodes in memory, on the bubble's clock.
type world struct {
	*fakenode.Network
	t *testing.T
}

func inBubble(t *testing.T, nodes int, f func(t *testing.T, w world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(t, world{fakenode.NewNetwork(t, nodes), t}) })
}

func (w world) dial(opts ...provider.Option) *provider.Client {
	w.t.Helper()
	c := dial(w.t, w.URLs(), append(opts, provider.WithDialer(w.Dial))...)
	synctest.Wait()
	return c
}

func (w world) all(method string, s fakenode.Script) {
	for _, n := range w.Nodes {
		n.On(method, s)
	}
}

func (w world) calls(method string) []int {
	counts := make([]int, len(w.Nodes))
	for i, n := range w.Nodes {
		counts[i] = n.Calls(method)
	}
	return counts
}

func (w world) total(method string) (sum int) {
	for _, n := range w.calls(method) {
		sum += n
	}
	return sum
}

// pass lets time go by on the bubble's clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func dial(t testing.TB, urls string, opts ...provider.Option) *provider.Client {
	t.Helper()
	c, err := provider.Dial(t.Context(), urls, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// readAt reads a scripted balance, and returns the block that it came from.
func readAt(t testing.TB, c *provider.Client) uint64 {
	t.Helper()
	balance, err := c.BalanceAt(t.Context(), someone, nil)
	if err != nil {
		t.Fatal(err)
	}
	return new(big.Int).And(balance, new(big.Int).SetUint64(1<<64-1)).Uint64()
}

func stateOf(c *provider.Client, i int) rotation.State { return c.Status().Endpoints[i].State }

// servers is scripted nodes on real sockets.
type servers struct {
	nodes []*fakenode.Node
	http  []*httptest.Server
	tls   provider.Option
}

var protocols = []string{"HTTP1", "HTTP2"}

func serveNodes(t testing.TB, protocol string, n int) servers {
	var s servers
	var handlers []http.Handler
	for range n {
		node := fakenode.New()
		s.nodes, handlers = append(s.nodes, node), append(handlers, node)
	}
	s.http, s.tls = serve(t, protocol, handlers...)
	return s
}

func serve(t testing.TB, protocol string, handlers ...http.Handler) ([]*httptest.Server, provider.Option) {
	return serveClosingIdle(t, protocol, 0, handlers...)
}

// serveClosingIdle closes each connection that has been idle for so long, unless that is 0. Over HTTP/2 it sends GOAWAY.
func serveClosingIdle(t testing.TB, protocol string, idle time.Duration, handlers ...http.Handler) ([]*httptest.Server, provider.Option) {
	var all []*httptest.Server
	roots := x509.NewCertPool()
	for _, h := range handlers {
		server := httptest.NewUnstartedServer(wsbridge.Bridge{Calls: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if (r.ProtoMajor == 2) != (protocol == "HTTP2") {
				t.Errorf("a request came over %s in a test of %s", r.Proto, protocol)
			}
			h.ServeHTTP(w, r)
		})})
		server.Config.ErrorLog, server.Config.IdleTimeout = log.New(io.Discard, "", 0), idle
		if server.EnableHTTP2 = protocol == "HTTP2"; protocol == "HTTP1" {
			server.Start()
		} else {
			server.StartTLS()
			roots.AddCert(server.Certificate())
		}
		if protocol == "WebSocket" {
			server.URL = strings.Replace(server.URL, "http", "ws", 1)
		}
		t.Cleanup(server.Close)
		all = append(all, server)
	}
	return all, provider.WithTLS(&tls.Config{RootCAs: roots})
}

func urlsOf(servers []*httptest.Server) string {
	var urls []string
	for _, s := range servers {
		urls = append(urls, s.URL)
	}
	return strings.Join(urls, ",")
}

func (s servers) dial(t testing.TB, opts ...provider.Option) *provider.Client {
	t.Helper()
	// On a busy machine, a handshake can take longer than the default allows.
	return dial(t, urlsOf(s.http), append([]provider.Option{s.tls, provider.WithTimeouts(provider.Timeouts{Connect: time.Minute})}, opts...)...)
}

// sideBySide runs subtests that mostly wait, without go test's limit on parallel tests.
type sideBySide struct {
	t     *testing.T
	wg    sync.WaitGroup
	slots chan struct{}
}

func newSideBySide(t *testing.T) *sideBySide {
	return &sideBySide{t: t, slots: make(chan struct{}, 32)}
}

func (s *sideBySide) run(name string, f func(*testing.T)) {
	s.slots <- struct{}{}
	s.wg.Go(func() {
		defer func() { <-s.slots }()
		s.t.Run(name, f)
	})
}

// waysToSend are all the ways that a transaction can enter the client.
var waysToSend = map[string]func(context.Context, *provider.Client, *types.Transaction) error{
	"typed": func(ctx context.Context, c *provider.Client, tx *types.Transaction) error {
		return c.SendTransaction(ctx, tx)
	},
	"raw": func(ctx context.Context, c *provider.Client, tx *types.Transaction) error {
		return c.CallContext(ctx, new(common.Hash), sendRaw, rawOf(tx))
	},
	"batch": func(ctx context.Context, c *provider.Client, tx *types.Transaction) error {
		return sendInBatch(ctx, c.BatchCallContext, tx)
	},
	"inner ethclient": func(ctx context.Context, c *provider.Client, tx *types.Transaction) error {
		return c.Eth().SendTransaction(ctx, tx)
	},
	"inner batch": func(ctx context.Context, c *provider.Client, tx *types.Transaction) error {
		return sendInBatch(ctx, c.Client().BatchCallContext, tx)
	},
}

func sendInBatch(ctx context.Context, call func(context.Context, []rpc.BatchElem) error, tx *types.Transaction) error {
	batch := []rpc.BatchElem{{Method: sendRaw, Args: []any{rawOf(tx)}, Result: new(json.RawMessage)}}
	if err := call(ctx, batch); batch[0].Error == nil {
		return err
	}
	return batch[0].Error
}

// corpus returns a path in the folder of recorded replies, or skips the test.
func corpus(t testing.TB, path string) string {
	root := os.Getenv("RPCROTOR_CORPUS")
	if root == "" {
		t.Skip("RPCROTOR_CORPUS is not set")
	}
	return filepath.Join(root, path)
}

// traffic reads 100 times a second for so long, each read on its own
// goroutine, and returns how long each took.
func traffic(t testing.TB, c *provider.Client, length time.Duration) []time.Duration {
	took := make([]time.Duration, length/(10*time.Millisecond))
	var reads sync.WaitGroup
	for i := range took {
		reads.Go(func() {
			start := time.Now()
			if _, err := c.BalanceAt(t.Context(), accountNumber(i), nil); err != nil {
				t.Error(err)
			}
			took[i] = time.Since(start)
		})
		<-time.After(10 * time.Millisecond)
	}
	reads.Wait()
	return took
}

// mine adds a block to each of the nodes at every interval, until the test ends.
func (w world) mine(interval time.Duration, nodes ...int) {
	go func() {
		for {
			select {
			case <-time.After(interval):
				for _, i := range nodes {
					w.Nodes[i].Head.Add(1)
				}
			case <-w.t.Context().Done():
				return
			}
		}
	}()
}

// unchecked is the option that passes results on as they come.
func unchecked(c *settings.Client) error {
	c.Unchecked = true
	return nil
}

// patient is the option for a test on the real clock that a hedge would upset, or a second opinion that comes late.
func patient(c *settings.Client) error {
	c.Slack = time.Hour
	return nil
}

func expectNobodyCaught(t testing.TB, c *provider.Client) {
	t.Helper()
	for _, e := range c.Status().Endpoints {
		if len(e.Caught) > 0 || e.Forked {
			t.Errorf("%s is sound, and was caught at %+v; forked: %v", e.Name, e.Caught, e.Forked)
		}
	}
}
