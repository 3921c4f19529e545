package provider_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func (w world) dialSockets(opts ...provider.Option) *provider.Client {
	c := dial(w.t, strings.ReplaceAll(w.URLs(), "http://", "ws://"), append(opts, provider.WithDialer(w.Dial))...)
	synctest.Wait()
	return c
}

func TestOneSocketCarriesAllCalls(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dialSockets()
		w.all(getBalance, fakenode.After(20*time.Millisecond, fakenode.Answer))
		crowd(t, c, 100, 5)
		batch := balances(20)
		expect.OK(t, c.BatchCallContext(t.Context(), batch))
		expectOwnBalances(t, batch)
		pass(time.Minute)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
		expect.Equal(t, "dials", w.Dials(0), 1)
	})
}

func TestSocketIsOnlyOpenedAgainByACall(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dialSockets()
		w.Break(0, nil)
		pass(time.Hour)
		expect.Equal(t, "dials while idle", w.Dials(0), 1)
		expect.OK(t, c.SendTransaction(t.Context(), payment(0)))

		w.Nodes[0].On(sendRaw, fakenode.Cut)
		expect.Equal(t, "a write whose frame left", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(1))), provider.Unknown)
		w.Break(0, fakenode.ErrRefused)
		synctest.Wait()
		expect.OK(t, c.SendTransaction(t.Context(), payment(2)))
		expect.Equal(t, "sends", fmt.Sprint(w.calls(sendRaw)), "[2 1]")
	})
}

func TestAnErrorWithoutAnIDIsNotTakenForAnothersAnswer(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dialSockets(provider.WithMaxRetries(0))
		anonymous := fakenode.Body(200, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"insufficient funds"}}`)
		w.all(sendRaw, anonymous)
		expect.Equal(t, "alone", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Rejected)

		w.all(sendRaw, fakenode.Hang)
		w.all("eth_call", fakenode.After(time.Second, anonymous))
		var both sync.WaitGroup
		both.Go(func() {
			expect.Equal(t, "the read", provider.ClassOf(c.CallContext(t.Context(), nil, "eth_call")), rotation.Server)
		})
		expect.Equal(t, "the write beside it", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(1))), provider.Unknown)
		both.Wait()
	})
}

func TestRefusedHandshakeHasItsClassAndNoKey(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no such key: "+r.URL.Path, http.StatusUnauthorized)
	}))
	defer server.Close()
	c := dial(t, strings.Replace(server.URL, "http", "ws", 1)+"/SECRETSECRET")
	err := c.SendTransaction(t.Context(), payment(0))
	expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.NotSent)
	expect.Equal(t, "class", provider.ClassOf(err), rotation.Auth)
	expect.Equal(t, err.Error(), strings.Contains(err.Error(), "SECRET"), false)
}

func TestStrayMessagesDoNotMakeAnErrorSeemClaimed(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dialSockets(provider.WithMaxRetries(0))
		w.all("net_version", fakenode.Body(200, `{"type":"keepalive"}`))
		expect.Equal(t, "no answer", provider.ClassOf(c.CallContext(within(t, time.Second), nil, "net_version")), rotation.Timeout)
		w.all(sendRaw, fakenode.Executing(fakenode.Body(200, `{"id":null,"error":{"code":-32005,"message":"rate limit exceeded"}}`)))
		expect.OK(t, c.SendTransaction(t.Context(), payment(0))) // the error may be the other call's, so it is looked up
	})
}
