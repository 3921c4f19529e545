package read_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/stagetest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func routerOf(env *stagetest.Env) read.Router {
	return read.Router{Pool: env.Pool, Heads: env.Heads, RecipientFor: func(*call.Request) *node.Node { return nil }}
}

func balanceAt(block string) *call.Request {
	return stagetest.Request("eth_getBalance", `["0x01","`+block+`"]`)
}

// numbered returns a batch whose ith request has the parameters [i].
func numbered(n int) call.Batch {
	b := call.Batch{Array: true}
	for i := range n {
		b.Requests = append(b.Requests, stagetest.Request("web3_sha3", fmt.Sprintf("[%d]", i)))
	}
	return b
}

func showing(block uint64) call.Reply {
	reply := stagetest.Result(fmt.Sprintf(`"%#x"`, block))
	reply.Block, reply.ShowsBlock = block, true
	return reply
}

func TestQuorumPinsAReadAndNeedsAgreement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(3)...)
		next := &stagetest.Next{Answer: func(b call.Batch, r *call.Request) call.Reply {
			switch {
			case r.Name == "eth_blockNumber":
				return showing(map[string]uint64{"a": 9, "b": 7, "c": 8}[b.Endpoint])
			case b.Endpoint == "a":
				return stagetest.Result(`"odd"`)
			}
			return stagetest.Result(`"usual"`)
		}}
		stage := &read.Quorum{Next: next, Router: routerOf(env), Dialect: dialect.Ethereum}

		replies := stage.Handle(read.WithQuorum(t.Context(), 2), call.One(balanceAt("latest")))
		expect.Equal(t, "the answer that two of three gave", stagetest.Describe(replies), `"usual"`)

		replies = stage.Handle(read.WithQuorum(t.Context(), 3), call.One(balanceAt("latest")))
		failure, ok := errors.AsType[*read.QuorumError](replies[0].Err)
		if !ok {
			t.Fatalf("a quorum of 3 with one dissenter gave %v, want a *QuorumError", replies[0].Err)
		}
		expect.Equal(t, "the pinned block, which all three must have", failure.Block, 7)
		expect.Equal(t, "votes in the error", len(failure.Votes), 3)
	})
}

func TestOneVotersHeadDoesNotRaiseTheFloorForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(2)...)
		a, b := env.Pool.Named("a"), env.Pool.Named("b")
		a.Reads = &read.Freshness{Next: stagetest.Always(showing(101)), Node: a, Heads: env.Heads, Pool: env.Pool}
		b.Reads = &read.Freshness{Next: stagetest.Always(showing(100)), Node: b, Heads: env.Heads, Pool: env.Pool}
		retry := &read.Retry{Router: routerOf(env)}
		bStartsLate := call.HandlerFunc(func(ctx context.Context, batch call.Batch) []call.Reply {
			if batch.Endpoint == "b" {
				<-time.After(time.Millisecond)
			}
			return retry.Handle(ctx, batch)
		})
		stage := &read.Quorum{Next: bStartsLate, Router: routerOf(env), Dialect: dialect.Ethereum}
		replies := stage.Handle(read.WithQuorum(t.Context(), 2), call.One(stagetest.Request("eth_blockNumber", "")))
		expect.Equal(t, "the head that both have", stagetest.Describe(replies), `"0x64"`)
	})
}

func TestQuorumPassesOtherReadsOn(t *testing.T) {
	next := stagetest.Always(stagetest.Result("1"))
	b := call.One(balanceAt("latest"))
	(&read.Quorum{Next: next}).Handle(read.WithoutQuorum(read.WithQuorum(t.Context(), 2)), b)
	expect.Equal(t, "batches passed on", len(next.Batches()), 1)
	expect.Equal(t, "the request that was passed on", next.Batches()[0].Requests[0], b.Requests[0])
}

func TestSplitBatchHalvesWhatIsRefusedAndKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := &stagetest.Next{Answer: func(b call.Batch, r *call.Request) call.Reply {
			if len(b.Requests) > 3 {
				return call.Reply{Oversize: b.Splittable}
			}
			return call.Success(r.Params)
		}}
		env := stagetest.NewEnv(t, stagetest.Plain(1)...)
		stage := &read.SplitBatch{Next: next, Router: routerOf(env), Timeout: rotation.Limits{Light: time.Minute}}
		replies := stage.Handle(t.Context(), numbered(10))
		expect.Equal(t, "replies", stagetest.Describe(replies), "[0] [1] [2] [3] [4] [5] [6] [7] [8] [9]")
		var sizes []int
		for _, b := range next.Batches() {
			sizes = append(sizes, len(b.Requests))
		}
		expect.Equal(t, "sizes of the pieces, where 3 fit", fmt.Sprint(sizes), "[10 5 3 3 3 1]")
	})
}

func TestSplitBatchKeepsToATenthOfTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := stagetest.Always(stagetest.Result("1"))
		env := stagetest.NewEnv(t, settings.Endpoint{RateLimit: 50})
		(&read.SplitBatch{Next: next, Router: routerOf(env), Timeout: rotation.Limits{Light: time.Minute}}).Handle(t.Context(), numbered(20))
		expect.Equal(t, "pieces of 20 calls at 50 a second", len(next.Batches()), 4)
	})
}

// logsOfThreeBlocks refuses longer ranges, and has one log in each block, which is the block's number.
func logsOfThreeBlocks(lastHash func() int) *stagetest.Next {
	return &stagetest.Next{Answer: func(_ call.Batch, r *call.Request) call.Reply {
		if r.Name == "eth_getBlockByNumber" {
			return stagetest.Result(fmt.Sprintf(`{"number":"%#x","hash":"%#064x"}`, r.Target.Number, lastHash()))
		}
		if r.Span > 3 {
			return call.Reply{Oversize: true}
		}
		var logs []string
		for block := r.Target.First; block <= r.Target.Number; block++ {
			logs = append(logs, strconv.FormatUint(block, 10))
		}
		return stagetest.Result("[" + strings.Join(logs, ",") + "]")
	}}
}

func TestSplitRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := routerOf(stagetest.NewEnv(t, stagetest.Plain(1)...))
		b := call.One(stagetest.Request("eth_getLogs", `[{"fromBlock":"0x1","toBlock":"0x9"}]`))
		steady := logsOfThreeBlocks(func() int { return 1 })

		replies := (&read.SplitRange{Next: steady, Router: router, MaxReply: 1000}).Handle(t.Context(), b)
		expect.Equal(t, "the joined logs", stagetest.Describe(replies), "[1,2,3,4,5,6,7,8,9]")

		replies = (&read.SplitRange{Next: steady, Router: router, MaxReply: 10}).Handle(t.Context(), b)
		expect.Says(t, replies[0].Err, "over the limit of 10 bytes")

		headers := 0
		reorging := logsOfThreeBlocks(func() int {
			headers++
			return headers
		})
		replies = (&read.SplitRange{Next: reorging, Router: router, MaxReply: 1000}).Handle(t.Context(), b)
		expect.Is(t, replies[0].Err, follow.ErrReorg)
		expect.Equal(t, "reads of the last block, before and after each of three scans", headers, 6)
	})
}

// script makes each endpoint answer the requests of a numbered batch with its own replies.
func script(env *stagetest.Env, replies ...[]call.Reply) []*stagetest.Next {
	var chains []*stagetest.Next
	for i, n := range env.Pool.Nodes() {
		next := &stagetest.Next{Answer: func(_ call.Batch, r *call.Request) call.Reply { return replies[i][r.Params[1]-'0'] }}
		n.Reads = next
		chains = append(chains, next)
	}
	return chains
}

func TestRetrySendsAgainOnlyWhatHasNoFinalReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(2)...)
		null := call.Reply{Class: rotation.Missing}
		chains := script(env,
			[]call.Reply{stagetest.Result("a0"), stagetest.Failed(rotation.Answer), stagetest.Failed(rotation.Server), null},
			[]call.Reply{stagetest.Result("b0"), stagetest.Result("b1"), stagetest.Result("b2"), stagetest.Result("b3")},
		)
		replies := (&read.Retry{Router: routerOf(env)}).Handle(t.Context(), numbered(4))
		expect.Equal(t, "replies", stagetest.Describe(replies), "a0 answer b2 b3")
		expect.Equal(t, "requests in the second attempt", len(chains[1].Batches()[0].Requests), 2)
		expect.Equal(t, "endpoints of the first and last reply", replies[0].Endpoint+replies[3].Endpoint, "ab")
	})
}

func TestRetryGetsOneSecondOpinionAndKeepsANullOverAFailure(t *testing.T) {
	null := []call.Reply{{Class: rotation.Missing}}
	for name, tc := range map[string]struct {
		others []call.Reply
		asked  int
	}{
		"another null": {null, 2},
		"failures":     {[]call.Reply{stagetest.Failed(rotation.Server)}, 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			env := stagetest.NewEnv(t, stagetest.Plain(3)...)
			chains := script(env, null, tc.others, tc.others)
			replies := (&read.Retry{Router: routerOf(env)}).Handle(t.Context(), numbered(1))
			expect.Equal(t, "the reply after "+name, stagetest.Describe(replies), "missing")
			expect.Equal(t, "endpoints asked with "+name, len(chains[0].Batches())+len(chains[1].Batches())+len(chains[2].Batches()), tc.asked)
		})
	}
}

func TestRetryKeepsToTheNamedEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(2)...)
		chains := script(env, []call.Reply{stagetest.Result("a")}, []call.Reply{stagetest.Failed(rotation.Server)})
		b := numbered(1)
		b.Endpoint, b.OneAttempt = "b", true
		replies := (&read.Retry{Router: routerOf(env)}).Handle(t.Context(), b)
		expect.Equal(t, "class of the error", call.ClassOf(replies[0].Err), rotation.Server)
		expect.Equal(t, "attempts on a and b", fmt.Sprint(len(chains[0].Batches()), len(chains[1].Batches())), "0 1")
	})
}
