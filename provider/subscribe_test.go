package provider_test

import (
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var blocks = flag.Int("blocks", 120, "how many blocks the stream property test mines")

// emit puts a transaction that makes two logs into the sealer's pool.
func emit(t testing.TB, chain *providertest.Chain, account int) common.Hash {
	a := chain.Accounts[account]
	nonce, err := chain.Truth.NonceAt(t.Context(), a.Address, nil)
	expect.OK(t, err)
	tx, err := a.Sign(a.Address, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 500_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("435f5fa1" + "5f5fa0")}))
	expect.OK(t, err)
	_ = chain.Truth.SendTransaction(t.Context(), tx) // a reorg may have put it back already
	return tx.Hash()
}

// apply is what a reader does with a stream.
func apply(t testing.TB, held []types.Log, logs ...types.Log) []types.Log {
	for _, l := range logs {
		if !l.Removed {
			held = append(held, l)
			continue
		}
		if l.Removed = false; len(held) == 0 || !cmp.Equal(held[len(held)-1], l) {
			t.Fatalf("a log of block %d was taken back out of turn", l.BlockNumber)
		}
		held = held[:len(held)-1]
	}
	return held
}

func canonical(t testing.TB, chain *providertest.Chain) []types.Log {
	logs, err := chain.Truth.FilterLogs(t.Context(), ethereum.FilterQuery{})
	expect.OK(t, err)
	return logs
}

func receive[T any](t testing.TB, ch <-chan T, sub ethereum.Subscription) (item T) {
	t.Helper()
	select {
	case item = <-ch:
	case err := <-sub.Err():
		t.Fatalf("the subscription ended: %v", err)
	case <-time.After(90 * time.Second):
		t.Fatal("nothing came")
	}
	return item
}

func overBoth(t *testing.T, endpoints int, f func(*testing.T, *providertest.Chain, *provider.Client)) {
	for name, urls := range map[string]func(*providertest.Chain) string{"polling": (*providertest.Chain).URLs, "WebSocket": (*providertest.Chain).WSURLs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chain := providertest.New(t, endpoints)
			f(t, chain, dial(t, urls(chain)))
		})
	}
}

// For the full run: go test ./provider -run TestStreamsGiveTheCanonicalChain -blocks 1000 -v
func TestStreamsGiveTheCanonicalChain(t *testing.T) {
	overBoth(t, 3, func(t *testing.T, chain *providertest.Chain, c *provider.Client) {
		logs, heads := make(chan types.Log, 1<<16), make(chan *types.Header, 1<<16)
		logSub, err := c.SubscribeFilterLogs(t.Context(), ethereum.FilterQuery{}, logs)
		expect.OK(t, err)
		defer logSub.Unsubscribe()
		headSub, err := c.SubscribeNewHead(t.Context(), heads)
		expect.OK(t, err)
		defer headSub.Unsubscribe()

		random := rand.New(rand.NewPCG(*seed, 7))
		faults := [][]providertest.Fault{{providertest.Down()}, {providertest.Stall()}, {providertest.Hang()}, {providertest.Lag()}, nil, nil, nil, nil}
		pace := time.NewTicker(25 * time.Millisecond)
		defer pace.Stop()
		for head := uint64(1); head < uint64(*blocks); head = chain.Mine() {
			<-pace.C
			for account := range random.IntN(3) {
				emit(t, chain, account)
			}
			if random.IntN(8) == 0 {
				chain.Endpoints[random.IntN(3)].Set(faults[random.IntN(len(faults))]...)
			}
			if random.IntN(10) == 0 && head > 7 {
				expect.OK(t, chain.Reorg(1+random.Uint64N(5)))
			}
		}
		for _, e := range chain.Endpoints {
			e.Heal()
		}
		emit(t, chain, 9)
		last, err := chain.Truth.HeaderByNumber(t.Context(), new(big.Int).SetUint64(chain.Mine()))
		expect.OK(t, err)

		want, held, removed := canonical(t, chain), []types.Log(nil), 0
		for len(held) == 0 || !cmp.Equal(held[len(held)-1], want[len(want)-1]) {
			l := receive(t, logs, logSub)
			if held = apply(t, held, l); l.Removed {
				removed++
			}
		}
		expect.Equal(t, "difference", cmp.Diff(want, held), "")

		branch := map[uint64]common.Hash{}
		for h := new(types.Header); h.Hash() != last.Hash(); {
			h = receive(t, heads, headSub)
			n := h.Number.Uint64()
			if branch[n] == h.Hash() || n > 2 && branch[n-1] != h.ParentHash {
				t.Fatalf("head %d is a repeat, or does not follow what came before", n)
			}
			for branch[n] = h.Hash(); branch[n+1] != (common.Hash{}); n++ {
				delete(branch, n+1)
			}
		}
		t.Logf("%d logs in %d blocks, and %d taken back", len(held), last.Number, removed)
	})
}

// Reported case 16, through a binding.
func TestStalledSubscriptionMovesAndFillsTheGap(t *testing.T) {
	chain := providertest.New(t, 2)
	c := dial(t, chain.WSURLs())
	auth := &bind.TransactOpts{From: chain.Accounts[0].Address, Signer: chain.Accounts[0].Sign}
	_, _, vault, err := vaultv1.DeployVault(auth, c, "vault", big.NewInt(0))
	expect.OK(t, err)
	chain.Mine()
	events := make(chan *vaultv1.VaultStored)
	sub, err := vault.WatchStored(nil, events, nil)
	expect.OK(t, err)
	defer sub.Unsubscribe()
	a, b := chain.Endpoints[0], chain.Endpoints[1]
	for value := int64(1); b.Calls("eth_subscribe") == 0 || value < 10; value++ {
		if value == 3 {
			a.Set(providertest.Stall())
		}
		_, err := vault.Store(auth, big.NewInt(value))
		expect.OK(t, err)
		chain.Mine()
		expect.Equal(t, "value", receive(t, events, sub).Value.Int64(), value)
		expect.Between(t, "events before it moved", value, 0, 200)
	}
	expect.Equal(t, "subscriptions at the first", a.Calls("eth_subscribe"), 1)
}

func TestReceiptsAreStreamed(t *testing.T) {
	overBoth(t, 1, func(t *testing.T, chain *providertest.Chain, c *provider.Client) {
		emit(t, chain, 0)
		all, some := make(chan []*types.Receipt), make(chan []*types.Receipt)
		wanted := emit(t, chain, 1)
		allSub, err := c.SubscribeTransactionReceipts(t.Context(), nil, all)
		expect.OK(t, err)
		defer allSub.Unsubscribe()
		someSub, err := c.SubscribeTransactionReceipts(t.Context(), &ethereum.TransactionReceiptsQuery{TransactionHashes: []common.Hash{wanted}}, some)
		expect.OK(t, err)
		chain.Mine()
		expect.Equal(t, "receipts of the block", len(receive(t, all, allSub)), 2)
		got := receive(t, some, someSub)
		expect.Equal(t, "the one asked for", len(got) == 1 && got[0].TxHash == wanted, true)
		c.Close()
		expect.Is(t, <-someSub.Err(), provider.ErrClosed)
	})
}

func TestLogsResumeAfterARestartAndAReorg(t *testing.T) {
	chain := providertest.New(t, 1)
	var (
		held  []types.Log
		saved provider.Checkpoint
	)
	run := func(mine int) {
		var head uint64
		for i := range mine {
			if mine-i < 5 || i%20 == 0 {
				emit(t, chain, 0)
			}
			head = chain.Mine()
		}
		c := dial(t, chain.URLs())
		defer c.Close()
		for step, err := range c.FollowLogs(within(t, time.Minute), ethereum.FilterQuery{FromBlock: common.Big1}, saved) {
			expect.OK(t, err)
			if held, saved = apply(t, held, step.Logs...), step.Through; saved.Number == head {
				break
			}
		}
		expect.Equal(t, "difference", cmp.Diff(canonical(t, chain), held, cmpopts.EquateEmpty()), "")
	}
	run(5)
	expect.OK(t, chain.Reorg(3))
	run(400)
	expect.Between(t, "requests for logs, which are read by range", chain.Endpoints[0].Calls(getLogs), 1, 20)

	for _, err := range dial(t, chain.URLs()).FollowLogs(within(t, time.Minute), ethereum.FilterQuery{}, provider.Checkpoint{Number: 400, Hash: common.Hash{1}}) {
		expect.Is(t, err, provider.ErrReorg)
	}
}

// forking scripts blocks whose hashes say which branch they are on. Those from forkAt up are on the second.
func forking(w world, forkAt *atomic.Uint64) {
	hash := func(n uint64, second bool) common.Hash {
		h := common.BigToHash(new(big.Int).SetUint64(n + 1))
		if second && forkAt.Load() != 0 && n >= forkAt.Load() {
			h[0] = 1
		}
		return h
	}
	script := func(rw http.ResponseWriter, r *fakenode.Request) {
		param := jsonrpc.Param(r.Calls[0].Params, 0)
		n, second := r.Node.Head.Load(), true
		if h, ok := dialect.Hash(param); ok {
			n, second = h.Big().Uint64()-1, h[0] == 1
		} else if number, ok := dialect.Quantity(param); ok {
			n = number
		}
		fakenode.Result(fmt.Sprintf(`{"number":"%#x","hash":"%s","parentHash":"%s","transactions":[]}`, n, hash(n, second), hash(n-1, second)))(rw, r)
	}
	w.all("eth_getBlockByNumber", script)
	w.all("eth_getBlockByHash", script)
}

func TestReorgsAreFollowedUpToTheWindow(t *testing.T) {
	for _, depth := range []uint64{256, 257} {
		inBubble(t, 1, func(t *testing.T, w world) {
			var forkAt atomic.Uint64
			forking(w, &forkAt)
			w.Nodes[0].Head.Store(1000)
			var numbers []uint64
			for b, err := range w.dial().FollowBlocks(within(t, time.Minute)) {
				if depth > 256 && len(numbers) > 0 {
					expect.Is(t, err, provider.ErrReorg)
					expect.Says(t, err, "256 blocks")
					return
				}
				expect.OK(t, err)
				if numbers = append(numbers, b.Number); b.Number == 1001 {
					break
				}
				forkAt.Store(1001 - depth)
				w.Nodes[0].Head.Store(1001)
			}
			expect.Equal(t, "the new branch, in order", len(numbers) == 258 && numbers[1] == 745 && slices.IsSorted(numbers[1:]), true)
		})
	}
}

func TestFollowersSharePollsOutlastOutagesAndFallSilent(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		forking(w, new(atomic.Uint64))
		w.mine(12*time.Second, 0, 1)
		c := w.dial()
		var subs []ethereum.Subscription
		for range 50 {
			sub, err := c.SubscribeTransactionReceipts(t.Context(), nil, make(chan []*types.Receipt))
			expect.OK(t, err)
			subs = append(subs, sub)
		}
		next := uint64(100)
		for b, err := range c.FollowBlocks(t.Context()) {
			expect.OK(t, err)
			expect.Equal(t, "block", b.Number, next)
			switch next++; b.Number {
			case 110: // a slow reader
				before := w.total(fakenode.Any)
				pass(100 * 12 * time.Second)
				expect.Between(t, "calls in 100 blocks", w.total(fakenode.Any)-before, 100, 400)
			case 250:
				w.Break(0, fakenode.ErrRefused)
				w.Break(1, fakenode.ErrRefused)
				time.AfterFunc(time.Hour, func() { w.Break(1, nil) })
			}
			if b.Number == 600 {
				break
			}
		}
		for _, sub := range subs {
			expect.Equal(t, "errors", len(sub.Err()), 0)
			sub.Unsubscribe()
		}
		synctest.Wait()
		before := w.total(fakenode.Any)
		pass(time.Hour)
		expect.Equal(t, "calls after the last has left", w.total(fakenode.Any), before)
	})
}
