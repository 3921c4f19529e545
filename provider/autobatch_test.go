package provider_test

import (
	"bytes"
	"context"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// crowd makes reads from many callers at once, and checks that each gets its own answer.
func crowd(t *testing.T, c *provider.Client, callers, each int) {
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for i := range each {
				whose := big.NewInt(int64(caller*each + i))
				balance, err := c.BalanceAt(t.Context(), common.BigToAddress(whose), nil)
				if err != nil || balance.Rsh(balance, 64).Cmp(whose) != 0 {
					t.Errorf("account %d got %d: %v", whose, balance, err)
					return
				}
			}
		})
	}
	all.Wait()
}

// taking answers batches of up to limit after 20 ms, and refuses larger ones.
func taking(limit int, refuse fakenode.Script, requests, refusals *atomic.Int64) fakenode.Script {
	return fakenode.After(20*time.Millisecond, func(w http.ResponseWriter, r *fakenode.Request) {
		if requests.Add(1); r.Batch && len(r.Calls) > limit {
			refusals.Add(1)
			refuse(w, r)
			return
		}
		fakenode.Answer(w, r)
	})
}

var batchRefusals = map[string]fakenode.Script{
	"as geth":       fakenode.Body(200, `[{"jsonrpc":"2.0","id":$ID,"error":{"code":-32600,"message":"batch too large"}}]`),
	"413":           fakenode.Body(413, ""),
	"no batches":    fakenode.Body(200, `{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"batch requests are not supported"}}`),
	"as a bad key":  fakenode.Body(403, "upgrade"),
	"a crash":       fakenode.Body(500, ""),
	"in new words":  fakenode.Body(400, `{"error":"no"}`),
	"in silence":    fakenode.Hang,
	"by hanging up": fakenode.Cut,
	"by dropping":   func(w http.ResponseWriter, r *fakenode.Request) { r.Send(w, r.Replies()[:1]) },
}

func TestConcurrentReadsShareRequests(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		var requests atomic.Int64
		c := w.dial()
		w.all(getBalance, taking(1000, nil, &requests, nil))
		start := time.Now()
		readAt(t, c)
		expect.Equal(t, "time of a lone read", time.Since(start), 20*time.Millisecond)
		crowd(t, c, 200, 20)
		expect.Equal(t, "calls", w.total(getBalance), 4001)
		expect.Between(t, "requests", requests.Load(), 40, 2000)
		expect.Between(t, "time", time.Since(start), 21*20*time.Millisecond, 21*21*time.Millisecond)
	})
}

func TestBatchLimitsAreLearntWithoutFailingACall(t *testing.T) {
	for name, refuse := range batchRefusals {
		for _, limit := range []int{0, 5} {
			t.Run(fmt.Sprint(name, " over ", limit), func(t *testing.T) {
				inBubble(t, 1, func(t *testing.T, w world) {
					var requests, refusals atomic.Int64
					c := w.dial(provider.WithMaxRetries(1))
					w.all(getBalance, taking(limit, refuse, &requests, &refusals))
					crowd(t, c, 20, 60)
					expect.Between(t, "refused requests", refusals.Load(), 1, requests.Load()/10)
					expect.Equal(t, "failures held against it", c.Status().Endpoints[0].Failures, 0)
				})
			})
		}
	}
}

func TestCallersBatchesAreSplit(t *testing.T) {
	for _, name := range []string{"as geth", "413", "no batches"} {
		for _, limit := range []int{0, 10, 100} {
			inBubble(t, 1, func(t *testing.T, w world) {
				var requests, refusals atomic.Int64
				c := w.dial()
				w.all(getBalance, taking(limit, batchRefusals[name], &requests, &refusals))
				for range 5 {
					batch := balances(500)
					expect.OK(t, c.BatchCallContext(t.Context(), batch))
					expectOwnBalances(t, batch)
				}
				expect.Between(t, fmt.Sprint("refusals, ", name, " over ", limit), refusals.Load(), 1, 40)
			})
		}
	}
}

func TestEachCallInASharedBatchKeepsItsContext(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		w.all(getBalance, fakenode.After(time.Second, fakenode.Answer))
		crowd(t, c, 60, 5)
		w.all("eth_call", fakenode.After(5*time.Second, fakenode.Result(`"0x"`)))
		var all sync.WaitGroup
		for i := range 60 {
			all.Go(func() {
				start, limit := time.Now(), []time.Duration{100 * time.Millisecond, time.Minute, time.Minute}[i%3]
				if i%3 == 2 {
					_, _ = c.CallContract(within(t, limit), ethereum.CallMsg{}, nil)
					return
				}
				_, err := c.BalanceAt(within(t, limit), someone, nil)
				expect.Between(t, "time", time.Since(start), min(limit, time.Second), min(limit, time.Second)+time.Millisecond)
				if i%3 == 0 {
					expect.Says(t, err, context.DeadlineExceeded.Error())
				} else if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
	})
}

func TestOneFailedBatchCountsOnce(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		var (
			sizes         sync.Map // that have worked, as the failure of a trial does not count at all
			armed, failed atomic.Bool
		)
		c := w.dial()
		w.all(getBalance, answerIn(20*time.Millisecond))
		w.Nodes[0].On(getBalance, fakenode.After(20*time.Millisecond, func(w http.ResponseWriter, r *fakenode.Request) {
			if !armed.Load() {
				sizes.Store(len(r.Calls), true)
			} else if _, proven := sizes.Load(len(r.Calls)); proven && len(r.Calls) > 3 && !failed.Swap(true) {
				fakenode.Cut(w, r)
			}
			fakenode.Answer(w, r)
		}))
		crowd(t, c, 100, 20)
		armed.Store(true)
		crowd(t, c, 100, 20)
		expect.Equal(t, "a batch failed", failed.Load(), true)
		expect.Equal(t, "failures", c.Status().Endpoints[0].Failures, 1)
		expect.Equal(t, "state", stateOf(c, 0), rotation.Healthy)
	})
}

// contracts answers eth_call with its input after 20 ms, and runs a batch's calls in turn, as nodes do.
// Function 1 is quick, 2 takes 30 ms, 3 reverts with its input, 4 takes 600 ms, and 5 runs out of gas.
// Any takes 3 s if its input ends in ff.
func contracts(requests *atomic.Int64) fakenode.Script {
	return fakenode.After(20*time.Millisecond, func(w http.ResponseWriter, r *fakenode.Request) {
		requests.Add(1)
		var replies []string
		for _, call := range r.Calls {
			var revert *jsonrpc.Error
			input := jsonrpc.Field(jsonrpc.Param(call.Params, 0), "input")
			switch input[len(`"0x0`)] {
			case '2':
				<-time.After(30 * time.Millisecond)
			case '4':
				<-time.After(600 * time.Millisecond)
			case '5':
				revert, input = &jsonrpc.Error{Code: -32000, Message: "out of gas"}, nil
			case '3':
				revert, input = &jsonrpc.Error{Code: 3, Message: "execution reverted", Data: input}, nil
			}
			if bytes.HasSuffix(input, []byte(`ff"`)) {
				<-time.After(3 * time.Second)
			}
			replies = append(replies, string(jsonrpc.AppendResponse(nil, call.ID, input, revert)))
		}
		r.Send(w, replies)
	})
}

// callers calls one function from 50 goroutines, checks each answer, and returns how long each took, in order.
func callers(t *testing.T, c *provider.Client, function byte) []time.Duration {
	const goroutines, each = 50, 40
	var all sync.WaitGroup
	took := make([]time.Duration, goroutines*each)
	for caller := range byte(goroutines) {
		all.Go(func() {
			for i := range byte(each) {
				input, start := []byte{function, 0, 0, 0, caller, i}, time.Now()
				out, err := c.CallContract(t.Context(), ethereum.CallMsg{To: &someone, Data: input}, nil)
				took[int(caller)*each+int(i)] = time.Since(start)
				if data, reverted := ethclient.RevertErrorData(err); reverted && function == 3 {
					out = data
				}
				if !bytes.Equal(out, input) {
					t.Errorf("%x got %x: %v", input, out, err)
					return
				}
			}
		})
	}
	all.Wait()
	slices.Sort(took)
	return took
}

func TestCallsOfAQuickFunctionShareRequests(t *testing.T) {
	for _, function := range []byte{1, 3} {
		inBubble(t, 1, func(t *testing.T, w world) {
			var requests atomic.Int64
			w.all("eth_call", contracts(&requests))
			took := callers(t, w.dial(), function)
			expect.Equal(t, "calls", w.total("eth_call"), len(took))
			expect.Between(t, "requests", int(requests.Load()), 40, len(took)/2)
			expect.Between(t, "the slowest", took[len(took)-1], 20*time.Millisecond, 21*time.Millisecond)
		})
	}
}

func TestASlowFunctionHoldsUpNobody(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		w.all("eth_call", contracts(new(atomic.Int64)))
		var beside sync.WaitGroup
		beside.Go(func() {
			quick := callers(t, c, 1)
			expect.Between(t, "the slowest quick call", quick[len(quick)-1], 20*time.Millisecond, 21*time.Millisecond)
		})
		slow := callers(t, c, 2)
		beside.Wait()
		expect.Between(t, "p99 of the slow ones", slow[len(slow)*99/100], 50*time.Millisecond, 51*time.Millisecond)
		expect.Between(t, "the slowest, in a trial of two", slow[len(slow)-1], 50*time.Millisecond, 81*time.Millisecond)
	})
}

// burst calls one function at once for each argument, and returns those whose calls failed, in hexadecimal.
func burst(t *testing.T, c *provider.Client, limit time.Duration, function byte, args []byte) (failed string) {
	var (
		all sync.WaitGroup
		mu  sync.Mutex
	)
	for _, arg := range args {
		all.Go(func() {
			_, err := c.CallContract(within(t, limit), ethereum.CallMsg{To: &someone, Data: []byte{function, 0, 0, 0, arg}}, nil)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failed += fmt.Sprintf("%02x", arg)
			}
		})
	}
	all.Wait()
	return failed
}

func TestNoContractCallMissesItsDeadlineForBeingBatched(t *testing.T) {
	for _, limit := range []time.Duration{100 * time.Millisecond, time.Second, 2 * time.Second} {
		inBubble(t, 1, func(t *testing.T, w world) {
			c := w.dial()
			w.all("eth_call", contracts(new(atomic.Int64)))
			for range 5 {
				callers(t, c, 1)
				expect.Equal(t, "failed beside a slow argument", burst(t, c, limit, 1, slices.Insert(make([]byte, 49), 25, 0xff)), "ff")
			}
			for range 30 {
				expect.Equal(t, "failed calls of a slow function", burst(t, c, max(limit, time.Second), 4, make([]byte, 10)), "")
			}
			pass(3 * time.Second) // for the node to finish
		})
	}
}

func TestNoCallGetsAnothersRevert(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c, answer := w.dial(), contracts(new(atomic.Int64))
		blanket := fakenode.After(20*time.Millisecond, fakenode.Body(200, `{"id":null,"error":{"code":3,"message":"execution reverted"}}`))
		w.all("eth_call", func(w http.ResponseWriter, r *fakenode.Request) {
			if slices.ContainsFunc(r.Calls, func(call jsonrpc.Call) bool { return bytes.Contains(call.Params, []byte(`ee"`)) }) {
				blanket(w, r)
			} else {
				answer(w, r)
			}
		})
		for range 5 {
			callers(t, c, 1)
			expect.Equal(t, "reverted", burst(t, c, time.Minute, 1, slices.Insert(make([]byte, 49), 25, 0xee)), "ee")
		}
	})
}

func TestSharedBatchesTeachNothingToCallersOwn(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var requests atomic.Int64
		c := w.dial()
		w.all("eth_call", contracts(new(atomic.Int64)))
		for range 50 {
			burst(t, c, time.Minute, 5, make([]byte, 10))
		}
		w.all(getBalance, taking(1000, nil, &requests, nil))
		expect.OK(t, c.BatchCallContext(t.Context(), balances(500)))
		expect.Equal(t, "requests", requests.Load(), 1)
	})
}
