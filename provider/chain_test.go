package provider_test

import (
	"errors"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestWrongChainCannotWinByBeingFirstOrFastest(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		w.Nodes[0].Chain.Store(5)
		w.Nodes[1].On(fakenode.Any, fakenode.After(300*time.Millisecond, fakenode.Answer))
		w.Nodes[2].On(fakenode.Any, fakenode.After(700*time.Millisecond, fakenode.Answer))
		c := w.dial()
		readAt(t, c)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		status := c.Status()
		expect.Equal(t, "chain", status.ChainID, 1337)
		expect.Equal(t, "state", status.Endpoints[0].State, rotation.Barred)
		expect.Equal(t, "reason", status.Endpoints[0].Reason, "wrong chain: it serves chain 5, not 1337")
		expect.Equal(t, "calls at the wrong endpoint", w.Nodes[0].Calls(fakenode.Any), 1)
	})
}

func TestDialWaitsOnlyWhileThereIsNoMajority(t *testing.T) {
	for _, tc := range []struct {
		urls, hung int
		opts       []provider.Option
		want       time.Duration
	}{
		{3, 1, nil, 0},
		{2, 1, nil, time.Second},
		{2, 1, []provider.Option{provider.WithChainID(1337)}, 0},
		{2, 2, nil, time.Second},
	} {
		inBubble(t, tc.urls, func(t *testing.T, w world) {
			for i := range tc.hung {
				w.Blackhole(i)
			}
			start := time.Now()
			w.dial(tc.opts...)
			expect.Equal(t, fmt.Sprint("time with ", tc.hung, " of ", tc.urls, " hung"), time.Since(start), tc.want)
		})
	}
}

func TestTieNamesBothChainsAndTheOption(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].Chain.Store(5)
		_, err := provider.Dial(t.Context(), w.URLs(), provider.WithDialer(w.Dial))
		expect.Says(t, err, "chain 5: a.test#1", "chain 1337: b.test#2", "WithChainID")
		_, err = provider.Dial(t.Context(), w.URLs(), provider.WithDialer(w.Dial), provider.WithChainID(10))
		expect.Says(t, err, "no endpoint serves chain 10")

		readAt(t, w.dial(provider.WithChainID(1337)))
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[0 1]")

		// The same tie, found only after an outage at the start.
		w.Break(0, fakenode.ErrRefused)
		w.Break(1, fakenode.ErrRefused)
		c := w.dial()
		w.Break(0, nil)
		w.Break(1, nil)
		err = c.SendTransaction(t.Context(), payment(0))
		expect.Says(t, err, "WithChainID")
		expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.NotSent)
	})
}

// Reported case 11.
func TestEndpointThatReturnsAsAnotherChainIsBarred(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Break(1, fakenode.ErrRefused)
		c := w.dial()
		readAt(t, c)
		w.Nodes[1].Chain.Store(5)
		w.Break(1, nil)
		w.Break(0, fakenode.ErrRefused)
		_, err := c.BalanceAt(t.Context(), someone, nil)
		expect.Equal(t, "unavailable", errors.Is(err, provider.ErrUnavailable), true)
		expect.Equal(t, "reads at B", w.Nodes[1].Calls(getBalance), 0)
		expect.Equal(t, "state", stateOf(c, 1), rotation.Barred)

		w.Nodes[1].Chain.Store(1337)
		pass(5*time.Minute + time.Second)
		readAt(t, c)
	})
}

func TestMajorityThatArrivesLateOverrulesALoneEndpoint(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		w.Nodes[0].Chain.Store(5)
		w.Nodes[0].Head.Store(9_000_000)
		w.Break(1, fakenode.ErrRefused)
		w.Break(2, fakenode.ErrRefused)
		c := w.dial()
		w.Break(1, nil)
		w.Break(2, nil)
		pass(time.Second)
		readAt(t, c)
		pass(time.Second)
		expect.Equal(t, "block", readAt(t, c), 100)
		expect.Equal(t, "chain", c.Status().ChainID, 1337)
		expect.Equal(t, "state", stateOf(c, 0), rotation.Barred)
	})
}

func TestChainIsCheckedAgainAfterALostConnectionOrAnAbsence(t *testing.T) {
	for name, swap := range map[string]func(world){
		"lost connection": func(w world) { w.Break(0, nil); pass(time.Millisecond) },
		"absence":         func(world) { pass(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				c := w.dial()
				for range 10 {
					readAt(t, c)
				}
				expect.Equal(t, "checks while connected", w.Nodes[0].Calls("eth_chainId"), 1)
				w.Nodes[0].Chain.Store(5)
				swap(w)
				readAt(t, c)
				expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[10 1]")
			})
		})
	}
}

func TestTransactionForAnotherChainIsNotSent(t *testing.T) {
	foreign := types.MustSignNewTx(payer.Key, types.LatestSignerForChainID(big.NewInt(1)), &types.DynamicFeeTx{})
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		for way, send := range waysToSend {
			err := send(t.Context(), c, foreign)
			expect.Equal(t, way, provider.OutcomeOf(err), provider.NotSent)
			expect.Equal(t, "class", provider.ClassOf(err), rotation.WrongChain)
			expect.Says(t, err, "chain 1,", "1337")
		}
		expect.Equal(t, "sends", w.total(sendRaw), 0)
		expect.OK(t, c.SendTransaction(t.Context(), types.MustSignNewTx(payer.Key, types.HomesteadSigner{}, &types.LegacyTx{})))
	})
}

func TestADeadURLDoesNotHideAWrongChain(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Break(0, fakenode.ErrRefused)
		_, err := w.dial(provider.WithChainID(8453)).BlockNumber(t.Context())
		expect.Says(t, err, "connection refused", "it serves chain 1337, not 8453")
	})
}
