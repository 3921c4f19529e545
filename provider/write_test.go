package provider_test

import (
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Reported cases 8 and 9, on real nodes.
func TestLostReplyIsSettledByLookup(t *testing.T) {
	chain := providertest.New(t, 2)
	a, b := chain.Endpoints[0], chain.Endpoints[1]
	c := dial(t, chain.URLs())
	tx := chain.Accounts[0].Transfer(0, someone, big.NewInt(7))

	a.Set(providertest.LoseWriteReplies())
	expect.OK(t, c.SendTransaction(t.Context(), tx))
	expect.Equal(t, "sends", fmt.Sprint(len(a.Writes()), len(b.Writes())), "1 0")

	a.Heal()
	expect.OK(t, c.SendTransaction(t.Context(), tx)) // "already known"
	chain.Mine()
	expect.OK(t, c.SendTransaction(t.Context(), tx)) // "nonce too low", and it is this very transaction
	receipt, err := bind.WaitMined(t.Context(), c, tx.Hash())
	expect.OK(t, err)
	expect.Equal(t, "status", receipt.Status, 1)

	rival := chain.Accounts[0].Transfer(0, someone, big.NewInt(8))
	err = c.SendTransaction(t.Context(), rival)
	expect.Equal(t, "a rival with the same nonce", provider.OutcomeOf(err), provider.Rejected)
	expect.Says(t, err, "nonce too low")
}

func TestWriteErrorCarriesWhatTheCallerNeeds(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		w.all(sendRaw, fakenode.Body(200, `{"id":$ID,"error":{"code":-32003,"message":"insufficient funds","data":"0x01"}}`))
		tx := payment(0)
		err := fmt.Errorf("paying: %w", w.dial().SendTransaction(t.Context(), tx))
		write, _ := errors.AsType[*provider.WriteError](err)
		expect.Equal(t, "outcome", fmt.Sprint(provider.OutcomeOf(err)), "rejected")
		expect.Equal(t, "hash", write.Hash, tx.Hash())
		expect.Equal(t, "transaction", write.Tx.Hash(), tx.Hash())
		expect.Equal(t, "endpoint", write.Endpoint, "a.test#1")
		expect.Equal(t, "the node's error", write.Unwrap().Error(), "insufficient funds")
		coded, _ := errors.AsType[rpc.DataError](err)
		expect.Equal(t, "its data", coded.ErrorData().(string), "0x01")
	})
	expect.Equal(t, "a stranger's error", provider.OutcomeOf(errors.New("connection refused")), provider.Unknown)
}

func TestSuccessMustNameTheTransaction(t *testing.T) {
	for _, result := range []string{`true`, `"0x"`, `"` + payment(1).Hash().Hex() + `"`} {
		inBubble(t, 1, func(t *testing.T, w world) {
			w.all(sendRaw, fakenode.Result(result))
			w.all("eth_getTransactionByHash", fakenode.Result(`{"hash":"`+payment(1).Hash().Hex()+`"}`))
			expect.Equal(t, result, provider.OutcomeOf(w.dial().SendTransaction(t.Context(), payment(0))), provider.Unknown)
		})
	}
}

func TestLookup(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c, tx := w.dial(), payment(0)
		w.Nodes[0].On(sendRaw, fakenode.Cut)
		w.Nodes[1].On("eth_getTransactionByHash", fakenode.Hang)
		start := time.Now()
		expect.Equal(t, "outcome", provider.OutcomeOf(c.SendTransaction(t.Context(), tx)), provider.Unknown)
		expect.Equal(t, "time spent looking", time.Since(start), 2*time.Second)
		outcome, err := c.Lookup(t.Context(), tx.Hash())
		expect.OK(t, err)
		expect.Equal(t, "not found", outcome, provider.Unknown)

		// It reaches C by gossip. The hung endpoint does not delay the news.
		expect.OK(t, dial(t, w.URL(2), provider.WithDialer(w.Dial)).SendTransaction(t.Context(), tx))
		start = time.Now()
		outcome, err = c.Lookup(t.Context(), tx.Hash())
		expect.OK(t, err)
		expect.Equal(t, "found", outcome, provider.Accepted)
		expect.Equal(t, "time", time.Since(start), 0)

		for i := range w.Nodes {
			w.Break(i, fakenode.ErrRefused)
		}
		_, err = c.Lookup(t.Context(), tx.Hash())
		expect.Equal(t, "nobody to ask", errors.Is(err, provider.ErrUnavailable), true)
	})
}

func TestALookupOfADistantEndpointUsesItsWholeWindow(t *testing.T) {
	for roundTrip, shownAfter := range map[time.Duration]time.Duration{60 * time.Millisecond: 1700 * time.Millisecond, 700 * time.Millisecond: time.Second} {
		inBubble(t, 1, func(t *testing.T, w world) {
			c, tx := w.dial(), payment(0)
			w.all(sendRaw, fakenode.Cut)
			shownAt := time.Now().Add(shownAfter)
			w.all("eth_getTransactionByHash", fakenode.After(roundTrip, func(w http.ResponseWriter, r *fakenode.Request) {
				result := []byte("null")
				if time.Now().After(shownAt) {
					result, _ = tx.MarshalJSON()
				}
				fakenode.Result(string(result))(w, r)
			}))
			expect.Equal(t, fmt.Sprint("the error at a round trip of ", roundTrip), c.SendTransaction(t.Context(), tx), nil)
		})
	}
}

func TestSynchronousSend(t *testing.T) {
	chain := providertest.New(t, 1)
	c := dial(t, chain.URLs())
	_, err := c.SendTransactionSync(t.Context(), chain.Accounts[0].Transfer(0, someone, big.NewInt(1)), new(50*time.Millisecond))
	expect.Equal(t, "no receipt is an error", err != nil, true)
	expect.Equal(t, "its outcome", provider.OutcomeOf(err), provider.Accepted)

	chain.MineEvery(50 * time.Millisecond)
	tx := chain.Accounts[0].Transfer(1, someone, big.NewInt(1))
	receipt, err := c.SendTransactionSync(t.Context(), tx, nil)
	expect.OK(t, err)
	expect.Equal(t, "receipt", receipt.TxHash, tx.Hash())
}

func TestUnlistedMethodsAreWritesUntilDeclaredReads(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		for _, method := range []string{"eth_sendTransaction", "vendor_thing"} {
			w.Nodes[0].On(method, fakenode.Cut)
			w.Nodes[1].On(method, fakenode.Result("1"))
			expect.Equal(t, method, provider.OutcomeOf(w.dial().CallContext(t.Context(), nil, method)), provider.Unknown)
			expect.Equal(t, "calls", fmt.Sprint(w.calls(method)), "[1 0]")
		}
		expect.OK(t, w.dial(provider.WithReadMethods("vendor_thing")).CallContext(t.Context(), nil, "vendor_thing"))
	})
}

func TestWriteOnlyRelayNeverFallsBackToAPublicNode(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		w.Nodes[0].On("eth_chainId", fakenode.Error(-32601, "method not found"))
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), Name: "relay", WriteOnly: true}))
		readAt(t, c)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		w.Break(0, fakenode.ErrRefused)
		pass(time.Millisecond)
		err := c.SendTransaction(t.Context(), payment(1))
		expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.NotSent)
		expect.Says(t, err, "relay connection")
		expect.Equal(t, "an outage", c.Status().Outage != nil, false)
		expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[1 0 0]")
		expect.Equal(t, "reads", fmt.Sprint(w.calls(getBalance)), "[0 1 0]")

		time.AfterFunc(time.Second, func() { w.Break(0, nil) })
		expect.OK(t, c.SendTransaction(t.Context(), payment(1)))
	})
}

func TestWriteIsNeitherHedgedNorATrial(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.Nodes[0].On(sendRaw, fakenode.After(5*time.Second, fakenode.Answer))
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[1 0]")

		w.Nodes[0].On(getBalance, fakenode.Body(429, ""))
		readAt(t, c)
		pass(time.Second)
		expect.Equal(t, "state", stateOf(c, 0), rotation.Cooling)
		expect.OK(t, c.SendTransaction(t.Context(), payment(1)))
		expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[1 1]")
	})
}

func TestRefusalThatMayHideARunIsLookedUp(t *testing.T) {
	reply := func(status int, id, message string) fakenode.Script {
		return fakenode.Body(status, fmt.Sprintf(`{"id":%s,"error":{"code":-32603,"message":%q}}`, id, message))
	}
	for _, script := range []fakenode.Script{
		reply(503, "$ID", "every attempt failed: 1 timeout, 1 rate limited"),
		reply(504, "$ID", "Request timed out. Upgrade your plan for more throughput"),
		reply(502, "$ID", "json: cannot unmarshal string"),
		reply(200, "$ID", "VM Exception while processing transaction: reverted"),
		reply(200, "null", "The batch response was too large"),
		fakenode.Body(504, "no word from archive-node-3"),
		func(w http.ResponseWriter, _ *fakenode.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		},
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			w.Nodes[0].On(sendRaw, fakenode.Executing(script))
			expect.OK(t, w.dial().SendTransaction(t.Context(), payment(0)))
		})
	}
}

// Reported case 7. The scripted nodes always say that the next nonce is 5.
func TestPendingNonceSurvivesAFailover(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		w.all("eth_getTransactionCount", fakenode.Result(`"0x5"`))
		next := func() uint64 {
			nonce, err := c.PendingNonceAt(t.Context(), crypto.PubkeyToAddress(payer.Key.PublicKey))
			expect.OK(t, err)
			return nonce
		}
		expect.OK(t, c.SendTransaction(t.Context(), payment(5)))
		w.Break(0, fakenode.ErrRefused)
		expect.Equal(t, "after A took 5", next(), 6)
		expect.OK(t, c.SendTransaction(t.Context(), payment(6)))
		expect.Equal(t, "after B took 6", next(), 7)

		w.Nodes[1].On(sendRaw, fakenode.Executing(fakenode.Cut))
		w.Nodes[1].On("eth_getTransactionByHash", fakenode.Result("null"))
		expect.Equal(t, "outcome", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(7))), provider.Unknown)
		expect.Equal(t, "after an Unknown", next(), 7)
		w.Nodes[1].On("eth_getTransactionByHash", nil)
		_, _ = c.Lookup(t.Context(), payment(7).Hash())
		expect.Equal(t, "once that is settled", next(), 8)
		pass(3 * time.Minute)
		expect.Equal(t, "when they have evidently been dropped", next(), 5)
	})
}

func TestReadsAboutAWritePreferTheEndpointThatTookIt(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c, tx := w.dial(), payment(0)
		w.all("eth_getTransactionCount", fakenode.Result(`"0x1"`))
		w.Break(0, fakenode.ErrRefused)
		pass(0)
		expect.OK(t, c.SendTransaction(t.Context(), tx))
		w.Break(0, nil)
		traffic(t, c, 2*time.Second)
		expect.Equal(t, "A", stateOf(c, 0), rotation.Healthy)
		_, err := c.PendingNonceAt(t.Context(), crypto.PubkeyToAddress(payer.Key.PublicKey))
		expect.OK(t, err)
		expect.OK(t, c.CallContext(t.Context(), nil, "eth_getTransactionByHash", tx.Hash()))
		expect.Equal(t, "nonce reads and lookups", fmt.Sprint(w.calls("eth_getTransactionCount"), w.calls("eth_getTransactionByHash")), "[0 1] [0 1]")
	})
}

func TestWriteAvoidsAnEndpointThatHasJustGoneSilent(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.Nodes[0].On(fakenode.Any, fakenode.Hang)
		readAt(t, c)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[0 1]")
	})
}

func TestOneFailureOfAMixedBatchLeavesItsWriteInDoubt(t *testing.T) {
	for _, script := range []fakenode.Script{fakenode.Body(503, ""), fakenode.Body(504, `{"id":null,"error":{"code":-32005,"message":"rate limit"}}`)} {
		inBubble(t, 2, func(t *testing.T, w world) {
			w.Nodes[0].On(getBalance, script)
			batch := append(balances(1), rpc.BatchElem{Method: sendRaw, Args: []any{rawOf(payment(0))}})
			expect.Equal(t, "the batch", provider.OutcomeOf(w.dial().BatchCallContext(t.Context(), batch)), provider.Unknown)
			expect.Equal(t, "its write", provider.OutcomeOf(batch[1].Error), provider.Unknown)
			expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[1 0]")
		})
	}
}

func TestPendingNonceOutlastsOtherSendersAndLookups(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.all("eth_getTransactionCount", fakenode.Result(`"0x0"`))
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		var other *types.Transaction
		for i := range byte(100) {
			other = providertest.Account{Key: crypto.ToECDSAUnsafe(crypto.Keccak256([]byte{i}))}.Transfer(uint64(i%2), someone, big.NewInt(1))
			expect.OK(t, c.SendTransaction(t.Context(), other))
		}
		w.Break(1, fakenode.ErrRefused)
		for range 8192 {
			_, _ = c.Lookup(t.Context(), other.Hash())
		}
		w.Break(0, fakenode.ErrRefused)
		w.Break(1, nil)
		nonce, err := c.PendingNonceAt(t.Context(), crypto.PubkeyToAddress(payer.Key.PublicKey))
		expect.OK(t, err)
		expect.Equal(t, "nonce", nonce, 1)
	})
}

// The vendor gets the transaction mined, sends it again, and gives that second answer. No node has an index.
func TestAUsedNonceIsNotRejectedIfThisSendMayHaveUsedIt(t *testing.T) {
	chain := providertest.New(t, 1)
	chain.Endpoints[0].Set(providertest.PruneIndex(), providertest.RefuseSends(func(tx *types.Transaction) string {
		_ = chain.Truth.SendTransaction(t.Context(), tx)
		chain.Mine()
		return "nonce too low"
	}))
	c, tx := dial(t, chain.URLs()), chain.Accounts[0].Transfer(0, someone, big.NewInt(7))
	expect.Equal(t, "the outcome of the send that used the nonce", provider.OutcomeOf(c.SendTransaction(t.Context(), tx)), provider.Unknown)
	for range 20 {
		chain.Mine()
	}
	expect.Equal(t, "that of a later one of the same bytes", provider.OutcomeOf(c.SendTransaction(t.Context(), tx)), provider.Unknown)
}
