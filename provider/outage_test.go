package provider_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func (w world) breakAll(err error) {
	for i := range w.Nodes {
		w.Break(i, err)
	}
	pass(0)
}

func (w world) dials() (sum int) {
	for i := range w.Nodes {
		sum += w.Dials(i)
	}
	return sum
}

func TestAnHoursOutage(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		var log lockedBuffer
		c := w.dial(provider.WithLogger(zerolog.New(&log).Level(zerolog.InfoLevel)))
		w.breakAll(fakenode.ErrRefused)
		start := time.Now()
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() {
				_, err := c.BalanceAt(within(t, 2*time.Hour), accountNumber(i), nil)
				expect.Equal(t, "a patient call", err, nil)
			})
		}
		calls.Go(func() { expect.Equal(t, "WaitOnline", c.WaitOnline(t.Context()), nil) })
		pass(0)
		before := w.dials()
		pass(10 * time.Second)
		expect.Between(t, "probes in the first 10 s", w.dials()-before, 20, 45)
		outage := c.Status().Outage
		expect.Equal(t, "outage", *outage, rotation.Outage{Since: start, Cause: rotation.CauseRemote, Waiting: 50})

		err := c.SendTransaction(t.Context(), payment(0))
		expect.Is(t, err, provider.ErrUnavailable)
		expect.Equal(t, "a write", fmt.Sprintln(provider.OutcomeOf(err), provider.ClassOf(err), time.Since(start)), "not_sent connection 40s\n")

		pass(30*time.Minute - time.Since(start))
		before = w.dials()
		pass(30 * time.Minute)
		expect.Between(t, "probes in the last 30 min", w.dials()-before, 3*30, 3*45)

		w.breakAll(nil)
		calls.Wait()
		expect.Between(t, "end", time.Since(start), time.Hour, time.Hour+21*time.Second)
		expect.Equal(t, "lines on the outage", strings.Count(log.String(), `"waiting"`), 2)
		expect.Between(t, "log lines in all", strings.Count(log.String(), "\n"), 6, 8)
	})
}

func TestOutageIsCalmAndRecoveryDoesNotStampede(t *testing.T) {
	for _, nodes := range []int{1, 2, 3, 8} {
		inBubble(t, nodes, func(t *testing.T, w world) {
			var running, peak atomic.Int64
			working := func(rw http.ResponseWriter, r *fakenode.Request) {
				peak.Store(max(peak.Load(), running.Add(1)))
				defer running.Add(-1)
				answerIn(20*time.Millisecond)(rw, r)
			}
			w.all(fakenode.Any, working)
			c := w.dial()
			traffic(t, c, time.Second)
			w.all(fakenode.Any, fakenode.After(20*time.Millisecond, fakenode.Body(503, "")))
			before := w.total(fakenode.Any)
			time.AfterFunc(3*time.Second, func() {
				expect.Between(t, fmt.Sprint("requests to ", nodes, " endpoints for 300 calls"), w.total(fakenode.Any)-before, 6, 50)
				w.all(fakenode.Any, working)
			})
			expect.Between(t, "slowest read", slices.Max(traffic(t, c, 5*time.Second)), 3*time.Second, 4300*time.Millisecond)
			expect.Between(t, "requests at once", peak.Load(), 1, 50)
		})
	}
}

func TestCauseOfAnOutage(t *testing.T) {
	noRoute, noName := &net.OpError{Op: "dial", Err: syscall.ENETUNREACH}, &net.DNSError{Err: "timeout", IsTimeout: true}
	offline := provider.WithNetworkCheck(func(context.Context) error { return errors.New("no link") })
	for _, tc := range []struct {
		a, b error
		opt  provider.Option
		want rotation.Cause
	}{
		{noRoute, noName, provider.WithFailFast(), rotation.CauseNetwork},
		{noName, noName, provider.WithFailFast(), rotation.CauseDNS},
		{noName, fakenode.ErrRefused, provider.WithFailFast(), rotation.CauseRemote},
		{fakenode.ErrRefused, fakenode.ErrRefused, offline, rotation.CauseNetwork},
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			told := make(chan rotation.Cause, 1)
			c := w.dial(tc.opt, provider.WithFailFast(), provider.WithHook(func(_ context.Context, e rotation.Event) {
				if e.Type == rotation.OutageBegan {
					told <- e.Outage.Cause
				}
			}))
			w.Break(0, tc.a)
			w.Break(1, tc.b)
			pass(0)
			start := time.Now()
			expect.Is(t, pendingRead(t, c), provider.ErrUnavailable)
			expect.Equal(t, "time to fail fast", time.Since(start), 0)
			expect.Equal(t, "cause", <-told, tc.want)
		})
	}
}

func TestFlappingEndpointIsTrustedLessEachTime(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		var changes atomic.Int64
		c := w.dial(provider.WithHook(func(_ context.Context, e rotation.Event) {
			if e.Type == rotation.StateChanged {
				changes.Add(1)
			}
		}))
		for range 50 { // 100 changes of its own
			w.Nodes[0].On(fakenode.Any, fakenode.Body(502, ""))
			traffic(t, c, time.Second)
			w.Nodes[0].On(fakenode.Any, nil)
			traffic(t, c, time.Second)
		}
		expect.Between(t, "changes of state", changes.Load(), 4, 30)
	})
}

func TestClientsDoNotReturnInLockstep(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		clients := make([]*provider.Client, 100)
		for i := range clients {
			clients[i] = w.dial()
		}
		w.breakAll(fakenode.ErrRefused)
		var (
			calls sync.WaitGroup
			mu    sync.Mutex
		)
		perTenth := map[int64]int{}
		for _, c := range clients {
			calls.Go(func() {
				_, err := c.BalanceAt(within(t, time.Hour), someone, nil)
				mu.Lock()
				defer mu.Unlock()
				expect.Equal(t, "error", err, nil)
				perTenth[time.Now().UnixMilli()/100]++
			})
		}
		pass(time.Minute)
		w.breakAll(nil)
		calls.Wait()
		for _, n := range perTenth {
			expect.Between(t, "clients back within a tenth of a second", n, 1, 20)
		}
	})
}

// Reported case 12.
func TestAllThrottledStaysInsideTheBudget(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		w.all(fakenode.Any, fakenode.After(10*time.Millisecond, fakenode.Body(429, "")))
		w.Nodes[0].On(fakenode.Any, fakenode.After(10*time.Millisecond, fakenode.Error(-32005, "rate limited, retry in 0s")))
		start := time.Now()
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { expect.Equal(t, "class", provider.ClassOf(pendingRead(t, c)), rotation.RateLimit) })
		}
		calls.Wait()
		expect.Between(t, "time", time.Since(start), 0, 30*time.Second)
		expect.Between(t, "requests", w.total(fakenode.Any), 100, 100+110+30)
	})
}

func TestRetriesOfAllCallsShareOneBudget(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		// "Behind" benches nobody, so only the budget holds the retries back.
		w.all(getBalance, fakenode.Error(-32000, "header not found"))
		c := w.dial()
		var calls sync.WaitGroup
		for i := range 1000 {
			calls.Go(func() { _, _ = c.BalanceAt(within(t, 10*time.Second), accountNumber(i), nil) })
		}
		calls.Wait()
		expect.Between(t, "requests", w.total(getBalance), 1000+190, 1000+100+100+100+60) // the last for trial batches, which shrink from 16
	})
}

func TestThrottledEndpointIsTriedByTheCallItself(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		var last atomic.Int64
		w.all(fakenode.Any, func(rw http.ResponseWriter, r *fakenode.Request) {
			if now := time.Now().UnixMilli(); now-last.Load() >= 1000 {
				last.Store(now)
				fakenode.Answer(rw, r)
				return
			}
			rw.WriteHeader(http.StatusTooManyRequests)
		})
		for range 10 {
			readAt(t, c)
		}
	})
}
