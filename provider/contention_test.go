package provider_test

import (
	"context"
	"math/big"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

// This file tests that calls which share a connection, a request or a rate do not make each other fail.

func concurrently(count int, call func(i int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { call(i) })
	}
	all.Wait()
}

func TestAJoinedReadDoesNotTakeAnOlderNull(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		read := func() (block map[string]any) {
			expect.OK(t, c.CallContext(t.Context(), &block, "eth_getUncleByBlockHashAndIndex", common.Hash{1}, "0x0"))
			return block
		}
		w.all("eth_getUncleByBlockHashAndIndex", fakenode.After(700*time.Millisecond, fakenode.Result(`null`)))
		go read()
		pass(100 * time.Millisecond)
		w.all("eth_getUncleByBlockHashAndIndex", fakenode.Result(`{"number":"0x1"}`))
		expect.Equal(t, "a read that began after the node had the block found it", read() != nil, true)
		pass(time.Second)
	})
}

func TestSharedReadsKeepTheirCallersDeadlines(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all("eth_getCode", fakenode.Result(`"0x01"`))
		c := w.dial()
		snap, err := c.Snapshot(t.Context(), nil)
		expect.OK(t, err)
		w.Break(0, fakenode.ErrRefused)
		time.AfterFunc(3*time.Minute, func() { w.Break(0, nil) })
		go c.CodeAtHash(t.Context(), someone, common.Hash{1}) //nolint:errcheck // it gives up after 30 s
		pass(29 * time.Second)
		concurrently(5, func(int) {
			_, err := c.CodeAtHash(within(t, 10*time.Minute), someone, common.Hash{1})
			expect.OK(t, err)
		})

		w.Break(0, fakenode.ErrRefused)
		time.AfterFunc(3*time.Minute, func() { w.Break(0, nil) })
		concurrently(4, func(i int) {
			_, err := snap.BalanceAt(within(t, 10*time.Minute), accountNumber(i), nil)
			expect.OK(t, err)
		})
	})
}

// dialSlowly returns a client whose handshakes take two round trips.
func dialSlowly(t *testing.T, w world) *provider.Client {
	w.all(fakenode.Any, answerIn(roundTrip))
	return dial(t, w.URLs(), provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		<-time.After(2 * roundTrip)
		return w.Dial(ctx, network, address)
	}))
}

func TestOneRestartIsNotTakenForAKeepAliveTimeout(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := dialSlowly(t, w)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		pass(1500 * time.Millisecond)
		w.Break(0, nil)
		before := w.Dials(0)
		for nonce := range uint64(100) {
			pass(3 * time.Second)
			expect.OK(t, c.SendTransaction(t.Context(), payment(nonce+1)))
		}
		expect.Between(t, "dials for 100 sends after one restart", w.Dials(0)-before, 1, 3)
	})
}

func TestAConnectionIsMadeReadyAgainAfterAnOutage(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := dialSlowly(t, w)
		pass(20 * time.Second)
		w.Break(0, fakenode.ErrRefused)
		pass(5 * time.Second)
		w.Break(0, nil)
		pass(5 * time.Minute)
		start := time.Now()
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		expect.Between(t, "the time of a send, with the check of a new server's chain", time.Since(start), roundTrip, 2*roundTrip)
	})
}

func slowRead(ctx context.Context, c *provider.Client, i int) {
	_, _ = c.FilterLogs(ctx, ethereum.FilterQuery{FromBlock: big.NewInt(90), ToBlock: big.NewInt(91), Addresses: []common.Address{accountNumber(i)}})
}

type tallyConn struct {
	net.Conn
	uncount func()
}

func (c tallyConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

func TestConnectionsThatSeemDeadAreReplacedOnlyOnce(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all("eth_getLogs", answerIn(8*time.Second))
		var open atomic.Int64
		c := dial(t, w.URLs(), provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			expect.Between(t, "open connections", open.Add(1), 1, 2*512+4)
			conn, err := w.Dial(ctx, network, address)
			return tallyConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, err
		}))
		readAt(t, c)
		concurrently(1500, func(i int) {
			patience := 7 * time.Second
			if i%20 == 0 {
				patience = time.Duration(1200+2*i) * time.Millisecond
			}
			pass(time.Duration(i) * 100 * time.Microsecond)
			slowRead(within(t, patience), c, i)
		})
	})
}

func TestReadsNeverTakeTheConnectionsThatAreKeptForWrites(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all(fakenode.Any, answerIn(roundTrip))
		w.all("eth_getLogs", answerIn(20*time.Second))
		c := w.dial()
		readAt(t, c)
		for i := range 600 {
			go slowRead(t.Context(), c, i)
		}
		for nonce := range uint64(6) {
			pass(time.Second)
			start := time.Now()
			expect.OK(t, c.SendTransaction(t.Context(), payment(nonce)))
			expect.Equal(t, "the time of a send beside 600 slow reads", time.Since(start), roundTrip)
		}
	})
}

func TestASendGoesAheadOfReadsThatWaitForARateLimit(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URLs(), RateLimit: 10}))
		for i := range 200 {
			go slowRead(t.Context(), c, i)
		}
		for nonce := range uint64(10) {
			pass(time.Second)
			start := time.Now()
			expect.OK(t, c.SendTransaction(t.Context(), payment(nonce)))
			expect.Between(t, "the wait of a send behind 200 reads, at 10 calls a second", time.Since(start), 0, 500*time.Millisecond)
		}
	})
}

// throttleOnce makes steady reads, of which the first endpoint throttles the last.
func throttleOnce(t *testing.T, w world, c *provider.Client) {
	w.all(fakenode.Any, answerIn(roundTrip))
	concurrently(20, func(i int) {
		pass(time.Duration(i) * 100 * time.Millisecond)
		_, err := c.BalanceAt(t.Context(), accountNumber(i), nil)
		expect.OK(t, err)
	})
	w.Nodes[0].On(getBalance, func(rw http.ResponseWriter, r *fakenode.Request) {
		w.Nodes[0].On(getBalance, answerIn(roundTrip))
		fakenode.Body(http.StatusTooManyRequests, "")(rw, r)
	})
	_, err := c.BalanceAt(t.Context(), someone, nil)
	expect.OK(t, err)
	expect.Between(t, "the learnt rate", c.Status().Endpoints[0].LearntRate, 1, 100)
}

func TestALearntRateDoesNotHideASentTransaction(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		throttleOnce(t, w, c)
		for nonce := range uint64(10) {
			expect.OK(t, c.SendTransaction(t.Context(), payment(nonce)))
		}
		concurrently(10, func(i int) {
			var tx map[string]any
			expect.OK(t, c.CallContext(t.Context(), &tx, "eth_getTransactionByHash", payment(uint64(i)).Hash()))
			expect.Equal(t, "a transaction that only its recipient has was found", tx != nil, true)
		})
	})
}

func TestAStrayThrottleDoesNotSlowALaterBurst(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		throttleOnce(t, w, c)
		pass(5 * time.Second)
		start := time.Now()
		concurrently(300, func(i int) {
			_, err := c.BalanceAt(t.Context(), accountNumber(i), nil)
			expect.OK(t, err)
		})
		expect.Between(t, "the time of 300 reads", time.Since(start), roundTrip, time.Second)
	})
}

func TestRepliesThatStallDoNotBlockAnotherEndpoints(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		const method = "debug_traceTransaction"
		large := `"0x` + strings.Repeat("ab", 2<<20) + `"`
		w.Nodes[0].On(method, func(rw http.ResponseWriter, r *fakenode.Request) {
			rw.Header().Set("Content-Length", strconv.Itoa(len(large)))
			_ = http.NewResponseController(rw).Flush()
			<-r.Context().Done()
		})
		w.Nodes[1].On(method, fakenode.After(roundTrip, fakenode.Result(large)))
		c := w.dial()
		concurrently(20, func(i int) {
			expect.OK(t, c.CallContext(within(t, 30*time.Second), nil, method, common.Hash{byte(i + 1)}))
		})
	})
}
