package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/time/rate"

	"github.com/rpcrotor/rpcrotor/internal/testcontract/positions"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// counter gets one wei in each block, so that its balance shows which block an answer is from.
var counter = common.Address{0xc0}

// world is the chain and the endpoints of one client's run.
type world struct {
	chain     *providertest.Chain
	contract  common.Address
	links     []*link
	fronts    []*httptest.Server
	throttled atomic.Int64

	nonce   uint64
	minedAt sync.Map // of time.Time, by block
	stop    func()
}

// newWorld starts an endpoint for each round trip, with TLS and HTTP/2 in front of a real node.
func newWorld(ctx context.Context, roundTrips []time.Duration) (*world, error) {
	chain, err := providertest.Start(len(roundTrips))
	if err != nil {
		return nil, err
	}
	w := &world{chain: chain, contract: crypto.CreateAddress(chain.Accounts[0].Address, 0), stop: func() {}}
	for i, e := range chain.Endpoints {
		target, _ := url.Parse(e.URL)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport, proxy.ErrorLog = &http.Transport{MaxConnsPerHost: 64, MaxIdleConnsPerHost: 64}, quiet
		front := httptest.NewUnstartedServer(proxy)
		front.EnableHTTP2, front.Config.ErrorLog, front.Config.HTTP2 = true, quiet, &http.HTTP2Config{MaxConcurrentStreams: 100}
		front.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		front.StartTLS()
		w.fronts = append(w.fronts, front)
		l, err := newLink(front.Listener.Addr().String(), roundTrips[i])
		if err != nil {
			w.close()
			return nil, err
		}
		w.links = append(w.links, l)
	}
	w.send(ctx, nil, 0, common.FromHex(positions.Bytecode))
	chain.Mine()
	return w, nil
}

var quiet = log.New(io.Discard, "", 0)

// certificate is the same for every front.
func (w *world) certificate() *x509.Certificate { return w.fronts[0].Certificate() }

func (w *world) urls(scheme string) (urls []string) {
	for _, l := range w.links {
		urls = append(urls, scheme+"://"+l.listener.Addr().String())
	}
	return urls
}

func (w *world) send(ctx context.Context, to *common.Address, wei int64, data []byte) {
	from := w.chain.Accounts[0]
	tx, _ := from.Sign(from.Address, types.NewTx(&types.LegacyTx{Nonce: w.nonce, To: to, Value: big.NewInt(wei), Gas: 1e6, GasPrice: big.NewInt(1e11), Data: data}))
	w.nonce++
	_ = w.chain.Truth.SendTransaction(ctx, tx) // if it fails, so do the checks of the answers
}

// firstBlock has the contract. Each later block pays the counter, and has one log.
const firstBlock = 2

func (w *world) mine(ctx context.Context, every time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	var miner sync.WaitGroup
	miner.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			w.send(ctx, &counter, 1, nil)
			w.send(ctx, &w.contract, 0, positions.Repay(1<<30))
			select {
			case <-ticker.C:
				w.minedAt.Store(w.chain.Mine(), time.Now())
			case <-ctx.Done():
				return
			}
		}
	})
	w.stop = func() {
		cancel()
		miner.Wait()
	}
}

// headAt returns the newest block at a time.
func (w *world) headAt(t time.Time) uint64 {
	head := uint64(firstBlock)
	for block, at := range w.minedAt.Range {
		if at.(time.Time).Before(t) {
			head = max(head, block.(uint64))
		}
	}
	return head
}

// plan throttles an endpoint as a vendor does, counting each call of a batch.
func (w *world) plan(perSecond, burst int) providertest.Fault {
	limiter := rate.NewLimiter(rate.Limit(perSecond), burst)
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if calls := bytes.Count(body, []byte(`"method"`)); !limiter.AllowN(time.Now(), calls) {
				w.throttled.Add(int64(calls))
				http.Error(rw, "too many requests", http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(rw, r)
		})
	})
}

// holdFinality makes every endpoint give the first block as its finalized one, as a chain whose finality is minutes behind.
func (w *world) holdFinality() {
	for _, e := range w.chain.Endpoints {
		e.Set(providertest.Wrap(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				body = bytes.ReplaceAll(body, []byte(`"finalized"`), []byte(`"0x1"`))
				r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
				next.ServeHTTP(rw, r)
			})
		}))
	}
}

func (w *world) billed() (sum int) {
	for _, e := range w.chain.Endpoints {
		sum += e.Calls()
	}
	return sum
}

func (w *world) connections() (sum int64) {
	for _, l := range w.links {
		sum += l.connections.Load()
	}
	return sum
}

func (w *world) close() {
	w.stop()
	for _, l := range w.links {
		l.close()
	}
	w.chain.Close()
	for _, front := range w.fronts {
		front.CloseClientConnections()
		front.Close()
	}
}
