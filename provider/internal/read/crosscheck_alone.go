package read

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
)

// This file has the comparisons that need no second endpoint: with receipts, blooms and narrower ranges.

const (
	// sampledBlocks is how many blocks of a range are compared with their receipts.
	sampledBlocks = 8
	// maxRebuilt is the longest range whose logs are taken from its receipts, once no endpoint's list is believed.
	maxRebuilt = 256
	// maxSingly bounds the receipts of a block that are read one at a time for a comparison.
	maxSingly = 32
	// youngBlocks is how near the tip a block is while its receipts may still be on their way.
	youngBlocks = 16
)

// confirmAlone compares an answer with narrower ranges, and with the receipts of some of its blocks.
func (c *comparison) confirmAlone(ctx context.Context, first answer) (answer, error) {
	filter, ok := verify.ParseFilter(c.request.Params)
	if !ok {
		return first, nil
	}
	blocks, whole := c.sampleBlocks(ctx, first)
	if !whole && len(first.logs) > 0 {
		if more, err := c.narrowerGivesMore(ctx, first); err == nil && more {
			c.catch(first.from, verify.MissingLogs, "it gave %d logs for a range, and more for its parts", len(first.logs))
			first.from.LogTrust.CapChecked(len(first.logs), true)
			return c.rebuild(ctx, first)
		}
	}
	c.calls += 2 * len(blocks)
	checked := make([]bool, len(blocks))
	missing, err := background.Map(ctx, blocks, func(ctx context.Context, b *follow.Block) (*types.Log, error) {
		log, err := c.missingIn(ctx, b, filter, first.logs)
		checked[slices.Index(blocks, b)] = err == nil
		if errors.Is(err, ethereum.NotFound) && c.request.Confirm == call.ConfirmAlways && b.Number+youngBlocks > c.router.Heads.Tip() {
			return nil, fmt.Errorf("confirming the logs of block %d: %w", b.Number, err)
		}
		return log, nil
	})
	if at := slices.IndexFunc(missing, func(log *types.Log) bool { return log != nil }); at >= 0 {
		c.catch(first.from, verify.MissingLogs, "it left out a log of transaction %s, in block %d", missing[at].TxHash, missing[at].BlockNumber)
		return c.rebuild(ctx, first)
	}
	strong := len(first.logs) > 0 && slices.Contains(checked, true)
	first.from.LogTrust.Confirmed(c.kind, strong, c.calls)
	return first, err
}

// sampleBlocks reads blocks that are spread over the range, and one that has logs. Whole says that they are all of it.
func (c *comparison) sampleBlocks(ctx context.Context, first answer) (blocks []*follow.Block, whole bool) {
	target := c.request.Target
	if target.Hash != (common.Hash{}) {
		if block, err := c.blocks.ByHash(ctx, target.Hash); err == nil {
			blocks = append(blocks, block)
		}
		return blocks, true
	}
	last := c.last
	if last < target.First { // nothing is known of how far it goes, so the newest block is read
		last, _ = c.end(ctx)
		c.last = max(last, 1) - 1 // which may have come since
	}
	if last < target.First {
		return nil, true
	}
	numbers := []uint64{last}
	for i := range uint64(sampledBlocks - 1) {
		numbers = append(numbers, target.First+(last-target.First)/(sampledBlocks-1)*i+min(i, (last-target.First)%(sampledBlocks-1)))
	}
	if len(first.logs) > 0 {
		numbers = append(numbers, first.logs[len(first.logs)-1].BlockNumber)
	}
	slices.Sort(numbers)
	blocks, _ = background.Map(ctx, slices.Compact(numbers), func(ctx context.Context, number uint64) (*follow.Block, error) {
		block, _ := c.blocks.At(ctx, hexutil.EncodeUint64(number)) // one that cannot be read is left unchecked
		return block, nil
	})
	unusable := func(b *follow.Block) bool { return b == nil || b.Number > c.last }
	return slices.DeleteFunc(blocks, unusable), last-target.First < sampledBlocks
}

// missingIn returns a log that the block's receipts have, and the given logs lack.
func (c *comparison) missingIn(ctx context.Context, b *follow.Block, filter verify.Filter, logs []types.Log) (*types.Log, error) {
	logs = slices.DeleteFunc(slices.Clone(logs), func(log types.Log) bool { return log.BlockNumber != b.Number })
	replaced := len(logs) > 0 && logs[0].BlockHash != b.Hash
	// Some chains leave every bloom empty, so only one that is not can vouch for a block.
	vouched := len(logs) == 0 && b.Bloom != (types.Bloom{}) && !filter.InBloom(b.Bloom)
	if replaced || vouched {
		return nil, nil
	}
	receipts, err := c.blocks.Receipts(ctx, b, maxSingly)
	if err != nil {
		return nil, err
	}
	var selected []types.Log
	for _, receipt := range receipts.List {
		for _, log := range receipt.Logs {
			if filter.Selects(log) {
				selected = append(selected, *log)
			}
		}
	}
	return verify.FirstExtra(selected, logs), nil
}

// rebuild returns the logs of the range as its receipts have them. If it is too long for that, it has the range split, or fails.
func (c *comparison) rebuild(ctx context.Context, wrong answer) (answer, error) {
	blocks, err := blocksOf(ctx, c.blocks, c.request.Target, maxRebuilt)
	switch _, capped := wrong.from.LogTrust.MayBeCap(len(wrong.logs)); {
	case capped && c.splittable:
		return wrong, nil // checkCap has it split
	case err != nil:
		return wrong, call.Invalid(fmt.Errorf("%s leaves logs out, no other endpoint gives them all, and they cannot be taken from receipts: %w", wrong.from.Name, err)).Err
	}
	filter, _ := verify.ParseFilter(c.request.Params)
	result, err := logsFromReceipts(ctx, c.blocks, blocks, filter, false)
	if err != nil {
		return wrong, err
	}
	return answer{reply: call.Success(result), from: wrong.from}, nil
}

// checkCap returns the answer's reply, unless its endpoint has cut the list short at a fixed length.
func (c *comparison) checkCap(ctx context.Context, a answer) call.Reply {
	trust := &a.from.LogTrust
	suspected, known := trust.MayBeCap(len(a.logs))
	target := c.request.Target
	oneBlock := target.Hash != (common.Hash{}) || target.First == c.last && target.Number == c.last
	switch {
	case !suspected:
		return a.reply
	case oneBlock:
		whole, err := c.confirmAlone(ctx, a)
		if err != nil {
			return call.Failure(err)
		}
		trust.CapChecked(len(a.logs), whole.logs == nil)
		return whole.reply
	case !known:
		more, err := c.narrowerGivesMore(ctx, a)
		if err != nil && ctx.Err() == nil {
			return call.Failure(fmt.Errorf("confirming that %d logs are all: %w", len(a.logs), err))
		}
		trust.CapChecked(len(a.logs), more)
		if !more {
			return a.reply
		}
		c.catch(a.from, verify.MissingLogs, "it cuts lists off at %d logs", len(a.logs))
	}
	reply := call.Invalid(fmt.Errorf("%s cuts lists off at %d logs: read the range by itself, not in a batch, so that it can be split", a.from.Name, len(a.logs)))
	reply.Oversize = c.splittable
	return reply
}

// narrowerGivesMore reads the range again in three parts: the block of its middle log, and those before and after.
// Wherever a list was cut, the part on that side then has room for some of what was lost.
func (c *comparison) narrowerGivesMore(ctx context.Context, a answer) (bool, error) {
	first, middle := c.request.Target.First, a.logs[len(a.logs)/2].BlockNumber
	last, err := c.end(ctx)
	if err != nil {
		return false, err
	}
	parts := [][2]uint64{{middle, middle}}
	if first < middle {
		parts = append(parts, [2]uint64{first, middle - 1})
	}
	if middle < last {
		parts = append(parts, [2]uint64{middle + 1, last})
	}
	c.calls += len(parts)
	lists, err := background.Map(ctx, parts, func(ctx context.Context, part [2]uint64) ([]types.Log, error) {
		r := *c.request
		r.Params, _ = r.Method.WithRange(r.Params, part[0], part[1]) // the filter has been read before
		r.Target, r.Span = r.Method.Target(r.Params), 0
		return decode.LogsFormat.Decode(c.next.Handle(ctx, call.One(&r))[0])
	})
	if err != nil {
		return false, err
	}
	if len(lists[0]) == len(a.logs) { // all are in one block, where the cut may be too
		filter, _ := verify.ParseFilter(c.request.Params)
		if block, err := c.blocks.ByHash(ctx, a.logs[0].BlockHash); err == nil {
			if log, _ := c.missingIn(ctx, block, filter, a.logs); log != nil {
				return true, nil
			}
		}
	}
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	return total > len(a.logs), nil
}
