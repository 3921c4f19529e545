package provider_test

import (
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
)

// logPerBlock goes with forking. A range is answered from the first branch.
func logPerBlock(w http.ResponseWriter, r *fakenode.Request) {
	filter := jsonrpc.Param(r.Calls[0].Params, 0)
	var logs []string
	add := func(h common.Hash) {
		logs = append(logs, fmt.Sprintf(`{"address":"%s","topics":[],"data":"0x","blockNumber":"%#x","blockHash":"%s","transactionHash":"%[3]s"}`, someone, h.Big().Uint64()-1, h))
	}
	if h, ok := dialect.Hash(jsonrpc.Field(filter, "blockHash")); ok {
		add(h)
	} else {
		to, _ := dialect.Quantity(jsonrpc.Field(filter, "toBlock"))
		for n, _ := dialect.Quantity(jsonrpc.Field(filter, "fromBlock")); n <= to; n++ {
			add(common.BigToHash(new(big.Int).SetUint64(n + 1)))
		}
	}
	fakenode.Result("["+strings.Join(logs, ",")+"]")(w, r)
}

func withLogs(t *testing.T, nodes int, f func(t *testing.T, w world, forkAt *atomic.Uint64)) {
	inBubble(t, nodes, func(t *testing.T, w world) {
		forkAt := new(atomic.Uint64)
		forking(w, forkAt)
		w.all(getLogs, logPerBlock)
		f(t, w, forkAt)
	})
}

func TestStreamsWaitOutWhatOnlyLooksLikeAnAnswer(t *testing.T) {
	for name, spoil := range map[string]func(world){
		"an empty list from another branch": func(w world) {
			w.Nodes[0].On(getLogs, fakenode.Body(502, ""))
			w.Nodes[1].On("eth_getBlockByHash", fakenode.Result("null"))
			w.Nodes[1].On(getLogs, fakenode.Result("[]"))
		},
		"a refusal while the other is down": func(w world) {
			w.Break(0, fakenode.ErrRefused)
			w.Nodes[1].On(getLogs, fakenode.Error(-32601, "no such method"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withLogs(t, 2, func(t *testing.T, w world, forkAt *atomic.Uint64) {
				logs := make(chan types.Log, 100)
				sub, err := w.dial().SubscribeFilterLogs(t.Context(), ethereum.FilterQuery{}, logs)
				expect.OK(t, err)
				defer sub.Unsubscribe()
				spoil(w)
				w.mine(12*time.Second, 0, 1)
				pass(10 * time.Minute)
				w.Break(0, nil)
				w.Nodes[0].On(getLogs, logPerBlock)
				forking(w, forkAt)
				w.Nodes[1].On(getLogs, logPerBlock)
				for block := uint64(101); block <= 150; block++ {
					expect.Equal(t, "block", receive(t, logs, sub).BlockNumber, block)
				}
			})
		})
	}
}

func TestALastingRefusalEndsAStream(t *testing.T) {
	withLogs(t, 1, func(t *testing.T, w world, _ *atomic.Uint64) {
		w.mine(12*time.Second, 0)
		sub, err := w.dial().SubscribeFilterLogs(t.Context(), ethereum.FilterQuery{}, make(chan types.Log))
		expect.OK(t, err)
		w.all(getLogs, fakenode.Error(-32000, "that will not do"))
		start := time.Now()
		expect.Says(t, <-sub.Err(), "after block 100", "that will not do")
		expect.Between(t, "patience", time.Since(start), 2*time.Minute, 3*time.Minute)
	})
}

func TestAReorgOfBlocksThatWereReadAsFinalIsAnError(t *testing.T) {
	withLogs(t, 1, func(t *testing.T, w world, forkAt *atomic.Uint64) {
		w.Nodes[0].Head.Store(1000)
		for step, err := range w.dial().FollowLogs(within(t, time.Minute), ethereum.FilterQuery{FromBlock: common.Big1}, provider.Checkpoint{}) {
			if err != nil {
				expect.Is(t, err, provider.ErrReorg)
			} else if step.Through.Number == 1000-256 {
				forkAt.Store(700)
				w.Nodes[0].Head.Add(1)
				pass(5 * time.Second)
			}
		}
	})
}

func TestAResumedStreamTakesBackOnlyWhatWasGiven(t *testing.T) {
	withLogs(t, 1, func(t *testing.T, w world, forkAt *atomic.Uint64) {
		var (
			saved provider.Checkpoint
			held  []types.Log
		)
		time.AfterFunc(time.Second, func() { w.Nodes[0].Head.Add(1) })
		for range 2 {
			for step, err := range w.dial().FollowLogs(within(t, time.Minute), ethereum.FilterQuery{}, saved) {
				expect.OK(t, err)
				held, saved = apply(t, held, step.Logs...), step.Through
				break
			}
			forkAt.Store(100)
			w.Nodes[0].Head.Add(1)
		}
		expect.Equal(t, "logs of the new branch", len(held), 3)
	})
}
