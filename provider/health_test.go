package provider_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func cooldown(c *provider.Client) time.Duration {
	return time.Until(c.Status().Endpoints[0].Until)
}

// Reported case 10.
func TestSilentEndpointDoesNotUseUpTheDeadline(t *testing.T) {
	stall := func(w http.ResponseWriter, r *fakenode.Request) {
		_, _ = w.Write([]byte(`{"jsonrpc":`))
		_ = http.NewResponseController(w).Flush()
		fakenode.Hang(w, r)
	}
	for _, silence := range []fakenode.Script{fakenode.Hang, stall} {
		inBubble(t, 2, func(t *testing.T, w world) {
			c := w.dial()
			w.Nodes[0].On(getBalance, silence)
			start := time.Now()
			_, err := c.BalanceAt(within(t, 2*time.Second), someone, nil)
			expect.OK(t, err)
			expect.Between(t, "a hedged read", time.Since(start), 0, 700*time.Millisecond)
			_, err = c.PendingBalanceAt(within(t, 2*time.Second), someone)
			expect.OK(t, err)
		})
	}
}

// Reported case 13.
func TestThrottlesCoolBrieflyAndARefusedKeyForLong(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		for _, throttle := range []fakenode.Script{
			fakenode.Body(429, "Too Many Requests"),
			fakenode.Body(429, `{"error":{"code":-32005,"message":"limit"}}`),
			fakenode.Error(-32005, "rate limit exceeded"),
		} {
			w.Nodes[0].On(getBalance, throttle)
			readAt(t, c)
			expect.Between(t, "cooldown", cooldown(c), 400*time.Millisecond, 2400*time.Millisecond)
			pass(cooldown(c))
			readAt(t, c) // starts the trial
			pass(0)
			expect.Equal(t, "state", stateOf(c, 0), rotation.Healthy)
		}
		w.Nodes[0].On(getBalance, fakenode.Body(401, ""))
		readAt(t, c)
		expect.Equal(t, "cooldown", cooldown(c), 5*time.Minute)
	})
}

func TestWaitHintsAreObeyedWithAFloorAndACap(t *testing.T) {
	retryAfter := func(value string) fakenode.Script {
		return func(w http.ResponseWriter, _ *fakenode.Request) {
			w.Header().Set("Retry-After", value)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	for _, tc := range []struct {
		reply     fakenode.Script
		low, high time.Duration
	}{
		{retryAfter("7"), 7 * time.Second, 7 * time.Second},
		{retryAfter("Sat, 01 Jan 2000 00:00:20 GMT"), 20 * time.Second, 20 * time.Second},
		{retryAfter("0"), 400 * time.Millisecond, 600 * time.Millisecond},
		{retryAfter("99999999999999999999"), time.Minute, time.Minute},
		{fakenode.Error(1, "rate limited, try again in 4ms"), 400 * time.Millisecond, 600 * time.Millisecond},
		{fakenode.Error(1, "rate limited: retry after 3 seconds."), 3 * time.Second, 3 * time.Second},
		{fakenode.Error(1, "too many requests, retry in 10m0s"), time.Minute, time.Minute},
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			c := w.dial()
			w.Nodes[0].On(getBalance, tc.reply)
			readAt(t, c)
			expect.Between(t, "cooldown", cooldown(c), tc.low, tc.high)
		})
	}
}

func TestCooldownsDoubleUpToTheirCap(t *testing.T) {
	for limit, fault := range map[time.Duration]func(world){
		10 * time.Second: func(w world) { w.Nodes[0].On(fakenode.Any, fakenode.Body(429, "")) },
		15 * time.Second: func(w world) { w.Nodes[0].On(fakenode.Any, fakenode.Body(500, "")) },
		60 * time.Second: func(w world) { w.Break(0, fakenode.ErrRefused) },
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			c := w.dial()
			fault(w)
			pass(0)
			var calls sync.WaitGroup
			for range 50 { // which count as one failure
				calls.Go(func() { expect.OK(t, pendingRead(t, c)) })
			}
			calls.Wait()
			for step := range 10 {
				want := min(600*time.Millisecond<<step, limit)
				left := c.Status().Endpoints[0].Until.Sub(c.Status().Endpoints[0].Since)
				if step > 0 {
					left = cooldown(c)
				}
				expect.Between(t, fmt.Sprint("cooldown ", step), left, want*2/3, want)
				pass(cooldown(c))
				readAt(t, c)
				pass(0)
			}
		})
	}
}

func TestScatteredErrorsBenchNobodyButMostOfAWindowDoes(t *testing.T) {
	for pattern, benched := range map[string]bool{"x....": false, "xx....": false, "xx.": true} {
		inBubble(t, 2, func(t *testing.T, w world) {
			c := w.dial()
			var n atomic.Int64
			w.Nodes[0].On(getBalance, func(rw http.ResponseWriter, r *fakenode.Request) {
				if pattern[int(n.Add(1)-1)%len(pattern)] == 'x' {
					rw.WriteHeader(http.StatusBadGateway)
					return
				}
				fakenode.Answer(rw, r)
			})
			for range 60 {
				readAt(t, c)
			}
			expect.Equal(t, pattern, stateOf(c, 0) == rotation.Cooling, benched)
		})
	}
}

func TestComingBackToAnEndpointWaitsLongerEachTime(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		var arrivals []time.Time
		w.all(getBalance, func(rw http.ResponseWriter, _ *fakenode.Request) {
			arrivals = append(arrivals, time.Now())
			rw.WriteHeader(http.StatusBadGateway)
		})
		_ = pendingRead(t, c)
		expect.Between(t, "first wait", arrivals[1].Sub(arrivals[0]), 133*time.Millisecond, 200*time.Millisecond)
		expect.Between(t, "second wait", arrivals[2].Sub(arrivals[1]), 266*time.Millisecond, 400*time.Millisecond)
	})
}

func TestAllKeysRefusedFailsAtOnceAndKeepsTrying(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.all(fakenode.Any, fakenode.Body(401, "invalid key"))
		for range 100 {
			start := time.Now()
			err := pendingRead(t, c)
			expect.Equal(t, "class", provider.ClassOf(err), rotation.Auth)
			expect.Says(t, err, "invalid key")
			expect.Equal(t, "time", time.Since(start), 0)
			pass(100 * time.Millisecond)
		}
		if n := w.total(fakenode.Any); n > 10 {
			t.Errorf("%d requests in 10 s", n)
		}
		w.all(fakenode.Any, nil)
		pass(3 * time.Second)
		_ = pendingRead(t, c)
		pass(0)
		expect.OK(t, pendingRead(t, c))
	})
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func TestStateChangesAreToldOnce(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		var (
			log     lockedBuffer
			changes []string
		)
		c := w.dial(provider.WithLogger(zerolog.New(&log).Level(zerolog.InfoLevel)), provider.WithHook(func(_ context.Context, e rotation.Event) {
			if e.Type == rotation.StateChanged {
				changes = append(changes, fmt.Sprint(e.Endpoint, " ", e.State, " ", e.Class))
			}
		}))
		read := func() {
			for range 300 {
				readAt(t, c)
				pass(100 * time.Millisecond)
			}
		}
		w.Nodes[0].On(fakenode.Any, fakenode.Body(503, ""))
		read()
		w.Nodes[0].On(fakenode.Any, nil)
		read()
		expect.Equal(t, "events", strings.Join(changes, "; "), "a.test#1 cooling server; a.test#1 healthy ")
		expect.Equal(t, "log lines", strings.Count(log.String(), "\n"), 2)
		expect.Equal(t, "lines with the class as a field", strings.Count(log.String(), `"class":"server"`), 1)
	})
}

func TestTimeouts(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all(getBalance, fakenode.Hang)
		w.all("debug_traceTransaction", fakenode.Hang)
		for _, tc := range []struct {
			method string
			opts   []provider.Option
			want   time.Duration
		}{
			{getBalance, nil, 30 * time.Second},
			{"debug_traceTransaction", nil, 2 * time.Minute},
			{getBalance, []provider.Option{provider.WithMaxRetries(0)}, 10 * time.Second},
			{"debug_traceTransaction", []provider.Option{provider.WithMaxRetries(0)}, time.Minute},
			{getBalance, []provider.Option{provider.WithTimeouts(provider.Timeouts{Call: time.Second})}, time.Second},
			{getBalance, []provider.Option{provider.WithMaxRetries(0), provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), Timeouts: provider.Timeouts{Attempt: 2 * time.Second}})}, 2 * time.Second},
		} {
			c, start := w.dial(tc.opts...), time.Now()
			err := c.CallContext(t.Context(), nil, tc.method)
			expect.Equal(t, "time", time.Since(start), tc.want)
			expect.Equal(t, "a deadline", errors.Is(err, context.DeadlineExceeded), true)
		}
	})
}
