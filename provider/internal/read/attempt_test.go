package read_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/stagetest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// verdictOf is a read.Verifier that always gives one class.
type verdictOf rotation.Class

func (v verdictOf) Verify(context.Context, *node.Node) rotation.Verdict {
	return rotation.Verdict{Class: rotation.Class(v), NotSent: true}
}

func TestVerifyChainSendsNothingToAnotherChain(t *testing.T) {
	next := stagetest.Always(stagetest.Result("1"))
	replies := (&read.VerifyChain{Next: next, Verifier: verdictOf(rotation.WrongChain)}).Handle(t.Context(), numbered(2))
	expect.Equal(t, "replies from another chain", stagetest.Describe(replies), "wrong_chain wrong_chain")
	expect.Equal(t, "batches sent to it", len(next.Batches()), 0)

	replies = (&read.VerifyChain{Next: next, Verifier: verdictOf(rotation.OK)}).Handle(t.Context(), numbered(2))
	expect.Equal(t, "replies from the right chain", stagetest.Describe(replies), "1 1")
}

func TestRecheckChainDropsReadsButNotWritesAfterALostConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := stagetest.NewEnv(t, stagetest.Plain(1)...)
		n := env.Pool.Nodes()[0]
		env.Network.Nodes[0].On("eth_getBalance", fakenode.Cut)
		b := call.Batch{Array: true, Requests: []*call.Request{balanceAt("latest"), stagetest.Request("eth_sendTransaction", "[]")}}
		stage := &read.RecheckChain{Next: stagetest.Always(stagetest.Result("1")), Node: n, Verifier: verdictOf(rotation.WrongChain)}
		expect.Equal(t, "replies while no connection is lost", stagetest.Describe(stage.Handle(t.Context(), b)), "1 1")

		stage.Next = &stagetest.Next{Answer: func(call.Batch, *call.Request) call.Reply {
			n.Handle(t.Context(), call.One(balanceAt("latest"))) // which loses a connection
			return stagetest.Result("1")
		}}
		replies := stage.Handle(t.Context(), b)
		expect.Equal(t, "replies after one is lost", stagetest.Describe(replies), "wrong_chain 1")
		expect.Equal(t, "the batch counts as not sent", replies[0].NotSent, false)
	})
}

func TestRequireBlockAsksForLogsOnlyWhereTheBlockIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, next := stagetest.NewEnv(t, stagetest.Plain(1)...), stagetest.Always(stagetest.Result("[]"))
		endpoint := env.Network.Nodes[0]
		stage := read.NewRequireBlock(next, env.Pool.Nodes()[0], env.Heads)
		r := stagetest.Request("eth_getLogs", "[{}]")
		r.InBlock = &common.Hash{1}

		endpoint.On("eth_getBlockByHash", fakenode.Result("null"))
		expect.Equal(t, "reply while it lacks the block", stagetest.Describe(stage.Handle(t.Context(), call.One(r))), "behind")
		endpoint.On("eth_getBlockByHash", fakenode.Result("{}"))
		for range 2 {
			expect.Equal(t, "reply once it has the block", stagetest.Describe(stage.Handle(t.Context(), call.One(r))), "[]")
		}
		expect.Equal(t, "reads of the block, of which the last is remembered", endpoint.Calls("eth_getBlockByHash"), 2)
	})
}

func TestFreshness(t *testing.T) {
	const floor = 100
	null := call.Reply{Class: rotation.Missing}
	logsTo := func(block string) *call.Request {
		return stagetest.Request("eth_getLogs", `[{"fromBlock":"0x1","toBlock":"`+block+`"}]`)
	}
	head, receipt := stagetest.Request("eth_blockNumber", ""), stagetest.Request("eth_getTransactionReceipt", `["0x01"]`)
	for name, tc := range map[string]struct {
		head    uint64
		request *call.Request
		reply   call.Reply
		want    rotation.Class
	}{
		"state at the floor":              {100, balanceAt("latest"), stagetest.Result("1"), rotation.OK},
		"state below the floor":           {99, balanceAt("latest"), stagetest.Result("1"), rotation.Behind},
		"a revert below the floor":        {99, balanceAt("latest"), stagetest.Failed(rotation.Answer), rotation.Behind},
		"an old block below the floor":    {99, balanceAt("0x5"), stagetest.Result("1"), rotation.OK},
		"a head below the floor":          {99, head, showing(99), rotation.Behind},
		"a head above the floor":          {101, head, showing(101), rotation.OK},
		"no receipt at the floor":         {100, receipt, null, rotation.Missing},
		"no receipt below the floor":      {99, receipt, null, rotation.Behind},
		"logs up to its head":             {99, logsTo("0x63"), stagetest.Result("[]"), rotation.OK},
		"logs past its head":              {99, logsTo("0x64"), stagetest.Result("[]"), rotation.Behind},
		"a write's reply below the floor": {99, stagetest.Request("eth_sendTransaction", "[]"), stagetest.Result("1"), rotation.OK},
	} {
		synctest.Test(t, func(t *testing.T) {
			env := stagetest.NewEnv(t, stagetest.Plain(2)...)
			n := env.Pool.Nodes()[0]
			n.Head.FetchHead = func(context.Context) (uint64, error) { return tc.head, nil }
			env.Heads.RecordServed(&env.Pool.Nodes()[1].Head, floor)
			b := call.One(tc.request)
			b.Baseline = env.Heads.Begin(true)

			stage := &read.Freshness{Next: stagetest.Always(tc.reply), Node: n, Heads: env.Heads, Pool: env.Pool}
			expect.Equal(t, "class of "+name, stage.Handle(t.Context(), b)[0].Class, tc.want)
			expect.Equal(t, "floor after "+name, env.Heads.Floor(), max(floor, tc.head))
		})
	}
}

// crowd sends one lone read to warm the stage up, and then 20 bursts of 50. It counts the classes of their replies.
func crowd(t *testing.T, next call.Handler, shareable bool) map[rotation.Class]int {
	stage := &read.AutoBatch{BatchLimit: new(limit.Limit), Next: call.HandlerFunc(func(ctx context.Context, b call.Batch) []call.Reply {
		<-time.After(20 * time.Millisecond)
		return next.Handle(ctx, b)
	})}
	b := call.One(balanceAt("latest"))
	b.Shareable = shareable
	stage.Handle(t.Context(), b)
	var (
		callers sync.WaitGroup
		mu      sync.Mutex
		classes = map[rotation.Class]int{}
	)
	// Whether callers meet in one batch is up to the scheduler, so they get many chances.
	for range 20 {
		for range 50 {
			callers.Go(func() {
				class := stage.Handle(t.Context(), b)[0].Class
				mu.Lock()
				defer mu.Unlock()
				classes[class]++
			})
		}
		callers.Wait()
	}
	return classes
}

func TestAutoBatchSharesOnlyWhatMayBeShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := stagetest.Always(stagetest.Result("1"))
		expect.Equal(t, "results of 1,000 shareable reads", crowd(t, next, true)[rotation.OK], 1000)
		expect.Between(t, "requests for them", len(next.Batches()), 21, 1000)

		next = stagetest.Always(stagetest.Result("1"))
		crowd(t, next, false)
		expect.Equal(t, "requests for 1,001 reads that are not shareable", len(next.Batches()), 1001)
	})
}

func TestAutoBatchHidesTheRefusalOfItsOwnBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		classes := crowd(t, &stagetest.Next{Answer: func(b call.Batch, _ *call.Request) call.Reply {
			if b.Array {
				return call.FailAll(b, rotation.Verdict{Class: rotation.Auth})[0]
			}
			return stagetest.Result("1")
		}}, true)
		expect.Equal(t, "calls that saw the batch's refusal", classes[rotation.Auth], 0)
		expect.Between(t, "calls told to go again alone", classes[rotation.Resized], 2, 200)
	})
}

// lateBatches answers a lone read in 20 ms, and a batch after a delay.
type lateBatches struct{ delay time.Duration }

func (l lateBatches) Handle(ctx context.Context, b call.Batch) []call.Reply {
	takes := 20 * time.Millisecond
	if b.Array {
		takes = l.delay
	}
	background.Sleep(ctx, takes)
	if ctx.Err() != nil {
		return call.FailAll(b, rotation.Verdict{Class: rotation.Timeout, Err: ctx.Err()})
	}
	return slices.Repeat([]call.Reply{stagetest.Result("1")}, len(b.Requests))
}

func TestAutoBatchAllowsForTheDelayThatABurstCauses(t *testing.T) {
	for name, tc := range map[string]struct {
		delay, deadline time.Duration
		refused         bool
	}{
		"as late as 3,000 callers can make it": {700 * time.Millisecond, 5 * time.Second, false},
		"that is never answered":               {time.Hour, 5 * time.Second, true},
		"that would outlast the deadlines":     {time.Hour, 900 * time.Millisecond, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			stage := &read.AutoBatch{Next: lateBatches{tc.delay}, BatchLimit: new(limit.Limit)}
			b := call.One(stagetest.Request("eth_getBalance", `["0x01","latest"]`))
			b.Shareable = true
			stage.Handle(t.Context(), b) // which shows that a reply is late after 410 ms
			var (
				callers sync.WaitGroup
				resized atomic.Int64
			)
			ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
			defer cancel()
			for range 3000 {
				callers.Go(func() {
					if stage.Handle(ctx, b)[0].Class == rotation.Resized {
						resized.Add(1)
					}
				})
			}
			callers.Wait()
			expect.Equal(t, "whether a batch "+name+" counts as refused", resized.Load() > 0, tc.refused)
			expect.Equal(t, "the error of the callers' context, after a batch "+name, ctx.Err(), nil)
		})
	}
}
