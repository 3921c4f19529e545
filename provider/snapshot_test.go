package provider_test

import (
	"bytes"
	"encoding/json"
	"io"
	"math/big"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/differential"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var (
	_ bind.ContractCaller       = (*provider.Snapshot)(nil)
	_ ethereum.ChainStateReader = (*provider.Snapshot)(nil)
)

const echoCode = "365f5f37365ff3"

func changeable(t *testing.T, chain *providertest.Chain) differential.Chain {
	return differential.Chain{
		Plain: chain.Truth, Account: chain.Accounts[0],
		Mine:  func() { chain.Mine() },
		Reorg: func(depth uint64) { expect.OK(t, chain.Reorg(depth)) },
	}
}

func TestCachedJoinedAndPackedReadsEqualPlainOnes(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 2)
	changeable(t, chain).Run(t, dial(t, chain.URLs()), *seed, 4)
}

// echoAll makes so many reads at once of a contract that returns its input.
func echoAll(t *testing.T, c *provider.Client, contract common.Address, reads int) {
	snap, err := c.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	var all sync.WaitGroup
	for i := range reads {
		all.Go(func() {
			input := accountNumber(i).Bytes()
			out, err := snap.CallContract(t.Context(), ethereum.CallMsg{To: &contract, Data: input}, nil)
			if err != nil || !bytes.Equal(out, input) {
				t.Errorf("read %d gave %x and %v, and not its input", i, out, err)
			}
		})
	}
	all.Wait()
}

// onPacks gives the requests that have a state override to answer, which may pass them on.
func onPacks(answer func(w http.ResponseWriter, body []byte) (answered bool)) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if !bytes.Contains(body, []byte(`"code"`)) || !answer(w, body) {
				next.ServeHTTP(w, r)
			}
		})
	})
}

func refusingPacksOver(size, code int, message string) providertest.Fault {
	return onPacks(func(w http.ResponseWriter, body []byte) bool {
		if len(body) > size {
			_, _ = w.Write(jsonrpc.AppendResponse(nil, jsonrpc.Field(body, "id"), nil, &jsonrpc.Error{Code: code, Message: message}))
		}
		return len(body) > size
	})
}

func TestASnapshotPacksSplitsAndFallsBack(t *testing.T) {
	t.Parallel()
	const reads = 600
	chain := providertest.New(t, 1)
	echo := changeable(t, chain).Deploy(t, echoCode)
	// It expands its memory by a mebibyte, for two million gas, so a pack runs out.
	costly := changeable(t, chain).Deploy(t, "5f6210000053"+echoCode)
	ignoring := onPacks(func(w http.ResponseWriter, body []byte) bool {
		_, _ = w.Write(jsonrpc.AppendResponse(nil, jsonrpc.Field(body, "id"), json.RawMessage(`"0x"`), nil))
		return true
	})
	for name, tc := range map[string]struct {
		contract     common.Address
		fault        providertest.Fault
		fewest, most int
	}{
		"a sound node":            {echo, providertest.Slow(0), 3, reads / 4},
		"its gas limit":           {costly, providertest.Slow(0), 6, reads / 3},
		"a limit on size":         {echo, refusingPacksOver(4000, -32000, "that is a lot"), 15, reads / 2},
		"no overrides":            {echo, refusingPacksOver(0, -32602, "too many arguments, want at most 2"), reads, 2 * reads},
		"overrides that it drops": {echo, ignoring, reads, 2 * reads},
	} {
		t.Run(name, func(t *testing.T) {
			endpoint := chain.Endpoints[0]
			endpoint.Set(providertest.Slow(20*time.Millisecond), tc.fault)
			before, c := endpoint.Calls("eth_call"), dial(t, chain.URLs())
			echoAll(t, c, tc.contract, reads)
			expect.Between(t, "eth_calls", endpoint.Calls("eth_call")-before, tc.fewest, tc.most)
			expectNobodyCaught(t, c)
		})
	}
}

func TestACallThatBurnsItsGasCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 1)
	echo, burner := changeable(t, chain).Deploy(t, echoCode), changeable(t, chain).Deploy(t, "fe")
	chain.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	snap, err := dial(t, chain.URLs()).Snapshot(t.Context(), nil)
	expect.OK(t, err)
	var all sync.WaitGroup
	for i := range 100 {
		all.Go(func() {
			msg := ethereum.CallMsg{To: []*common.Address{&echo, &burner}[i%2], Data: []byte{byte(i)}}
			out, err := snap.CallContract(t.Context(), msg, nil)
			if i%2 == 0 {
				expect.Equal(t, "result and error", string(out), string(msg.Data))
			} else {
				expect.Says(t, err, "invalid opcode")
			}
		})
	}
	all.Wait()
}

func TestASnapshotStaysAtItsBlockForABinding(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 1)
	c := dial(t, chain.URLs())
	auth := &bind.TransactOpts{From: chain.Accounts[0].Address, Signer: chain.Accounts[0].Sign}
	address, _, vault, err := vaultv1.DeployVault(auth, chain.Truth, "vault", big.NewInt(0))
	expect.OK(t, err)
	chain.Mine()
	snap, err := c.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	_, err = vault.Store(auth, big.NewInt(7))
	expect.OK(t, err)
	chain.Mine()

	old, err := vaultv1.NewVaultCaller(address, snap)
	expect.OK(t, err)
	value, err := old.Value(nil)
	expect.OK(t, err)
	expect.Equal(t, "value before the later block", value.Int64(), 0)
	nonce, err := snap.NonceAt(t.Context(), auth.From, nil)
	expect.OK(t, err)
	expect.Equal(t, "nonce before the later block", nonce, 1)
	_, err = old.Value(&bind.CallOpts{BlockNumber: big.NewInt(3)})
	expect.Says(t, err, "Snapshot of block 2 cannot read block 0x3")
	_, err = c.Snapshot(t.Context(), big.NewInt(int64(rpc.PendingBlockNumber)))
	expect.Says(t, err, "pending")
}

func TestAPackedRevertIsTheNodesOwn(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 1)
	reverter := changeable(t, chain).Deploy(t, "365f5f37365ffd")
	chain.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	snap, err := dial(t, chain.URLs()).Snapshot(t.Context(), nil)
	expect.OK(t, err)
	var all sync.WaitGroup
	for i := range 26 {
		all.Go(func() {
			reason := append(common.FromHex("08c379a0"), common.BigToHash(big.NewInt(32)).Bytes()...)
			reason = append(append(reason, common.BigToHash(common.Big1).Bytes()...), common.RightPadBytes([]byte{'a' + byte(i)}, 32)...)
			msg := ethereum.CallMsg{To: &reverter, Data: reason}
			_, got := snap.CallContract(t.Context(), msg, nil)
			_, want := chain.Truth.CallContract(t.Context(), msg, nil)
			expect.Equal(t, "error", describeError(got), describeError(want))
			_, isRevert := ethclient.RevertErrorData(got)
			expect.Equal(t, "is a revert", isRevert, true)
		})
	}
	all.Wait()
	expect.Between(t, "eth_calls", chain.Endpoints[0].Calls("eth_call"), 1, 20)
}

func TestANodeThatBrieflyLacksTheBlockDoesNotEndPacking(t *testing.T) {
	chain := providertest.New(t, 1)
	echo := changeable(t, chain).Deploy(t, echoCode)
	c := dial(t, chain.URLs())
	snap, err := c.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	// Packs fail until a read has been made alone, as if the node had only then got the block.
	var caughtUp atomic.Bool
	chain.Endpoints[0].Set(providertest.Slow(20*time.Millisecond), providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if !caughtUp.Load() && bytes.Contains(body, []byte("eth_call")) {
				calls, _, _ := jsonrpc.ParseCalls(body)
				_, _ = w.Write(jsonrpc.AppendResponse(nil, calls[0].ID, nil, &jsonrpc.Error{Code: -32000, Message: "header for hash not found"}))
				return
			}
			if bytes.Contains(body, []byte(getBalance)) && chain.Endpoints[0].Calls("eth_call") > 0 {
				caughtUp.Store(true)
			}
			next.ServeHTTP(w, r)
		})
	}))
	concurrently(50, func(i int) {
		_, err := snap.BalanceAt(t.Context(), accountNumber(i), nil)
		expect.OK(t, err)
	})
	chain.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	chain.Mine()
	before := chain.Endpoints[0].Calls("eth_call")
	echoAll(t, c, echo, 600)
	expect.Between(t, "the calls for 600 reads at the next block", chain.Endpoints[0].Calls("eth_call")-before, 3, 100)
}
