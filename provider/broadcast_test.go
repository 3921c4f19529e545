package provider_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func TestABroadcastIsAcceptedInOneRoundTripBesideAHungEndpoint(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		c := w.dial()
		w.Nodes[0].On(sendRaw, answerIn(time.Hour))
		w.Nodes[1].On(sendRaw, answerIn(roundTrip))
		w.Nodes[2].On(sendRaw, answerIn(3*roundTrip))
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		expect.OK(t, c.Broadcast(ctx, payment(0)))
		expect.Equal(t, "its time", time.Since(start), roundTrip)
		cancel()
		pass(time.Minute)
		expect.Equal(t, "the copies that each endpoint got", fmt.Sprint(w.calls(sendRaw)), "[1 1 1]")

		w.all(sendRaw, answerIn(0))
		expect.OK(t, c.SendTransaction(t.Context(), payment(1)))
		copies := w.calls(sendRaw)
		expect.Equal(t, "all copies after a plain send", copies[0]+copies[1]+copies[2], 4)
	})
}

func TestABroadcastHasTheOutcomeOfTheSendThatGotFurthest(t *testing.T) {
	refusal, lost := fakenode.Error(-32000, "insufficient funds for gas * price + value"), fakenode.Body(http.StatusBadGateway, "")
	for want, scripts := range map[provider.Outcome][2]fakenode.Script{
		provider.Accepted: {refusal, answerIn(time.Second)},
		provider.Unknown:  {refusal, lost},
		provider.Rejected: {refusal, refusal},
		provider.NotSent:  {},
	} {
		inBubble(t, 3, func(t *testing.T, w world) {
			c := w.dial()
			w.Break(2, fakenode.ErrRefused)
			for i, script := range scripts {
				if script == nil {
					w.Break(i, fakenode.ErrRefused)
				} else {
					w.Nodes[i].On(sendRaw, script)
				}
			}
			pass(time.Second)
			expect.Equal(t, "the outcome", provider.OutcomeOf(c.Broadcast(t.Context(), payment(0))), want)
		})
	}
}

func TestABroadcastStaysWithTheRelays(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		urls := strings.Split(w.URLs(), ",")
		c := w.dial(provider.WithEndpoint(provider.Endpoint{URL: urls[1], WriteOnly: true}), provider.WithEndpoint(provider.Endpoint{URL: urls[2], WriteOnly: true}))
		expect.OK(t, c.Broadcast(t.Context(), payment(0)))
		pass(time.Second)
		expect.Equal(t, "the copies at a public endpoint and two relays", fmt.Sprint(w.calls(sendRaw)), "[0 1 1]")
	})
}

func TestNoWriteIsPutInABatchThatItsEndpointWouldRefuse(t *testing.T) {
	for _, limit := range []int{1, 10, 100} {
		chain := providertest.New(t, 1)
		chain.Endpoints[0].Set(providertest.Wrap(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				r.Body = io.NopCloser(bytes.NewReader(body))
				if bytes.Count(body, []byte(`"method"`)) > limit {
					http.Error(w, "no", http.StatusBadRequest)
					return
				}
				next.ServeHTTP(w, r)
			})
		}))
		var txs []*types.Transaction
		for nonce := range uint64(40) {
			txs = append(txs, chain.Accounts[0].Transfer(nonce, someone, big.NewInt(1)))
		}
		for _, sent := range direct.Of(dial(t, chain.URLs())).Send(t.Context(), txs, direct.Route{}) {
			expect.OK(t, sent.Err)
		}
		expect.Equal(t, fmt.Sprint("the writes that arrived, with batches of at most ", limit), len(chain.Endpoints[0].Writes()), len(txs))
	}
}
