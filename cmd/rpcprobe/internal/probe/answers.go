package probe

import (
	"context"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// This file has the deep checks of answers that come with status 200.

// ask reports whether a call gave a result.
func (d diver) ask(ctx context.Context, result any, method string, args ...any) bool {
	class, _ := d.try(ctx, func(ctx context.Context, c *provider.RPC) error { return c.CallContext(ctx, result, method, args...) })
	return class == rotation.OK
}

// loadBalanced looks for what only several nodes would do. Nodes that are alike and in step cannot be told apart.
func (d diver) loadBalanced(ctx context.Context) (*bool, string) {
	const samples = 12
	var (
		highest hexutil.Uint64
		client  string
		peers   []hexutil.Uint64
		heard   int
	)
	for range samples {
		var (
			head, count hexutil.Uint64
			version     string
		)
		if d.ask(ctx, &head, "eth_blockNumber") {
			if head < highest {
				return new(true), fmt.Sprintf("its head went back from %d to %d", highest, head)
			}
			highest = head
			heard++
		}
		if d.ask(ctx, &version, "web3_clientVersion") {
			if client != "" && version != client {
				return new(true), "it names more than one client"
			}
			client = version
		}
		if d.ask(ctx, &count, "net_peerCount") {
			peers = append(peers, count)
		}
	}
	// One node's count of peers drifts, and does not keep jumping.
	if changes := len(slices.Compact(peers)) - 1; changes >= samples/3 {
		return new(true), "its count of peers keeps changing"
	}
	if heard < samples/2 {
		return nil, ""
	}
	return new(false), ""
}

// emitted is as much of a log as the check needs.
type emitted struct {
	Address     common.Address
	BlockNumber hexutil.Uint64
}

// missingLogs holds eth_getLogs against the receipts of blocks at several depths.
func (d diver) missingLogs(ctx context.Context, head uint64, limit *Limit) (*bool, string) {
	span := uint64(1)
	if limit != nil {
		span = min(max(limit.Works, 1), 20)
	}
	var verdict *bool
	for _, depth := range []uint64{0, 200, 20_000, 2_000_000} {
		if depth > head {
			break
		}
		number, logs := d.blockWithLogs(ctx, head-depth)
		if len(logs) == 0 {
			continue
		}
		address := logs[0].Address
		ofAddress := len(slices.DeleteFunc(slices.Clone(logs), func(l emitted) bool { return l.Address != address }))
		block, earlier := hexutil.Uint64(number), hexutil.Uint64(number-min(number, span-1))
		for _, query := range []struct {
			filter map[string]any
			want   int
		}{
			{map[string]any{"fromBlock": block, "toBlock": block}, len(logs)},
			{map[string]any{"fromBlock": earlier, "toBlock": block, "address": address}, ofAddress},
		} {
			var got []emitted
			if !d.ask(ctx, &got, "eth_getLogs", query.filter) {
				continue
			}
			if count := len(slices.DeleteFunc(got, func(l emitted) bool { return l.BlockNumber != block })); count < query.want {
				return new(true), fmt.Sprintf("it gave %d of %d logs of block %d", count, query.want, number)
			}
			verdict = new(false)
		}
	}
	return verdict, ""
}

// blockWithLogs looks a few blocks back from a number for one whose receipts have logs.
func (d diver) blockWithLogs(ctx context.Context, from uint64) (number uint64, logs []emitted) {
	const searched = 8
	for back := range min(from+1, searched) {
		var receipts []struct{ Logs []emitted }
		if !d.ask(ctx, &receipts, "eth_getBlockReceipts", hexutil.Uint64(from-back)) {
			break
		}
		for _, receipt := range receipts {
			logs = append(logs, receipt.Logs...)
		}
		if len(logs) > 0 {
			return from - back, logs
		}
	}
	return 0, nil
}
