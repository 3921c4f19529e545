package provider_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	ethCall    = "eth_call"
	getReceipt = "eth_getTransactionReceipt"
)

// receiptIn is the receipt of payment(0) in a block of a scripted node.
func receiptIn(block uint64) string {
	return fmt.Sprintf(`{"transactionHash":"%s","blockHash":"%#064x","blockNumber":"%#x"}`, payment(0).Hash(), block+1, block)
}

func TestABlockThatIsStillBeingBuiltDoesNotRaiseTheFloor(t *testing.T) {
	pending := fmt.Sprintf(`{"number":"0x65","hash":"%#064x","parentHash":"%#064x"}`, 102, 101)
	for name, tc := range map[string]struct {
		method, result string
		args           []any
	}{
		"pending block":       {getBlock, pending, []any{"pending", false}},
		"flashblock receipt":  {getReceipt, receiptIn(101), []any{payment(0).Hash()}},
		"synchronous receipt": {"eth_sendRawTransactionSync", receiptIn(101), []any{rawOf(payment(0))}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				c := w.dial()
				readAt(t, c)
				w.all(tc.method, fakenode.Result(tc.result))
				w.all(getReceipt, fakenode.Result(receiptIn(101)))
				var got json.RawMessage
				expect.OK(t, c.CallContext(t.Context(), &got, tc.method, tc.args...))
				expect.Equal(t, "result", string(got), tc.result)
				expect.Equal(t, "head", c.Status().Head, 100)

				start := time.Now()
				expect.Equal(t, "block of the next read", readAt(t, c), 100)
				expect.Equal(t, "time of the next read", time.Since(start), 0)
				expectNobodyCaught(t, c)
			})
		})
	}
}

func TestARawMessageGetsDataBesideItsInput(t *testing.T) {
	for _, method := range []string{ethCall, "eth_estimateGas", "eth_createAccessList"} {
		for given, want := range map[string]string{
			`{"input":"0x12"}`:               `{"data":"0x12","input":"0x12"}`,
			`{"input":"0x12","data":"0x34"}`: `{"input":"0x12","data":"0x34"}`,
			`{"value":"0x1"}`:                `{"value":"0x1"}`,
		} {
			inBubble(t, 1, func(t *testing.T, w world) {
				var sent atomic.Value
				w.all(method, eachCall(func(_ uint64, params []byte) (string, *jsonrpc.Error) {
					sent.Store(string(jsonrpc.Param(params, 0)))
					return `"0x10"`, nil
				}))
				expect.OK(t, w.dial().CallContext(t.Context(), nil, method, json.RawMessage(given), "0x60"))
				expect.Equal[any](t, "message of "+method, sent.Load(), want)
			})
		}
	}
}

func TestQuorumIgnoresMembersThatVendorsAdd(t *testing.T) {
	log := func(members string) string {
		const format = `[{"address":"%s","topics":[],"blockNumber":"0x63","blockHash":"%#064x","transactionHash":"%#064[2]x",%s}]`
		return fmt.Sprintf(format, someone, 100, members)
	}
	block := func(members string) string {
		return fmt.Sprintf(`{"number":"0x63","hash":"%#064x",%s}`, 100, members)
	}
	for method, tc := range map[string]struct {
		args  []any
		alike [3]string
		other string
	}{
		getLogs: {
			args:  []any{map[string]string{"fromBlock": "0x63", "toBlock": "0x63"}},
			alike: [3]string{log(`"data":"0xab"`), log(`"blockTimestamp":"0x5","data":"0xab"`), log(`"data":"0xAB","removed":false`)},
			other: log(`"data":"0xac"`),
		},
		getBlock: {
			args:  []any{"0x63", false},
			alike: [3]string{block(`"gasUsed":"0x1"`), block(`"totalDifficulty":"0x9","gasUsed":"0x1"`), block(`"gasUsed":"0x1","uncles":[],"mixHash":null`)},
			other: block(`"gasUsed":"0x2"`),
		},
	} {
		t.Run(method, func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, w world) {
				c := w.dial()
				all := provider.WithQuorum(t.Context(), 3)
				for i, result := range tc.alike {
					w.Nodes[i].On(method, fakenode.Result(result))
				}
				var got json.RawMessage
				expect.OK(t, c.CallContext(all, &got, method, tc.args...))
				expect.Equal(t, "the result is one endpoint's own", slices.Contains(tc.alike[:], string(got)), true)

				w.Nodes[2].On(method, fakenode.Result(tc.other))
				err := c.CallContext(all, &got, method, tc.args...)
				if _, split := errors.AsType[*provider.QuorumError](err); !split {
					t.Errorf("got %v, want a QuorumError for a member that the chain decides", err)
				}
			})
		})
	}
}

func TestExtensionReadsFailOverAndStayOffTheRelay(t *testing.T) {
	for family, methods := range map[provider.Family][]string{
		provider.Ethereum: {
			"eth_fillTransaction", "eth_getAccountInfo", "eth_getTransactionBySenderAndNonce", "eth_callBundle", "trace_rawTransaction",
			"linea_estimateGas", "pimlico_getUserOperationGasPrice", "rundler_maxPriorityFeePerGas", "zks_estimateFee", "bor_getAuthor",
			"optimism_outputAtBlock", "arbtrace_block", "alchemy_getAssetTransfers", "ots_getApiLevel",
		},
		provider.Solana: {"getAsset", "getAssetsByOwner", "searchAssets", "getPriorityFeeEstimate"},
	} {
		for _, method := range methods {
			t.Run(method, func(t *testing.T) {
				inBubble(t, 3, func(t *testing.T, w world) {
					w.all(method, fakenode.Result("{}"))
					w.Nodes[1].On(method, fakenode.Cut)
					c := w.dialAs(family, provider.WithEndpoint(provider.Endpoint{URL: w.URL(0), WriteOnly: true}))
					expect.OK(t, c.CallContext(t.Context(), nil, method))
					expect.Equal(t, "calls at the relay, the broken node and the sound one", fmt.Sprint(w.calls(method)), "[0 1 1]")
				})
			})
		}
	}
}

func TestSendsInAnExtensionsNamespaceAreNotRepeated(t *testing.T) {
	for _, method := range []string{"zks_sendRawTransactionWithDetailedOutput", "alchemy_requestGasAndPaymasterAndData", "eth_sendBundle"} {
		t.Run(method, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				w.all(method, fakenode.Cut)
				err := w.dial().CallContext(t.Context(), nil, method)
				expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.Unknown)
				expect.Equal(t, "calls", fmt.Sprint(w.calls(method)), "[1 0]")
			})
		})
	}
}

// revertWith answers with a contract's reason as the whole message, and as the data of Error(string).
func revertWith(t *testing.T, code int, reason string) fakenode.Script {
	encoded, err := abi.Arguments{{Type: abi.Type{T: abi.StringTy}}}.Pack(reason)
	expect.OK(t, err)
	const format = `{"jsonrpc":"2.0","id":$ID,"error":{"code":%d,"message":%q,"data":"0x08c379a0%x"}}`
	return fakenode.Body(http.StatusOK, fmt.Sprintf(format, code, reason, encoded))
}

func expectNobodyBlamed(t *testing.T, c *provider.Client) {
	t.Helper()
	for _, e := range c.Status().Endpoints {
		expect.Equal(t, "state of "+e.Name, e.State, rotation.Healthy)
		expect.Equal(t, "failures of "+e.Name, e.Failures, 0)
	}
}

func TestARevertsReasonBlamesNoEndpoint(t *testing.T) {
	for _, reason := range []string{"Unauthorized", "rate limit exceeded", "monthly quota exceeded", "deadline exceeded", "unknown block", "batch too large"} {
		for form, revert := range map[string]fakenode.Script{
			"after a prefix":     fakenode.Error(-32000, "execution reverted: "+reason),
			"alone, with code 3": revertWith(t, 3, reason),
			"alone, with data":   revertWith(t, -32000, reason),
		} {
			t.Run(reason+", "+form, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, w world) {
					w.all(ethCall, revert)
					c := w.dial()
					_, err := c.CallContract(t.Context(), ethereum.CallMsg{To: &someone}, nil)
					expect.Says(t, err, reason)
					expect.Equal(t, "class", provider.ClassOf(err), rotation.Answer)
					expect.Equal(t, "calls", fmt.Sprint(w.calls(ethCall)), "[1 0]")
					expectNobodyBlamed(t, c)
				})
			})
		}
	}
}

func TestABareReasonThatSoundsLikeARefusedKeyBlamesNoEndpoint(t *testing.T) {
	for _, reason := range []string{"Unauthorized", "monthly quota exceeded"} {
		t.Run(reason, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, w world) {
				w.all(ethCall, fakenode.Error(-32000, reason))
				c := w.dial()
				_, err := c.CallContract(t.Context(), ethereum.CallMsg{To: &someone}, nil)
				expect.Says(t, err, reason)
				expectNobodyBlamed(t, c)
			})
		})
	}
}

func TestAChainsNameInAURLIsNotRedactedFromErrors(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		const said = "max fee per gas less than block base fee, for "
		w.all(ethCall, fakenode.Error(-32000, said+"k3y5ecret"))
		c := dial(t, w.URL(0)+"/base/k3y5ecret", provider.WithDialer(w.Dial))
		_, err := c.CallContract(t.Context(), ethereum.CallMsg{To: &someone}, nil)
		expect.Says(t, err, said+"[redacted]")
	})
}
