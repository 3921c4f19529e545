package provider_test

import (
	"context"
	"fmt"
	"math/big"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func TestIdenticalReadsAreJoinedUnlessThatCouldHideSomething(t *testing.T) {
	for name, tc := range map[string]struct {
		between func(*testing.T, *provider.Client)
		calls   int
	}{
		"nothing between": {func(*testing.T, *provider.Client) {}, 1},
		"a send":          {func(t *testing.T, c *provider.Client) { expect.OK(t, c.SendTransaction(t.Context(), payment(0))) }, 2},
		"another answer":  {func(t *testing.T, c *provider.Client) { _, _ = c.BlockNumber(t.Context()) }, 2},
		"some time":       {func(*testing.T, *provider.Client) { pass(100 * time.Millisecond) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				w.all(getBalance, answerIn(time.Second))
				c := w.dial()
				var reads sync.WaitGroup
				reads.Go(func() { readAt(t, c) })
				pass(time.Millisecond)
				tc.between(t, c)
				for range 20 {
					reads.Go(func() { expect.Equal(t, "block", readAt(t, c), 100) })
				}
				reads.Wait()
				expect.Equal(t, "calls", w.total(getBalance), tc.calls)
			})
		})
	}
}

func TestAJoinedReadOutlastsTheCallerWhoBeganIt(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all(getBalance, answerIn(time.Second))
		c := w.dial()
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = c.BalanceAt(ctx, someone, nil) }()
		pass(time.Millisecond)
		time.AfterFunc(100*time.Millisecond, cancel)
		expect.Equal(t, "block", readAt(t, c), 100)
	})
}

func TestOnlyWhatCannotChangeIsCached(t *testing.T) {
	byHash := rpc.BlockNumberOrHashWithHash(common.Hash{1}, false)
	for name, tc := range map[string]struct {
		block   any
		reply   fakenode.Script
		options []provider.Option
		between string // a method that is called between the reads
		calls   int
	}{
		"by hash":               {block: byHash, calls: 1},
		"the newest block":      {block: "latest", calls: 3},
		"a recent number":       {block: "0x63", calls: 3},
		"if it is canonical":    {block: rpc.BlockNumberOrHashWithHash(common.Hash{1}, true), calls: 3},
		"an error":              {block: byHash, reply: fakenode.Error(3, "execution reverted"), calls: 3},
		"an empty result":       {block: byHash, reply: fakenode.Result(`"0x"`), calls: 3},
		"with no cache":         {block: byHash, options: []provider.Option{provider.WithCacheSize(0)}, calls: 3},
		"on a node that is set": {block: byHash, between: "anvil_setCode", calls: 3},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				w.all("eth_getCode", fakenode.Result(`"0x01"`))
				if tc.reply != nil {
					w.all("eth_getCode", tc.reply)
				}
				c := w.dial(tc.options...)
				for range 3 {
					_ = c.CallContext(t.Context(), nil, "eth_getCode", someone, tc.block)
					if tc.between != "" {
						_ = c.CallContext(t.Context(), nil, tc.between)
					}
				}
				expect.Equal(t, "calls for 3 reads", w.total("eth_getCode"), tc.calls)
			})
		})
	}
}

func TestTheCacheKeepsToItsSize(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all("eth_getCode", fakenode.Result(fmt.Sprintf(`"0x%01000x"`, 1)))
		c := w.dial(provider.WithCacheSize(100_000))
		read := func(from, to int) int {
			before := w.total("eth_getCode")
			for i := from; i < to; i++ {
				_, err := c.CodeAtHash(t.Context(), accountNumber(i), common.Hash{1})
				expect.OK(t, err)
			}
			return w.total("eth_getCode") - before
		}
		read(0, 150)
		expect.Equal(t, "calls for the last 50 again", read(100, 150), 0)
		expect.Equal(t, "calls for the first 50 again", read(0, 50), 50)
		c.Close()
		_, err := c.CodeAtHash(t.Context(), accountNumber(49), common.Hash{1})
		expect.Is(t, err, provider.ErrClosed)
	})
}

func TestCallersShareNoCachedValue(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 1)
	c, hash := dial(t, chain.URLs()), canonical(t, chain)[0].BlockHash
	for range 3 {
		header, err := c.HeaderByHash(t.Context(), hash)
		expect.OK(t, err)
		expect.Equal(t, "hash", header.Hash(), hash)
		header.Number.SetInt64(9)
	}
	expect.Equal(t, "calls", chain.Endpoints[0].Calls("eth_getBlockByHash"), 1)
	for range 2 {
		_, err := c.HeaderByHash(t.Context(), common.Hash{1})
		expect.Is(t, err, ethereum.NotFound)
	}
	expect.Equal(t, "calls, with two for a null", chain.Endpoints[0].Calls("eth_getBlockByHash"), 3)
}

func TestAFinalBlockIsCachedByItsNumber(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 1)
	for range 100 {
		chain.Mine()
	}
	c := dial(t, chain.URLs())
	_, err := c.FinalBlock(t.Context())
	expect.OK(t, err)
	for number, want := range map[int64]int{20: 1, 99: 3} {
		before := chain.Endpoints[0].Calls(getBalance)
		for range 3 {
			_, err := c.BalanceAt(t.Context(), someone, big.NewInt(number))
			expect.OK(t, err)
		}
		expect.Equal(t, fmt.Sprint("calls for 3 reads of block ", number), chain.Endpoints[0].Calls(getBalance)-before, want)
	}
}

func TestStatusCountsWhatEndpointsReceive(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		expect.OK(t, c.BatchCallContext(t.Context(), balances(5)))
		_ = c.CallContext(t.Context(), nil, "made_up")
		expect.Equal(t, "bill", fmt.Sprint(c.Status().Endpoints[0].Billed), "[{eth_chainId 1 1} {eth_getBalance 5 0} {other 1 0}]")
		expect.Equal(t, "calls that arrived", w.total(fakenode.Any), 7)
	})
}
