package provider_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type consequence int

const (
	unharmed consequence = iota
	coolsIfItPersists
	coolsBriefly
	coolsLong
	avoidedForThatCall
)

// lookedUp stands for "look up, else Unknown".
const lookedUp = provider.Unknown

// matrix is the retry matrix, for what an endpoint does after it has the request.
var matrix = []struct {
	name     string
	reply    fakenode.Script
	class    rotation.Class
	readGoes bool // on to the next endpoint
	write    provider.Outcome
	endpoint consequence
}{
	{"silence", fakenode.Hang, rotation.Timeout, true, lookedUp, coolsIfItPersists},
	{"reset", fakenode.Cut, rotation.Reset, true, lookedUp, coolsIfItPersists},
	{"503", fakenode.Body(503, "unavailable"), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"redirect", redirect, rotation.Server, true, lookedUp, coolsIfItPersists},
	{"HTML", fakenode.Body(200, "<html>rate limit forbidden</html>"), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"empty body", fakenode.Body(200, ""), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"cut body", cutBody, rotation.Server, true, lookedUp, coolsIfItPersists},
	{"wrong id", fakenode.Body(200, `{"id":987654,"result":"0x1"}`), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"error under a wrong id", fakenode.Body(200, `{"id":987654,"error":{"code":-32000,"message":"already known"}}`), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"no result", fakenode.Body(200, `{"id":$ID}`), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"null result", fakenode.Result("null"), rotation.Server, true, lookedUp, coolsIfItPersists},
	{"429", fakenode.Body(429, "slow down"), rotation.RateLimit, true, provider.Rejected, coolsBriefly},
	{"throttle in a 200", fakenode.Error(-32005, "rate limit exceeded"), rotation.RateLimit, true, provider.Rejected, coolsBriefly},
	{"402", fakenode.Body(402, ""), rotation.Quota, true, provider.Rejected, coolsLong},
	{"quota", fakenode.Error(-32005, "monthly quota used up"), rotation.Quota, true, provider.Rejected, coolsLong},
	{"auth", fakenode.Body(401, "bad key"), rotation.Auth, true, provider.Rejected, coolsLong},
	{"behind", fakenode.Error(-32000, "header not found"), rotation.Behind, true, lookedUp, unharmed},
	{"pruned", fakenode.Error(-32000, "missing trie node"), rotation.Pruned, true, provider.Rejected, avoidedForThatCall},
	{"unsupported", fakenode.Error(-32601, "no such method"), rotation.Unsupported, true, provider.Rejected, avoidedForThatCall},
	{"too large", fakenode.Body(413, ""), rotation.TooLarge, true, provider.Rejected, unharmed},
	{"revert", fakenode.Error(3, "execution reverted: already known"), rotation.Answer, false, provider.Rejected, unharmed},
	{"bad params", fakenode.Error(-32602, "odd length"), rotation.Answer, false, provider.Rejected, unharmed},
	{"insufficient funds", fakenode.Error(-32000, "insufficient funds for gas * price + value"), rotation.Answer, false, provider.Rejected, unharmed},
	{"underpriced", fakenode.Error(-32000, "replacement transaction underpriced"), rotation.Answer, false, provider.Rejected, unharmed},
	{"nonce too low", fakenode.Error(-32000, "nonce too low"), rotation.Answer, false, lookedUp, unharmed},
	{"result beside an error", fakenode.Body(200, `{"id":$ID,"result":"0x1","error":{"code":-32000,"message":"revert"}}`), rotation.Answer, false, lookedUp, unharmed},
	{"already known", fakenode.Error(-32000, "already known"), rotation.AlreadyKnown, false, provider.Accepted, unharmed},
	{"unknown error", fakenode.Error(-39999, "the owls are restless"), rotation.Unrecognized, true, lookedUp, coolsIfItPersists},
}

func redirect(w http.ResponseWriter, r *fakenode.Request) {
	http.Redirect(w, r.Request, "/elsewhere", http.StatusTemporaryRedirect)
}

func cutBody(w http.ResponseWriter, _ *fakenode.Request) {
	w.Header().Set("Content-Length", "100")
	_, _ = io.WriteString(w, `{"jsonrpc":"2.0","res`)
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

// A pending read is never hedged, so what the endpoint does is all that decides.
func pendingRead(t *testing.T, c *provider.Client) error {
	_, err := c.PendingBalanceAt(t.Context(), someone)
	return err
}

func TestMatrixReadsAndEndpoints(t *testing.T) {
	for _, row := range matrix {
		t.Run(row.name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				var (
					first  atomic.Value
					cooled atomic.Bool
				)
				c := w.dial(provider.WithHook(func(_ context.Context, e rotation.Event) {
					if e.Type == rotation.Attempted {
						first.CompareAndSwap(nil, e.Class)
					} else if e.Endpoint == "a.test#1" && e.State == rotation.Cooling {
						cooled.Store(true)
					}
				}))
				w.Nodes[0].On(getBalance, row.reply)

				start := time.Now()
				err := pendingRead(t, c)
				expect.Equal(t, "class", first.Load().(rotation.Class), row.class)
				expect.Equal(t, "succeeded", err == nil, row.readGoes)
				expect.Equal(t, "attempts at A", w.Nodes[0].Calls(getBalance), 1)
				expect.Equal(t, "went to B", w.Nodes[1].Calls(getBalance) == 1, row.readGoes)
				if row.class != rotation.Timeout {
					expect.Equal(t, "time slept", time.Since(start), 0)
				}
				if _, bare := err.(rpc.DataError); err != nil && (!bare || provider.ClassOf(err) != row.class) { //nolint:errorlint // as users write it
					t.Errorf("an answer must be returned as it came: %#v", err)
				}

				atOnce := row.endpoint == coolsBriefly || row.endpoint == coolsLong
				expect.Equal(t, "cooling after one call", stateOf(c, 0) == rotation.Cooling, atOnce)
				if row.class == rotation.Timeout { // one silence sends such calls elsewhere, if they have anywhere to go
					w.Break(1, fakenode.ErrRefused)
				}
				_, _ = pendingRead(t, c), pendingRead(t, c)
				status := c.Status().Endpoints[0]
				expect.Equal(t, "cooled within three", cooled.Load(), atOnce || row.endpoint == coolsIfItPersists)
				if status.State == rotation.Cooling {
					expect.Equal(t, "class in the status", status.Class, row.class)
					expect.Equal(t, "a long cooldown", time.Until(status.Until) > time.Second, row.endpoint == coolsLong)
				}
				if row.endpoint == avoidedForThatCall {
					expect.Equal(t, "calls of that kind at A", w.Nodes[0].Calls(getBalance), 1)
					_, err := c.TransactionReceipt(t.Context(), payment(0).Hash())
					expect.Equal(t, "another kind went to A", w.Nodes[0].Calls("eth_getTransactionReceipt"), 1)
					expect.Equal(t, "its class", provider.ClassOf(err), rotation.Missing)
				}
			})
		})
	}
}

func TestMatrixReadsOnSockets(t *testing.T) {
	tests := newSideBySide(t)
	defer tests.wg.Wait()
	for _, protocol := range protocols {
		for _, row := range matrix {
			tests.run(protocol+"/"+row.name, func(t *testing.T) {
				s := serveNodes(t, protocol, 2)
				c := s.dial(t)
				s.nodes[0].On(getBalance, row.reply)
				expect.Equal(t, "succeeded", pendingRead(t, c) == nil, row.readGoes)
				expect.Equal(t, "attempts at A", s.nodes[0].Calls(getBalance), 1)
			})
		}
	}
}

func TestMatrixWrites(t *testing.T) {
	tests := newSideBySide(t)
	defer tests.wg.Wait()
	for _, row := range matrix {
		for way, send := range waysToSend {
			check := func(t *testing.T, c *provider.Client, nodes []*fakenode.Node, reply fakenode.Script, want provider.Outcome) {
				nodes[0].On(sendRaw, reply)
				err := send(t.Context(), c, payment(0))
				expect.Equal(t, "outcome", provider.OutcomeOf(err), want)
				if want == provider.Accepted {
					expect.OK(t, err)
				} else {
					expect.Equal(t, "class", provider.ClassOf(err), row.class)
				}
				expect.Equal(t, "sends", fmt.Sprint(nodes[0].Calls(sendRaw), nodes[1].Calls(sendRaw)), "1 0")
			}
			for _, protocol := range protocols {
				tests.run(row.name+"/"+way+"/"+protocol, func(t *testing.T) {
					s := serveNodes(t, protocol, 2)
					check(t, s.dial(t), s.nodes, row.reply, row.write)
				})
			}
			if row.write == lookedUp { // on the bubble's clock, as a busy machine can outlast the lookup
				t.Run(row.name+"/"+way+"/found", func(t *testing.T) {
					inBubble(t, 2, func(t *testing.T, w world) {
						check(t, w.dial(), w.Nodes, fakenode.Executing(row.reply), provider.Accepted)
					})
				})
			}
		}
	}
}

func TestNothingLeftThisProcess(t *testing.T) {
	faults := map[string]func(world){
		"DNS":             func(w world) { w.Break(0, &net.DNSError{Err: "no such host", IsNotFound: true}) },
		"refused":         func(w world) { w.Break(0, fakenode.ErrRefused) },
		"connect timeout": func(w world) { w.Blackhole(0) },
	}
	for name, fault := range faults {
		for way, send := range waysToSend {
			t.Run(name+"/"+way, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, w world) {
					writer, reader := w.dial(), w.dial()
					fault(w)
					pass(time.Millisecond)
					expect.OK(t, send(t.Context(), writer, payment(0)))
					expect.OK(t, pendingRead(t, reader))
					expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[0 1]")
					for _, c := range []*provider.Client{writer, reader} {
						expect.Equal(t, "class", c.Status().Endpoints[0].Class, rotation.Connection)
					}
				})
			})
		}
	}
}

func TestOutOfFileDescriptorsWaitsAndBlamesNobody(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		for _, call := range []func() error{
			func() error { return pendingRead(t, c) },
			func() error { return c.SendTransaction(t.Context(), payment(0)) },
		} {
			w.Break(0, &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", syscall.EMFILE)})
			pass(time.Millisecond)
			time.AfterFunc(100*time.Millisecond, func() {
				expect.Equal(t, "state", stateOf(c, 0), rotation.Healthy)
				w.Break(0, nil)
			})
			expect.OK(t, call())
		}
		expect.Equal(t, "failures held against it", c.Status().Endpoints[0].Failures, 0)
	})
}

func TestUnknownErrorGetsOneSecondOpinion(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		w.all(getBalance, fakenode.Error(-39999, "the owls are restless"))
		for range 5 {
			var result string
			err := c.CallContext(t.Context(), &result, getBalance, someone, "latest")
			expect.Equal(t, "error", err.Error(), "the owls are restless")
		}
		expect.Equal(t, "attempts", w.total(getBalance), 10)
		expect.Equal(t, "failures held against A", c.Status().Endpoints[0].Failures, 0)
	})
}

func TestCallerAndLocalFailuresBlameNobody(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		for range 5 {
			expect.Equal(t, "decoding", provider.ClassOf(c.CallContext(t.Context(), new(int), getBalance, someone, "latest")), rotation.Local)
		}
		expect.Equal(t, "attempts", w.total(getBalance), 5)

		w.all(getBalance, fakenode.Hang)
		w.all(sendRaw, fakenode.Hang)
		for nonce := range uint64(5) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			err := c.SendTransaction(ctx, payment(nonce))
			expect.Equal(t, "canceled after sending", provider.OutcomeOf(err), provider.Unknown)
			expect.Equal(t, "its cause", errors.Is(err, context.Canceled), true)
			expect.Equal(t, "canceled before sending", provider.OutcomeOf(c.SendTransaction(ctx, payment(9))), provider.NotSent)

			_, err = c.BalanceAt(within(t, 2*time.Second), someone, nil)
			expect.Equal(t, "out of time", errors.Is(err, context.DeadlineExceeded), true)
			expect.Equal(t, "its class", provider.ClassOf(err), rotation.Timeout)
		}
		expect.Equal(t, "bad argument", provider.OutcomeOf(c.CallContext(t.Context(), nil, sendRaw, make(chan int))), provider.NotSent)
		expect.Equal(t, "sends", w.total(sendRaw), 5)
		expect.Equal(t, "failures held against it", c.Status().Endpoints[0].Failures, 0)
	})
}

func TestAttemptsAreCountedAtTheServers(t *testing.T) {
	for _, tc := range []struct{ urls, maxRetries, want int }{
		{1, 6, 3}, {2, 6, 5}, {3, 6, 7}, {5, 6, 7}, {5, 20, 11}, {3, 0, 1}, {3, 1, 2},
	} {
		for name, reply := range map[string]fakenode.Script{
			"503": fakenode.Body(503, ""), "429": fakenode.Body(429, ""), "reset": fakenode.Cut, "silence": fakenode.Hang,
		} {
			t.Run(fmt.Sprint(name, tc), func(t *testing.T) {
				inBubble(t, tc.urls, func(t *testing.T, w world) {
					c := w.dial(provider.WithMaxRetries(tc.maxRetries))
					w.all(getBalance, reply)
					_, err := c.BalanceAt(within(t, time.Hour), someone, nil)
					expect.Equal(t, "attempts", w.total(getBalance), tc.want)
					gaveUp, _ := errors.AsType[*rotation.Error](err)
					expect.Equal(t, "attempts listed", len(gaveUp.Attempts), tc.want)
					expect.Says(t, err, fmt.Sprintf("%d of %d attempts", tc.want, tc.want), "a.test#1 "+string(provider.ClassOf(err)))
					if name != "429" && slices.ContainsFunc(c.Status().Endpoints, func(e provider.EndpointStatus) bool { return e.State != rotation.Healthy }) {
						t.Errorf("one request that fails everywhere benched an endpoint: %+v", c.Status())
					}
				})
			})
		}
	}
}

func TestRefusalsAreNeverRepeatedAtTheSameEndpoint(t *testing.T) {
	for _, row := range matrix {
		if row.endpoint != coolsLong && row.endpoint != avoidedForThatCall && row.class != rotation.TooLarge {
			continue
		}
		t.Run(row.name, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, w world) {
				c, start := w.dial(), time.Now()
				w.all(getBalance, row.reply)
				expect.Equal(t, "class", provider.ClassOf(pendingRead(t, c)), row.class)
				expect.Equal(t, "attempts", fmt.Sprint(w.calls(getBalance)), "[1 1 1]")
				expect.Equal(t, "time slept", time.Since(start), 0)
			})
		})
	}
}
