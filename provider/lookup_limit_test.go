package provider_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const byHash = "eth_getTransactionByHash"

// dialLimited gives the first endpoint a RateLimit, and lets the checks of the dial be paid off.
func (w world) dialLimited(perSecond float64) *provider.Client {
	c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), RateLimit: perSecond}))
	pass(time.Minute)
	return c
}

func TestLookupsDoNotStarveASend(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dialLimited(2)
		ctx, stop := context.WithCancel(t.Context())
		var lookups sync.WaitGroup
		for range 4 {
			lookups.Go(func() {
				for ctx.Err() == nil {
					_, _ = c.Lookup(ctx, common.Hash{1})
				}
			})
		}
		pass(3 * time.Second)
		start := time.Now()
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		expect.Between(t, "the time of a send beside endless lookups", time.Since(start), 0, 5*time.Second)
		stop()
		lookups.Wait()
	})
}

func TestASendIsLookedUpUnderAnyRateLimit(t *testing.T) {
	for _, limit := range []float64{0.2, 0.5, 1, 2} {
		for name, reply := range map[string]fakenode.Script{"is lost": fakenode.Cut, "is a false refusal": fakenode.Error(-32000, "insufficient funds")} {
			inBubble(t, 1, func(t *testing.T, w world) {
				c := w.dialLimited(limit)
				w.all(sendRaw, fakenode.Executing(reply))
				when := fmt.Sprintf(" at %v calls a second, when the reply %s", limit, name)
				expect.Equal(t, "the send"+when, provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Accepted)
				outcome, err := c.Lookup(t.Context(), payment(0).Hash())
				expect.Equal(t, "a lookup straight after it"+when, fmt.Sprint(outcome, " ", err), "accepted <nil>")
			})
		}
	}
}

func TestALookupThatWaitsDoesNotReachARemovedEndpoint(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dialLimited(5)
		var lookups sync.WaitGroup
		for range 8 {
			lookups.Go(func() { _, _ = c.Lookup(t.Context(), common.Hash{1}) })
		}
		pass(50 * time.Millisecond)
		expect.OK(t, c.SetEndpoints(w.URL(1)))
		before := w.Nodes[0].Calls(fakenode.Any)
		lookups.Wait()
		expect.Equal(t, "requests at the endpoint after its removal", w.Nodes[0].Calls(fakenode.Any)-before, 0)
	})
}

func TestALookupClimbsOneTierAtATime(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(1), Tier: 1}), provider.WithEndpoint(provider.Endpoint{URL: w.URL(2), Tier: 2}))
		w.Nodes[0].On(byHash, fakenode.Hang)
		w.Nodes[1].On(byHash, fakenode.After(20*time.Millisecond, fakenode.Answer))
		_, err := c.Lookup(t.Context(), common.Hash{1})
		expect.OK(t, err)
		expect.Equal(t, "lookups at the costliest tier", w.Nodes[2].Calls(byHash), 0)
	})
}

func TestAHookMayWaitForTheEndOfAnOutage(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var client atomic.Pointer[provider.Client]
		online := make(chan error, 1)
		client.Store(w.dial(provider.WithHook(func(_ context.Context, e rotation.Event) {
			if e.Type == rotation.OutageBegan {
				online <- client.Load().WaitOnline(within(t, 10*time.Minute))
			}
		})))
		w.Break(0, fakenode.ErrRefused)
		go func() { _, _ = client.Load().BalanceAt(within(t, 8*time.Second), someone, nil) }()
		pass(10 * time.Second)
		w.Break(0, nil)
		expect.OK(t, <-online)
	})
}

func TestAHookThatPanicsOnceStillGetsLaterEvents(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		var changes atomic.Int64
		c := w.dial(provider.WithHook(func(_ context.Context, e rotation.Event) {
			if e.Type == rotation.StateChanged && changes.Add(1) == 1 {
				panic("a bug in the hook")
			}
		}))
		readAt(t, c)
		for _, n := range w.Nodes[:2] {
			n.On(getBalance, fakenode.Body(http.StatusTooManyRequests, ""))
			func() {
				defer func() { _ = recover() }() // as net/http does
				_, _ = c.BalanceAt(t.Context(), someone, nil)
			}()
		}
		expect.Equal(t, "changes of state that the hook saw", changes.Load(), 2)
	})
}
