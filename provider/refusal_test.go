package provider_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestANodesRefusalIsAnAnswerThatBlamesNoEndpoint(t *testing.T) {
	for message, code := range map[string]int{
		"Signer had insufficient balance":                       -32603,
		"reserve balance violation":                             -32603,
		"Transaction fee cap exceeded":                          -32000,
		"transaction too large":                                 -32010,
		"address already reserved":                              -32000,
		"return data out of bounds":                             -32000,
		"Transaction requires at least 21000 gas but got 20000": -32000,
	} {
		inBubble(t, 1, func(t *testing.T, w world) {
			w.all(sendRaw, fakenode.Error(code, message))
			err := w.dial().SendTransaction(t.Context(), payment(0))
			expect.Equal(t, "the outcome of "+message, provider.OutcomeOf(err), provider.Rejected)
			expect.Equal(t, "the class of "+message, provider.ClassOf(err), rotation.Answer)
		})
	}
}

// Hardhat mines a send that fails, and Nitro checks the fee cap before the nonce.
func TestARefusalOfATransactionThatTheNodeHasIsAccepted(t *testing.T) {
	for _, message := range []string{
		"Error: Transaction reverted without a reason string",
		"Transaction ran out of gas",
		"max fee per gas less than block base fee: maxFeePerGas: 100 baseFee: 200",
	} {
		inBubble(t, 1, func(t *testing.T, w world) {
			w.all(sendRaw, fakenode.Executing(fakenode.Error(-32000, message)))
			err := w.dial().SendTransaction(t.Context(), payment(0))
			expect.Equal(t, "the outcome of "+message, provider.OutcomeOf(err), provider.Accepted)
		})
	}
}

// Nethermind remembers a hash that it refused, and calls it known until the next block.
func TestAlreadyKnownAfterARefusalIsLookedUp(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		w.all(sendRaw, fakenode.Error(-32010, "InsufficientFunds"))
		expect.Equal(t, "the first send", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Rejected)
		w.all(sendRaw, fakenode.Error(-32010, "AlreadyKnown"))
		expect.Equal(t, "a resend that no node holds", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Unknown)
		w.all(sendRaw, fakenode.Executing(fakenode.Error(-32010, "AlreadyKnown")))
		expect.Equal(t, "a resend that the node holds", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Accepted)
	})
}

func TestAnEndpointThatFailsOnlyWritesStopsGettingThem(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		w.Nodes[0].On(sendRaw, fakenode.Body(http.StatusBadGateway, ""))
		for nonce := range uint64(10) {
			readAt(t, c)
			_ = c.SendTransaction(t.Context(), payment(nonce))
		}
		expect.Equal(t, "sends at each endpoint", fmt.Sprint(w.calls(sendRaw)), "[2 8]")
		expect.Equal(t, "reads at each endpoint", fmt.Sprint(w.calls(getBalance)), "[10 0]")
		expect.Says(t, errors.New(c.Status().Endpoints[0].WriteProblem), "writes failed", "502")

		w.Nodes[0].On(sendRaw, nil)
		pass(time.Minute)
		expect.OK(t, c.SendTransaction(t.Context(), payment(10)))
		expect.Equal(t, "sends at each endpoint a minute later", fmt.Sprint(w.calls(sendRaw)), "[3 8]")
	})
}

func TestSingleEndpointsCanBeAddressed(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, w world) {
		endpoints := direct.Of(w.dial())
		names := endpoints.Readers()
		endpoints.Demote(names[1], "it passes nothing on")
		for i, step := range []struct {
			avoid []string
			want  string
		}{{nil, names[0]}, {names[:1], names[2]}, {[]string{names[0], names[2]}, names[1]}} {
			sent := endpoints.Send(t.Context(), []*types.Transaction{payment(uint64(i))}, direct.Route{Avoid: step.avoid})[0]
			expect.OK(t, sent.Err)
			expect.Equal(t, fmt.Sprint("the endpoint of a send that avoids ", step.avoid), sent.Endpoint, step.want)
		}

		w.Nodes[2].On(getBalance, fakenode.Body(http.StatusServiceUnavailable, ""))
		calls := []rpc.BatchElem{{Method: getBalance, Args: []any{someone, "latest"}}}
		endpoints.Ask(t.Context(), names[2], calls)
		expect.Equal(t, "the class of the read's error", provider.ClassOf(calls[0].Error), rotation.Server)
		expect.Equal(t, "reads at each endpoint", fmt.Sprint(w.calls(getBalance)), "[0 0 1]")

		calls = []rpc.BatchElem{{Method: sendRaw, Args: []any{rawOf(payment(9))}}}
		endpoints.Ask(t.Context(), names[0], calls)
		expect.Says(t, calls[0].Error, "is not a read")
	})
}

func TestAScreenedTransactionDoesNotCostAnEndpointItsReads(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		w.all(sendRaw, fakenode.Body(http.StatusForbidden, "<html>Request blocked</html>"))
		err := c.SendTransaction(t.Context(), payment(0))
		expect.Equal(t, "the outcome", provider.OutcomeOf(err), provider.Rejected)
		expect.Equal(t, "the endpoint's state", c.Status().Endpoints[0].State, rotation.Healthy)
	})
}
