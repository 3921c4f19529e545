package node_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/stagetest"
)

func headAndChain() call.Batch {
	return call.Batch{Array: true, Requests: []*call.Request{stagetest.Request("eth_blockNumber", ""), stagetest.Request("eth_chainId", "")}}
}

func TestRepliesAreMatchedToTheirRequests(t *testing.T) {
	edited := func(edit func([]string) []string) fakenode.Script {
		return func(w http.ResponseWriter, r *fakenode.Request) { r.Send(w, edit(r.Replies())) }
	}
	for name, tc := range map[string]struct {
		script    fakenode.Script
		want      string
		batchWide bool // of the second reply
	}{
		"in reverse order": {edited(func(r []string) []string { return []string{r[1], r[0]} }), `"0x64" "0x539"`, false},
		"with one missing": {edited(func(r []string) []string { return r[:1] }), `"0x64" server`, true},
		"with one twice":   {edited(func(r []string) []string { return slices.Repeat(r[:1], 2) }), `"0x64" server`, true},
		"as one throttle":  {fakenode.Body(429, ""), "rate_limit rate_limit", true},
		"as one revert":    {fakenode.Body(200, `{"id":null,"error":{"code":3,"message":"execution reverted"}}`), "unrecognized unrecognized", true},
	} {
		synctest.Test(t, func(t *testing.T) {
			env := stagetest.NewEnv(t, stagetest.Plain(1)...)
			env.Network.Nodes[0].On(fakenode.Any, tc.script)
			replies := env.Pool.Nodes()[0].Handle(t.Context(), headAndChain())
			expect.Equal(t, "a batch answered "+name, stagetest.Describe(replies), tc.want)
			expect.Equal(t, "BatchWide of a batch answered "+name, replies[1].BatchWide, tc.batchWide)
		})
	}
}

func TestAReplyKnowsTheBlockThatItShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies := stagetest.NewEnv(t, stagetest.Plain(1)...).Pool.Nodes()[0].Handle(t.Context(), headAndChain())
		expect.Equal(t, "block of eth_blockNumber", fmt.Sprint(replies[0].Block, replies[0].ShowsBlock), "100 true")
		expect.Equal(t, "eth_chainId shows a block", replies[1].ShowsBlock, false)
	})
}

func TestChecksRunOnlyALittleAheadOfTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, settings.Endpoint{RateLimit: 2})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		for range 100 {
			node.Check(ctx, env.Pool.Nodes()[0], dialect.Ethereum.Head)
		}
		expect.Between(t, "checks sent in 10 s, at 2 a second", env.Network.Nodes[0].Calls(fakenode.Any), 20, 25)
	})
}

func TestIdentityLastsUntilAConnectionIsLostOrAMinutePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(1)...)
		n := env.Pool.Nodes()[0]
		n.Identify(t.Context())
		expect.Equal(t, "identified at first", n.Identified(), true)
		<-time.After(time.Minute)
		expect.Equal(t, "identified after a silent minute", n.Identified(), false)

		n.Identify(t.Context())
		env.Network.Break(0, nil)
		synctest.Wait()
		expect.Equal(t, "identified after a lost connection", n.Identified(), false)
	})
}
