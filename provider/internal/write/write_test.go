package write_test

import (
	"fmt"
	"math/big"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/stagetest"
	"github.com/rpcrotor/rpcrotor/provider/internal/write"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const sendRaw, byHash = "eth_sendRawTransaction", "eth_getTransactionByHash"

var key = crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("write")))

func payment(nonce uint64) *call.Request {
	tx := types.MustSignNewTx(key, types.LatestSignerForChainID(big.NewInt(1337)), &types.DynamicFeeTx{Nonce: nonce})
	raw, _ := tx.MarshalBinary()
	return stagetest.Request(sendRaw, `["`+hexutil.Encode(raw)+`"]`)
}

// fixture is a Sender with no stages.
type fixture struct {
	*stagetest.Env
	sender  *write.Sender
	finder  *write.Finder
	history *write.History
}

func newFixture(t *testing.T, endpoints ...settings.Endpoint) fixture {
	f := fixture{Env: stagetest.NewEnv(t, endpoints...), history: write.NewHistory()}
	identity := &chain.Identity{Pool: f.Pool, Heads: f.Heads, Group: f.Group, Dialect: dialect.Ethereum}
	identity.Require("1337")
	f.finder = &write.Finder{Pool: f.Pool, Identity: identity, History: f.history, Dialect: dialect.Ethereum, Group: f.Group}
	outcomes := write.Outcomes{Finder: f.finder, History: f.history, Heads: f.Heads}
	f.sender = &write.Sender{Pool: f.Pool, Identity: identity, Heads: f.Heads, Filters: write.NewFilters(), Outcomes: outcomes}
	return f
}

func (f fixture) send(t *testing.T, r *call.Request) call.Outcome {
	replies, _ := f.sender.Send(t.Context(), call.One(r))
	return call.OutcomeOf(replies[0].Err)
}

func (f fixture) calls(method string) string {
	var counts []int
	for _, n := range f.Network.Nodes {
		counts = append(counts, n.Calls(method))
	}
	return fmt.Sprint(counts)
}

func TestSenderMovesOnOnlyIfNothingLeft(t *testing.T) {
	for name, tc := range map[string]struct {
		first   fakenode.Script // nil refuses connections
		outcome call.Outcome
		sends   string
	}{
		"no connection":       {nil, call.Accepted, "[0 1]"},
		"a lost reply":        {fakenode.Executing(fakenode.Cut), call.Accepted, "[1 0]"},
		"a lost request":      {fakenode.Cut, call.Unknown, "[1 0]"},
		"a throttle":          {fakenode.Body(429, ""), call.Rejected, "[1 0]"},
		"a lack of funds":     {fakenode.Error(-32000, "insufficient funds"), call.Rejected, "[1 0]"},
		"an already known tx": {fakenode.Error(-32000, "already known"), call.Accepted, "[1 0]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, stagetest.Plain(2)...)
			f.Network.Nodes[0].On(sendRaw, tc.first)
			if tc.first == nil {
				f.Network.Break(0, fakenode.ErrRefused)
			}
			expect.Equal(t, "outcome after "+name, f.send(t, payment(0)), tc.outcome)
			expect.Equal(t, "sends to each endpoint after "+name, f.calls(sendRaw), tc.sends)
		})
	}
}

func TestCheckResultWantsTheHashThatWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := payment(0)
		stage := &write.CheckResult{Next: stagetest.Always(stagetest.Result(`"` + r.Signed.ID + `"`)), Dialect: dialect.Ethereum}
		expect.Equal(t, "class with the right hash", stage.Handle(t.Context(), call.One(r))[0].Class, rotation.OK)
		reply := stage.Handle(t.Context(), call.One(payment(1)))[0]
		expect.Equal(t, "class with another hash", reply.Class, rotation.Server)
		expect.Equal(t, "that send is in doubt", reply.InDoubt, true)
	})
}

func TestPendingNonceSkipsWhatAnotherEndpointAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, stagetest.Plain(2)...)
		f.send(t, payment(5))
		f.send(t, payment(6))
		nonce := func(endpoint, tag string) string {
			stage := &write.PendingNonce{Next: stagetest.Always(stagetest.Result(`"0x5"`)), Node: f.Pool.Named(endpoint), History: f.history}
			r := stagetest.Request("eth_getTransactionCount", fmt.Sprintf(`["%s","%s"]`, crypto.PubkeyToAddress(key.PublicKey), tag))
			return stagetest.Describe(stage.Handle(t.Context(), call.One(r)))
		}
		expect.Equal(t, "from b, which has not heard of 5 and 6", nonce("b", "pending"), `"0x7"`)
		expect.Equal(t, "from a, which took 5 and still shows it, as behind a load balancer", nonce("a", "pending"), `"0x7"`)
		f.Network.Nodes[0].On("eth_getTransactionByHash", fakenode.Result("null"))
		expect.Equal(t, "from a, which took 5 and has dropped it", nonce("a", "pending"), `"0x5"`)
		expect.Equal(t, "from b at the latest block", nonce("b", "latest"), `"0x5"`)
		f.send(t, payment(5))
		expect.Equal(t, "from b once 5 is sent again", nonce("b", "pending"), `"0x7"`)
		<-time.After(3 * time.Minute)
		expect.Equal(t, "from b after three minutes", nonce("b", "pending"), `"0x5"`)
	})
}

func TestLookupsKeepToTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, settings.Endpoint{RateLimit: 2})
		var lookups sync.WaitGroup
		for nonce := range uint64(16) {
			lookups.Go(func() { _, _ = f.finder.Lookup(t.Context(), payment(nonce).Signed.ID) })
		}
		start := time.Now()
		<-time.After(2 * time.Second)
		expect.Between(t, "calls of 16 lookups in 2 s, at 2 a second", f.Network.Nodes[0].Calls(fakenode.Any), 3, 5)
		lookups.Wait()
		expect.Between(t, "calls until each has had its turn", f.Network.Nodes[0].Calls(fakenode.Any), 16, 1+int(2*time.Since(start).Seconds()))
	})
}

func TestLookupAsksACostlyTierOnlyIfNoOtherAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, settings.Endpoint{}, settings.Endpoint{Tier: 1})
		r := payment(0)
		f.Pool.Named("b").Handle(t.Context(), call.One(r))

		outcome, err := f.finder.Lookup(t.Context(), r.Signed.ID)
		expect.OK(t, err)
		expect.Equal(t, "outcome while the cheap tier answers", outcome, call.Unknown)
		expect.Equal(t, "lookups at the costly tier", f.Network.Nodes[1].Calls(byHash), 0)

		f.Network.Nodes[0].On(byHash, fakenode.Hang)
		outcome, err = f.finder.Lookup(t.Context(), r.Signed.ID)
		expect.OK(t, err)
		expect.Equal(t, "outcome while the cheap tier hangs", outcome, call.Accepted)
	})
}

func TestLookupAsksTheRecipientWhateverItsTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, settings.Endpoint{}, settings.Endpoint{Tier: 1})
		f.Network.Nodes[1].On(sendRaw, fakenode.Executing(fakenode.Cut))
		b := call.One(payment(0))
		b.Route.Avoid = []string{"a"}
		replies, _ := f.sender.Send(t.Context(), b)
		expect.Equal(t, "sends to each endpoint", f.calls(sendRaw), "[0 1]")
		expect.Equal(t, "outcome after a lost reply", call.OutcomeOf(replies[0].Err), call.Accepted)
	})
}

func TestLookupLeavesARemovedEndpointAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := newFixture(t, stagetest.Plain(2)...), payment(0)
		f.send(t, r)
		expect.OK(t, f.Pool.Replace(f.Network.URL(1), nil, func() {}))
		before := f.Network.Nodes[0].Calls(fakenode.Any)
		_, err := f.finder.Lookup(t.Context(), r.Signed.ID)
		expect.OK(t, err)
		expect.Equal(t, "calls to the removed endpoint, which took the write", f.Network.Nodes[0].Calls(fakenode.Any)-before, 0)
	})
}
