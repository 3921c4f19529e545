package provider_test

import (
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const blockNumber = "eth_blockNumber"

// Reported case 1.
func TestEndpointFarBehindIsLeftFromTheFirstCall(t *testing.T) {
	for _, nodes := range []int{2, 3, 8} {
		inBubble(t, nodes, func(t *testing.T, w world) {
			var all []int
			for i, n := range w.Nodes {
				n.Head.Store(1_000_000)
				all = append(all, i)
			}
			w.Nodes[0].Head.Store(900_000)
			w.mine(12*time.Second, all...)
			c := w.dial()
			for range 50 {
				expect.Equal(t, "block", readAt(t, c), w.Nodes[1].Head.Load())
				pass(7 * time.Second)
			}
			expect.Equal(t, "stale", c.Status().Endpoints[0].Stale, true)

			w.Nodes[0].Head.Store(w.Nodes[1].Head.Load())
			for range 120 {
				readAt(t, c)
				pass(time.Second)
			}
			before := w.Nodes[0].Calls(getBalance)
			readAt(t, c)
			expect.Equal(t, "reads at A once it has caught up", w.Nodes[0].Calls(getBalance), before+1)
		})
	}
}

func TestTwoEndpointsFarBehindAreOutweighedByTheClock(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		for _, n := range w.Nodes[:2] {
			n.On("eth_getBlockByNumber", fakenode.Result(`{"timestamp":"0x1000"}`))
		}
		w.Nodes[2].Head.Store(50_000)
		expect.Equal(t, "block", readAt(t, w.dial()), 50_000)
	})
}

func TestStillHeadsBlameNobodyAndChecksAreFew(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		pass(time.Hour)
		expect.Equal(t, "requests of an idle client", w.total(fakenode.Any), 3)
		reads := len(traffic(t, c, time.Minute))
		expect.Equal(t, "reads at A", w.Nodes[0].Calls(getBalance), reads)
		expect.Between(t, "checks", w.total(blockNumber), 1, reads/20)
		before := w.total(fakenode.Any)
		pass(time.Hour)
		expect.Equal(t, "requests once it is idle again", w.total(fakenode.Any), before)
	})
}

func TestFrozenHeadGivesNoStaleAnswerAtAnyPaceOrRate(t *testing.T) {
	for _, pace := range []time.Duration{500 * time.Millisecond, 2 * time.Second, 12 * time.Second} {
		for _, gap := range []time.Duration{pace / 50, pace / 3, 10 * pace} {
			inBubble(t, 2, func(t *testing.T, w world) {
				c := w.dial()
				w.mine(pace, 1)
				for i := range 600 {
					if i < 300 {
						w.Nodes[0].Head.Store(w.Nodes[1].Head.Load())
					}
					expect.Between(t, fmt.Sprint("lag at ", pace, gap), w.Nodes[1].Head.Load()-readAt(t, c), 0, 4)
					pass(gap + time.Microsecond)
				}
			})
		}
	}
}

func TestEndpointThatHidesItsHeadIsNotFavouredAndIsAskedAgain(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.Nodes[0].On(blockNumber, fakenode.Error(-32601, "method not found"))
		w.mine(time.Second, 1)
		traffic(t, c, 10*time.Second)
		expect.Equal(t, "block", readAt(t, c) > 105, true)
		w.Nodes[0].On(blockNumber, nil)
		traffic(t, c, 40*time.Second)
		expect.Equal(t, "its head", c.Status().Endpoints[0].Head, 100)
	})
}

// Reported case 2.
func TestReadsDoNotGoBackAfterAFailover(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[1].Head.Store(97)
		c := w.dial()
		expect.Equal(t, "block", readAt(t, c), 100)
		w.Break(0, fakenode.ErrRefused)
		for range 20 {
			start := time.Now()
			_, err := c.BalanceAt(t.Context(), someone, nil)
			expect.Equal(t, "class", provider.ClassOf(err), rotation.Behind)
			expect.Says(t, err, "at block 97, and block 100 has already been seen")
			expect.Between(t, "wait", time.Since(start), 400*time.Millisecond, 10*time.Second)
		}
		_, err := c.TransactionReceipt(t.Context(), payment(0).Hash())
		expect.Equal(t, "a null from before that block", provider.ClassOf(err), rotation.Behind)

		batch := append(balances(1), rpc.BatchElem{Method: sendRaw, Args: []any{rawOf(payment(0))}})
		expect.OK(t, c.BatchCallContext(t.Context(), batch))
		expect.Equal(t, "a read beside a write", provider.ClassOf(batch[0].Error), rotation.Behind)
		expect.OK(t, batch[1].Error)

		time.AfterFunc(300*time.Millisecond, func() { w.Nodes[1].Head.Store(100) })
		expect.Equal(t, "block", readAt(t, c), 100)
	})
}

func TestHeadThatAlternatesNeverGoesBack(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var n atomic.Uint64
		w.all(blockNumber, func(rw http.ResponseWriter, r *fakenode.Request) {
			fakenode.Result(fmt.Sprintf(`"%#x"`, 99+n.Add(1)%2))(rw, r)
		})
		c := w.dial()
		for range 20 {
			head, err := c.BlockNumber(t.Context())
			expect.OK(t, err)
			expect.Equal(t, "head", head, 100)
		}
	})
}

func TestRealRollbackDoesNotWedge(t *testing.T) {
	for _, nodes := range []int{1, 2, 3, 5} {
		inBubble(t, nodes, func(t *testing.T, w world) {
			c := w.dial()
			_, err := c.BlockNumber(t.Context())
			expect.OK(t, err)
			for _, n := range w.Nodes {
				n.Head.Store(90)
			}
			start := time.Now()
			for head := uint64(0); head != 90; {
				head, _ = c.BlockNumber(t.Context())
				if pass(100 * time.Millisecond); time.Since(start) > 5*time.Second {
					t.Fatalf("%d endpoints: still refusing", nodes)
				}
			}
			expect.Equal(t, "block", readAt(t, c), 90)
		})
	}
}

func TestReceiptRaisesTheFloor(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		readAt(t, c)
		w.Nodes[1].Head.Store(101)
		w.Nodes[1].On("eth_getTransactionReceipt", fakenode.Result(fmt.Sprintf(`{"transactionHash":"%s","blockHash":"%#064x","blockNumber":"0x65"}`, payment(0).Hash(), 102)))
		expect.OK(t, c.CallContext(t.Context(), nil, "eth_getTransactionReceipt", payment(0).Hash()))
		expect.Equal(t, "block", readAt(t, c), 101)
	})
}

func TestLiarCannotPoisonTheRest(t *testing.T) {
	for _, tc := range []struct {
		nodes, liar int
		by          uint64
	}{{3, 0, 1e9}, {3, 2, 1e9}, {3, 2, 900}, {3, 0, 900}, {2, 1, 1e9}, {2, 0, 1e9}} {
		inBubble(t, tc.nodes, func(t *testing.T, w world) {
			w.mine(12*time.Second, []int{0, 1, 2}[:tc.nodes]...)
			honest := w.Nodes[(tc.liar+1)%tc.nodes]
			c := w.dial()
			for i := range 400 {
				switch i {
				case 20:
					w.Nodes[tc.liar].Head.Add(tc.by)
				case 380:
					w.Break(tc.liar, fakenode.ErrRefused)
				}
				head, err := c.BlockNumber(t.Context())
				expect.OK(t, err)
				if i > 23 || tc.by > 1000 {
					expect.Equal(t, fmt.Sprint(tc, " head at step ", i), head, honest.Head.Load())
				}
				pass(7*time.Second + time.Microsecond)
			}
		})
	}
}

func TestFloorComesDownWhenItsOnlyWitnessIsGone(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].Head.Store(1e9)
		w.mine(time.Second, 1)
		c := w.dial()
		readAt(t, c)
		w.Break(0, fakenode.ErrRefused)
		for start := time.Now(); pendingRead(t, c) != nil; {
			if time.Since(start) > 15*time.Second {
				t.Fatal("still refusing")
			}
		}
	})
}

// Reported case 3: the scripted nodes, like older ones, answer any range without complaint.
func TestLogsComeOnlyFromAnEndpointThatHasTheirBlocks(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].Head.Store(80)
		w.Nodes[1].On("eth_getLogs", ranged(1000, 1, nil))
		c := w.dial()
		var list []types.Log
		logs := func() error {
			return c.CallContext(t.Context(), &list, "eth_getLogs", map[string]string{"fromBlock": "0x32", "toBlock": "0x5a"})
		}
		expect.OK(t, logs())
		expectRun(t, list, 0x32, 0x5a-0x32+1)
		w.Break(1, fakenode.ErrRefused)
		expect.Equal(t, "class", provider.ClassOf(logs()), rotation.Behind)
	})
}

// Reported case 4, on real nodes.
func TestReceiptThatOnlyAnotherEndpointHas(t *testing.T) {
	chain := providertest.New(t, 2)
	c, tx := dial(t, chain.URLs(), patient), chain.Accounts[0].Transfer(0, someone, big.NewInt(1))
	expect.OK(t, c.SendTransaction(t.Context(), tx))
	_, err := c.TransactionReceipt(t.Context(), tx.Hash())
	expect.Equal(t, "before it is mined", err, ethereum.NotFound)
	chain.Endpoints[0].Set(providertest.Lag())
	block := chain.Mine()

	receipt, err := c.TransactionReceipt(t.Context(), tx.Hash())
	expect.OK(t, err)
	expect.Equal(t, "block", receipt.BlockNumber.Uint64(), block)
	for _, at := range []*big.Int{nil, receipt.BlockNumber} {
		balance, err := c.BalanceAt(t.Context(), someone, at)
		expect.OK(t, err)
		expect.Equal(t, "balance, of which the precompile held 1", balance.Int64(), 2)
	}
	for _, e := range c.Status().Endpoints {
		expect.Equal(t, "failures", e.Failures, 0)
	}
}

// Reported case 5.
func TestOldBlocksPreferArchives(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		w.Nodes[0].Head.Store(5000)
		w.Nodes[1].Head.Store(5000)
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(1), Archive: true}))
		for _, block := range []*big.Int{big.NewInt(10), nil, big.NewInt(4990), big.NewInt(4000)} {
			_, err := c.BalanceAt(t.Context(), someone, block)
			expect.OK(t, err)
			pass(0)
		}
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[2 2]")
	})
}

func TestPrunedIsRememberedForOldBlocksOnly(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		readAt(t, c)
		w.Nodes[0].On(getBalance, fakenode.Error(-32000, "missing trie node"))
		for range 3 {
			_, err := c.BalanceAt(t.Context(), someone, big.NewInt(1))
			expect.OK(t, err)
		}
		w.Nodes[0].On(getBalance, nil)
		readAt(t, c)
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[3 3]")
	})
}

// Reported case 6.
func TestFiltersStayOnTheirNode(t *testing.T) {
	const changes = "eth_getFilterChanges"
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.all("eth_newBlockFilter", fakenode.Result(`"0x1"`))
		w.all(changes, func(rw http.ResponseWriter, r *fakenode.Request) { fakenode.Result(string(r.Calls[0].Params))(rw, r) })
		var first, second string
		expect.OK(t, c.CallContext(t.Context(), &first, "eth_newBlockFilter"))
		expect.OK(t, c.CallContext(t.Context(), nil, changes, first))

		w.Nodes[0].On(changes, fakenode.Cut)
		expect.Is(t, c.CallContext(t.Context(), nil, changes, first), provider.ErrFilterLost)
		w.Break(0, fakenode.ErrRefused)
		expect.Is(t, c.CallContext(t.Context(), nil, changes, first), provider.ErrFilterLost)
		expect.Equal(t, "polls", fmt.Sprint(w.calls(changes)), "[2 0]")

		// B gives out the same id.
		expect.OK(t, c.CallContext(t.Context(), &second, "eth_newBlockFilter"))
		var asked []string
		expect.OK(t, c.CallContext(t.Context(), &asked, changes, second))
		expect.Equal(t, "the id that B saw", asked[0], "0x1")
		expect.Equal(t, "the first is still lost", errors.Is(c.CallContext(t.Context(), nil, changes, first), provider.ErrFilterLost), true)
	})
}

func TestQuorum(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		w.Nodes[0].Head.Store(101)
		c := w.dial()
		all, two := provider.WithQuorum(t.Context(), 3), provider.WithQuorum(t.Context(), 2)
		balance, err := c.BalanceAt(all, someone, nil)
		expect.OK(t, err)
		expect.Equal(t, "pinned block", balance.Uint64(), 100)

		w.Nodes[0].On(getBalance, fakenode.Result(`"0xbad"`))
		balance, err = c.BalanceAt(two, someone, big.NewInt(99))
		expect.OK(t, err)
		expect.Equal(t, "the majority's answer", balance.Uint64(), 99)
		_, err = c.BalanceAt(all, someone, big.NewInt(99))
		split, _ := errors.AsType[*provider.QuorumError](err)
		expect.Equal(t, "votes", len(split.Votes), 3)
		expect.Says(t, err, "at block 99", `a.test#1 said "0xbad"`)

		w.all(getBalance, fakenode.Error(3, "execution reverted"))
		_, err = c.BalanceAt(all, someone, big.NewInt(99))
		expect.Equal(t, "an agreed revert", err.Error(), "execution reverted")
		_, err = c.PendingBalanceAt(two, someone)
		expect.Says(t, err, "cannot be pinned")
		_, err = c.BalanceAt(provider.WithQuorum(t.Context(), 4), someone, nil)
		expect.Says(t, err, "between 1 and the 3")
	})
}

func TestABlockThatArrivesAfterAReadDoesNotVouchForIt(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c, b := w.dial(), w.Nodes[1]
		readAt(t, c)
		w.Nodes[0].Head.Store(101)
		seen, err := c.BlockNumber(t.Context())
		expect.OK(t, err)
		w.Break(0, fakenode.ErrRefused)
		b.On("eth_blockNumber", fakenode.After(time.Millisecond, func(w http.ResponseWriter, r *fakenode.Request) {
			b.Head.Store(101)
			fakenode.Answer(w, r)
		}))
		expect.Equal(t, "the block of the next read", readAt(t, c), seen)
	})
}
