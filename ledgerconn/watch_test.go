package ledgerconn_test

import (
	"context"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// mining makes a block every 12 s. Block 150 holds the transaction hash.
func (s scripted) mining(t *testing.T, receiptFrom uint64) {
	go func() {
		for ticker := time.NewTicker(12 * time.Second); ; {
			select {
			case <-ticker.C:
				for _, n := range s.Nodes {
					n.Head.Add(1)
				}
			case <-t.Context().Done():
				return
			}
		}
	}()
	s.on("eth_getBlockByNumber", func(w http.ResponseWriter, r *fakenode.Request) {
		n, numbered := dialect.Quantity(jsonrpc.Param(r.Calls[0].Params, 0))
		if !numbered {
			n = r.Node.Head.Load()
		}
		held := map[uint64]string{150: `"` + hash.Hex() + `"`}[n]
		fakenode.Result(fmt.Sprintf(`{"number":"%#x","hash":"%#064x","parentHash":"%#064x","transactions":[%s]}`, n, n+1, n, held))(w, r)
	})
	s.on(getReceipt, func(w http.ResponseWriter, r *fakenode.Request) {
		if asked, _ := dialect.Hash(jsonrpc.Param(r.Calls[0].Params, 0)); !r.Batch && asked == hash && r.Node.Head.Load() >= receiptFrom {
			receiptIn(hash, 150, 151)(w, r)
			return
		}
		fakenode.Answer(w, r)
	})
}

func (s scripted) calls() (n int) {
	for _, node := range s.Nodes {
		n += node.Calls(fakenode.Any)
	}
	return n
}

func TestWaitsWakeOnBlocksAndEndOnSchedule(t *testing.T) {
	inBubble(t, 3, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.mining(t, 150)
		start := time.Now()
		var waits sync.WaitGroup
		for i := range int64(300) {
			waits.Go(func() {
				_, err := s.Ledger.Receipt(t.Context(), common.BigToHash(big.NewInt(1e9+i)))
				expect.Says(t, err, "not mined after 60 polls")
				expect.Between(t, "time", time.Since(start), 49*time.Minute+30*time.Second, 50*time.Minute)
			})
		}
		waits.Go(func() {
			_, err := s.Ledger.Receipt(t.Context(), hash, ledgerconn.Confirmations(3))
			expect.Equal(t, "error", err, nil)
			expect.Between(t, "time of the third block", time.Since(start), 52*12*time.Second, 52*12*time.Second+4*time.Second)
		})
		<-time.After(time.Minute)
		before := s.calls()
		<-time.After(200 * 12 * time.Second)
		expect.Between(t, "calls in 200 blocks", s.calls()-before, 200, 999)
		waits.Wait()

		<-time.After(time.Second)
		before = s.calls()
		<-time.After(time.Hour)
		expect.Equal(t, "calls once no wait is left", s.calls(), before)
	})
}

func TestALateReceiptIsFoundAmongOtherWaits(t *testing.T) {
	for _, begin := range []time.Duration{time.Second, 605 * time.Second} { // before and just after its block
		inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			s.mining(t, 154)
			start := time.Now()
			for i := range int64(50) {
				go func() { _, _ = s.Ledger.Receipt(t.Context(), common.BigToHash(big.NewInt(1e9+i))) }()
			}
			<-time.After(begin)
			_, err := s.Ledger.Receipt(t.Context(), hash)
			expect.OK(t, err)
			expect.Between(t, "time", time.Since(start), 54*12*time.Second, 55*12*time.Second)
		})
	}
}

// BenchmarkWaits has 1,000 transactions wait behind a missing nonce on real
// nodes, with a block a second and default settings, and then mines some one at a time.
//
//	go test ./ledgerconn -run '^$' -bench Waits -benchtime 1x
func BenchmarkWaits(b *testing.B) {
	const waits, blocks, pace = 1000, 20, time.Second
	for name, urls := range map[string]func(*providertest.Chain) string{"polling": (*providertest.Chain).URLs, "WebSocket": (*providertest.Chain).WSURLs} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				nodes := providertest.New(b, 3)
				chain := chainOf(b, openAll(b, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{urls(nodes)}}}}), "dev")
				var minedAt atomic.Pointer[time.Time]
				ticker := time.NewTicker(pace)
				mine := func(n int) {
					for range n {
						<-ticker.C
						minedAt.Store(new(time.Now()))
						nodes.Mine()
					}
				}
				ctx, cancel := context.WithCancel(b.Context())
				var all sync.WaitGroup
				for i := range uint64(waits) {
					p, err := chain.Ledger.SendSigned(ctx, nodes.Accounts[0].Transfer(i+1, someone, common.Big1))
					expect.OK(b, err)
					all.Go(func() { _, _ = p.Wait(ctx) })
				}
				calls := func() int {
					return nodes.Endpoints[0].Calls() + nodes.Endpoints[1].Calls() + nodes.Endpoints[2].Calls()
				}
				mine(4)
				before := calls()
				mine(blocks)
				b.ReportMetric(float64(calls()-before)/blocks, "calls/block")
				cancel()
				all.Wait()

				delays := make([]time.Duration, 10)
				for i := range delays {
					p, err := chain.Ledger.SendSigned(b.Context(), nodes.Accounts[1].Transfer(uint64(i), someone, common.Big1))
					all.Go(func() { mine(1) })
					mined(b)(p, err)
					delays[i] = time.Since(*minedAt.Load())
					all.Wait()
				}
				b.ReportMetric(float64(slices.Max(delays))/float64(pace), "worst-blocks-late")
			}
		})
	}
}
