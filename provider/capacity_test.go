package provider_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

const roundTrip = 60 * time.Millisecond

// allowance says whether a vendor takes so many calls now.
type allowance func(calls int) bool

func bucket(perSecond, burst int) allowance {
	limiter := rate.NewLimiter(rate.Limit(perSecond), burst)
	return func(calls int) bool { return limiter.AllowN(time.Now(), calls) }
}

func window(perSecond int) allowance {
	var (
		mu     sync.Mutex
		second int64
		used   int
	)
	return func(calls int) bool {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now().Unix(); now != second {
			second, used = now, 0
		}
		if used+calls > perSecond {
			return false
		}
		used += calls
		return true
	}
}

// throttling answers after a round trip, and counts the calls that it refuses.
func throttling(allowed allowance, retryAfter string, refused *atomic.Int64) fakenode.Script {
	return fakenode.After(roundTrip/2, func(w http.ResponseWriter, r *fakenode.Request) {
		if allowed(len(r.Calls)) {
			answerIn(roundTrip/2)(w, r)
			return
		}
		refused.Add(int64(len(r.Calls)))
		w.Header().Set("Retry-After", retryAfter)
		fakenode.After(roundTrip/2, fakenode.Body(http.StatusTooManyRequests, ""))(w, r)
	})
}

// offer makes reads at a steady rate, and returns how long each took, in rising order.
func offer(t *testing.T, c *provider.Client, perSecond, seconds int) []time.Duration {
	took := make([]time.Duration, perSecond*seconds)
	var (
		reads  sync.WaitGroup
		failed atomic.Int64
	)
	for i := range took {
		reads.Go(func() {
			start := time.Now()
			if _, err := c.BalanceAt(t.Context(), accountNumber(i), nil); err != nil && failed.Add(1) == 1 {
				t.Error(err)
			}
			took[i] = time.Since(start)
		})
		<-time.After(time.Second / time.Duration(perSecond))
	}
	reads.Wait()
	expect.Equal(t, "failed reads", failed.Load(), 0)
	slices.Sort(took)
	return took
}

func TestReadsAreSpreadOverPlansWhoseLimitsAreNotKnown(t *testing.T) {
	for name, tc := range map[string]struct {
		plan       func(endpoint int) allowance
		retryAfter string
		p99        time.Duration
	}{
		"a burst of 5":       {func(int) allowance { return bucket(25, 5) }, "", 3 * roundTrip},
		"a burst of 25":      {func(int) allowance { return bucket(25, 25) }, "", 3 * roundTrip},
		"a window":           {func(int) allowance { return window(25) }, "", 3 * roundTrip},
		"Retry-After":        {func(int) allowance { return window(25) }, "1", 5 * time.Second},
		"plans of all sizes": {func(i int) allowance { return bucket([]int{8, 25, 50}[i], 5) }, "", 4 * roundTrip},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, w world) {
				var refused atomic.Int64
				for i, n := range w.Nodes {
					n.On(fakenode.Any, throttling(tc.plan(i), tc.retryAfter, &refused))
				}
				w.mine(2*time.Second, 0, 1, 2)
				c := w.dial()
				took := offer(t, c, 60, 30)
				t.Log("refused:", refused.Load(), "p99:", took[len(took)*99/100])
				expect.Between(t, "p99", took[len(took)*99/100], roundTrip, tc.p99)
				expect.Between(t, "calls refused", refused.Load(), 1, int64(len(took)*3/100))
				expect.Between(t, "the first endpoint's learnt rate", c.Status().Endpoints[0].LearntRate, 1, 1000)
			})
		})
	}
}

func TestThrottlesThatAreNotAboutTheRateDoNotStarveCalls(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var (
			mu      sync.Mutex
			refused atomic.Int64
		)
		random := rand.New(rand.NewPCG(*seed, 1))
		w.all(getBalance, throttling(func(int) bool {
			mu.Lock()
			defer mu.Unlock()
			return random.IntN(500) > 0
		}, "", &refused))
		took := offer(t, w.dial(), 100, 60)
		expect.Between(t, "the slowest read", slices.Max(took), roundTrip, 5*time.Second)
	})
}

func TestSpreadingKeepsToTiersAndLeavesPendingReadsAlone(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		var refused atomic.Int64
		w.Nodes[0].On(fakenode.Any, throttling(bucket(25, 5), "", &refused))
		w.Nodes[1].On(fakenode.Any, answerIn(roundTrip))
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(2), Tier: 1}))
		offer(t, c, 40, 10)
		expect.Equal(t, "reads at the costly tier", w.Nodes[2].Calls(getBalance), 0)
		pass(2 * time.Second)
		readAt(t, c) // which starts any trial that is due
		pass(time.Second)
		before := w.Nodes[1].Calls(getBalance)
		for range 10 {
			expect.OK(t, pendingRead(t, c))
		}
		expect.Equal(t, "pending reads at the second endpoint", w.Nodes[1].Calls(getBalance), before)
	})
}

func TestAClearlyNearerEndpointIsPreferred(t *testing.T) {
	for first, want := range map[time.Duration]string{110 * time.Millisecond: "[0 20]", 65 * time.Millisecond: "[20 0]"} {
		inBubble(t, 2, func(t *testing.T, w world) {
			w.Nodes[0].On(fakenode.Any, answerIn(first))
			w.Nodes[1].On(fakenode.Any, answerIn(50*time.Millisecond))
			w.mine(time.Second, 0, 1)
			c := w.dial()
			read := func(times int) {
				for range times {
					readAt(t, c)
					pass(3 * time.Second)
				}
			}
			read(5)
			before := w.calls(getBalance)
			read(20)
			after := w.calls(getBalance)
			expect.Equal(t, fmt.Sprint("reads, with the first at ", first), fmt.Sprint([]int{after[0] - before[0], after[1] - before[1]}), want)
		})
	}
}
