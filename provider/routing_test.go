package provider_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func answerIn(d time.Duration) fakenode.Script { return fakenode.After(d, fakenode.Answer) }

func TestSlowEndpointIsHedgedLeftAndReturnedTo(t *testing.T) {
	for _, usual := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, 200 * time.Millisecond} {
		inBubble(t, 3, func(t *testing.T, w world) {
			w.all(fakenode.Any, answerIn(usual))
			c := w.dial()
			traffic(t, c, 2*time.Second)
			expect.Equal(t, "hedges while all is well", w.total(getBalance), 200)

			var canceled atomic.Int64
			w.Nodes[0].On(fakenode.Any, func(rw http.ResponseWriter, r *fakenode.Request) {
				if answerIn(20*usual)(rw, r); r.Context().Err() != nil {
					canceled.Add(1)
				}
			})
			expect.Between(t, "slowest read", slices.Max(traffic(t, c, 10*time.Second)), usual, 3*usual)
			expect.Equal(t, "state", stateOf(c, 0), rotation.Slow)
			expect.Between(t, "losers canceled", canceled.Load(), 3, 60)

			w.Nodes[0].On(fakenode.Any, answerIn(usual))
			traffic(t, c, 30*time.Second)
			expect.Equal(t, "state", stateOf(c, 0), rotation.Healthy)
		})
	}
}

func TestEndpointThatWasAlwaysSlowIsLeft(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].On(fakenode.Any, answerIn(90*time.Millisecond))
		w.Nodes[1].On(fakenode.Any, answerIn(10*time.Millisecond))
		took := traffic(t, w.dial(), 10*time.Second)
		expect.Equal(t, "last read", took[len(took)-1], 10*time.Millisecond)
	})
}

func TestHeavyCallsAreNotDoubledByLightOnes(t *testing.T) {
	const trace = "debug_traceTransaction"
	inBubble(t, 2, func(t *testing.T, w world) {
		w.all(trace, fakenode.After(3*time.Second, fakenode.Result("1")))
		c := w.dial()
		for range 30 {
			traffic(t, c, 100*time.Millisecond)
			expect.OK(t, c.CallContext(t.Context(), nil, trace))
		}
		expect.Equal(t, "traces", fmt.Sprint(w.calls(trace)), "[30 0]")
	})
}

func TestFailoverGoesToAnotherDomainFirst(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(1), Domain: "a.test"}))
		w.Nodes[0].On(getBalance, fakenode.Body(503, ""))
		for range 5 {
			readAt(t, c)
		}
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[3 0 5]")
	})
}

func TestCostlyTierIsTheLastResort(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), Tier: 1}))
		traffic(t, c, 3*time.Second)
		expect.Equal(t, "requests to it, which are its chain check", w.Nodes[0].Calls(fakenode.Any), 1)
		w.Break(1, fakenode.ErrRefused)
		w.Nodes[2].On(getBalance, answerIn(300*time.Millisecond))
		readAt(t, c)
		expect.Equal(t, "hedges to it", w.Nodes[0].Calls(getBalance), 0)
		w.Nodes[2].On(getBalance, fakenode.Hang)
		readAt(t, c)
		expect.Equal(t, "reads at it", w.Nodes[0].Calls(getBalance), 1)
	})
}

func TestRateLimitSpillsOverOrWaits(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		limited := provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), RateLimit: 20})
		// A read waits a moment if a health check takes its token first.
		expect.Between(t, "slowest read", slices.Max(traffic(t, w.dial(limited), 10*time.Second)), 0, 2*time.Millisecond)
		expect.Between(t, "calls at the limited endpoint, checks included", w.Nodes[0].Calls(fakenode.Any), 195, 205)

		start := time.Now()
		traffic(t, dial(t, w.URL(0), limited, provider.WithDialer(w.Dial)), time.Second)
		expect.Between(t, "100 reads with nowhere to spill", time.Since(start), 4800*time.Millisecond, 6*time.Second)
	})
}

func TestRateLimitCountsEachCallOfABatch(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c, start, batch := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), RateLimit: 100})), time.Now(), balances(500)
		time.AfterFunc(time.Second, func() { expect.Between(t, "calls in the first second", w.total(getBalance), 80, 120) })
		expect.OK(t, c.BatchCallContext(t.Context(), batch))
		expectOwnBalances(t, batch)
		expect.Between(t, "time", time.Since(start), 4700*time.Millisecond, 6*time.Second)
	})
}

func TestRateLimitSlowsABatchNoMoreThanItMust(t *testing.T) {
	for _, tc := range []struct {
		nodes, calls int
		most         time.Duration
	}{{1, 100, 15 * time.Second}, {2, 8000, time.Second}} {
		inBubble(t, tc.nodes, func(t *testing.T, w world) {
			c, batch := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), RateLimit: 15})), balances(tc.calls)
			w.all(getBalance, answerIn(300*time.Millisecond))
			expect.OK(t, c.BatchCallContext(within(t, tc.most), batch))
			expectOwnBalances(t, batch)
			expect.Between(t, "calls at the limited endpoint", w.Nodes[0].Calls(getBalance), 0, 100)
		})
	}
}

func TestListCanBeReplacedWhileRunning(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, w world) {
		w.all(getBalance, answerIn(50*time.Millisecond))
		w.Nodes[3].Chain.Store(5)
		c := dial(t, w.URL(0)+","+w.URL(1), provider.WithDialer(w.Dial))
		var calls sync.WaitGroup
		calls.Go(func() { traffic(t, c, 2*time.Second) })
		pass(time.Second + time.Millisecond)
		expect.Says(t, c.SetEndpoints("nonsense"), "no scheme")
		expect.OK(t, c.SetEndpoints(w.URL(3)+","+w.URL(2)+","+w.URL(1)))
		calls.Wait()
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[101 0 99 0]")
		status := c.Status().Endpoints
		expect.Equal(t, "list", fmt.Sprintln(status[0].Name, status[0].State, status[2].Name), "d.test#3 barred b.test#2\n")
	})
}

func TestImpatientCallerDoesNotBreakItsHTTP2Neighbours(t *testing.T) {
	s := serveNodes(t, "HTTP2", 1)
	c := s.dial(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	s.nodes[0].On("eth_call", func(w http.ResponseWriter, r *fakenode.Request) {
		close(arrived)
		<-release
		fakenode.Result(`"0x"`)(w, r)
	})
	s.nodes[0].On(getBalance, fakenode.Hang)
	go func() {
		<-arrived
		_, _ = c.BalanceAt(within(t, 20*time.Millisecond), someone, nil)
		close(release)
	}()
	expect.OK(t, c.CallContext(t.Context(), nil, "eth_call"))
	expect.Equal(t, "sends", s.nodes[0].Calls("eth_call"), 1)
}
