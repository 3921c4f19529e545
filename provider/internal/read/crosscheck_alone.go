package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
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
	log, checked, err := c.findMissing(ctx, first, filter)
	if errors.Is(err, errCutShort) {
		c.catch(first.from, verify.MissingLogs, "it gave %d logs for a range, and more for its parts", len(first.logs))
		first.from.LogTrust.CapChecked(len(first.logs), true)
		return c.rebuild(ctx, first)
	}
	switch {
	case log != nil:
		c.catch(first.from, verify.MissingLogs, "it left out a log of transaction %s, in block %d", log.TxHash, log.BlockNumber)
		return c.rebuild(ctx, first)
	case err == nil && !checked && c.request.Confirm == call.ConfirmOrFail:
		return first, fmt.Errorf("confirming the logs from %s: %w", first.from.Name, errNothingToCompare)
	case err == nil:
		first.from.LogTrust.Confirmed(c.kind, len(first.logs) > 0 && checked, c.calls)
	case c.request.Confirm.Always():
		return first, fmt.Errorf("confirming the logs from %s: %w", first.from.Name, err)
	}
	return first, nil
}

var errCutShort = errors.New("narrower ranges give more logs")

// findMissing returns a log that the endpoint has left out. Checked says that the receipts of some block
// could be read. The error is that of a block which could not be checked now, and perhaps can later.
func (c *comparison) findMissing(ctx context.Context, a answer, filter verify.Filter) (log *types.Log, checked bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*c.patience)
	defer cancel()
	targets, whole := c.sampleOf(a)
	if !whole && len(a.logs) > 0 {
		if more, _ := c.narrowerGivesMore(ctx, a); more {
			return nil, false, errCutShort
		}
	}
	c.calls += 2 * len(targets)
	type finding struct {
		block   *follow.Block
		missing *types.Log
		err     error
	}
	findings, _ := background.Map(ctx, targets, func(ctx context.Context, target dialect.Target) (f finding, _ error) {
		f.block, f.err = blockOf(ctx, c.blocks, target)
		if f.err == nil {
			f.missing, f.err = c.missingIn(ctx, f.block, filter, a.logs)
		}
		return f, nil
	})
	var withLogs []*follow.Block
	for _, f := range findings {
		if f.missing != nil {
			return f.missing, true, nil
		}
		checked = checked || f.err == nil
		if c.mayPass(f.block, f.err) {
			err = f.err
		}
		if f.block != nil && f.block.Bloom != (types.Bloom{}) {
			withLogs = append(withLogs, f.block)
		}
	}
	if !whole && len(a.logs) == 0 && len(withLogs) > 0 {
		log = cmp.Or(c.unindexed(ctx, a.from, withLogs[0]), c.unindexed(ctx, a.from, withLogs[len(withLogs)-1]))
	}
	return log, checked, err
}

// mayPass reports an error that a later try may not meet. A block may be skipped, and old receipts pruned.
func (c *comparison) mayPass(b *follow.Block, err error) bool {
	if errors.Is(err, ethereum.NotFound) {
		return b != nil && b.Number+youngBlocks > c.router.Heads.Tip()
	}
	_, fromNode := errors.AsType[rpc.Error](err)
	return err != nil && !call.IsRefusal(err) && (b != nil || !fromNode)
}

// sampleOf picks blocks that are spread over the range, and one that has logs. Whole says that they are all of it.
func (c *comparison) sampleOf(a answer) (targets []dialect.Target, whole bool) {
	target := c.request.Target
	if target.Hash != (common.Hash{}) {
		return []dialect.Target{target}, true
	}
	const gaps = sampledBlocks - 1
	span := target.Number - target.First
	numbers := []uint64{target.Number}
	for i := range uint64(gaps) {
		numbers = append(numbers, target.First+span/gaps*i+min(i, span%gaps))
	}
	if len(a.logs) > 0 {
		numbers = append(numbers, a.logs[len(a.logs)-1].BlockNumber)
	}
	slices.Sort(numbers)
	for _, number := range slices.Compact(numbers) {
		targets = append(targets, dialect.AtBlock(number))
	}
	return targets, span < sampledBlocks
}

// unindexed returns one of a block's logs if the endpoint finds none there at all. A sample
// seldom meets a rare event, and this shows an index that is pruned or late whatever the filter.
func (c *comparison) unindexed(ctx context.Context, n *node.Node, b *follow.Block) *types.Log {
	c.calls++
	r := call.NewRequest(dialect.Ethereum, "eth_getLogs", fmt.Appendf(nil, `[{"fromBlock":"%#x","toBlock":"%#[1]x"}]`, b.Number))
	if reply := n.Ask(ctx, r); string(reply.Result) != "[]" {
		return nil
	}
	log, _ := c.missingIn(ctx, b, verify.Filter{}, nil)
	return log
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
	most := maxSingly
	if len(logs) == 0 && c.request.Confirm == call.ConfirmAlways {
		most = math.MaxInt
	}
	receipts, err := c.blocks.Receipts(ctx, b, most)
	return verify.FirstExtra(receipts.Select(filter), logs), err
}

// rebuild returns the logs of the range as its receipts have them. If it is too long for that, it has the range split, or fails.
func (c *comparison) rebuild(ctx context.Context, wrong answer) (answer, error) {
	blocks, err := blocksOf(ctx, c.blocks, c.request.Target, maxRebuilt)
	switch {
	case c.splittable && wrong.from.LogTrust.CutsAt(len(wrong.logs)):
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

// mayBeCut reports whether an answer's endpoint may cut lists off at that length.
func (c *comparison) mayBeCut(a answer) bool {
	count := len(a.logs)
	// Endpoints that run the same software have the same limit.
	anyDoes := slices.ContainsFunc(c.router.Pool.Nodes(), func(n *node.Node) bool { return n.LogTrust.CutsAt(count) })
	return a.from.LogTrust.MayBeCap(count) || anyDoes
}

// checkCap returns the answer's reply, unless its endpoint has cut the list short at a fixed length.
func (c *comparison) checkCap(ctx context.Context, a answer, known bool) call.Reply {
	trust := &a.from.LogTrust
	target := c.request.Target
	switch {
	case target.Hash != (common.Hash{}) || target.First == target.Number:
		whole, err := c.confirmAlone(ctx, a)
		if err != nil {
			return call.Failure(err)
		}
		trust.CapChecked(len(a.logs), whole.logs == nil)
		return whole.reply
	case !known:
		more, err := c.narrowerGivesMore(ctx, a)
		if err != nil {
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
	first, middle, last := c.request.Target.First, a.logs[len(a.logs)/2].BlockNumber, c.request.Target.Number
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
	parted := slices.Concat(lists...)
	// Logs that only the first list has show a reorg between the reads, if their transactions are now in other blocks.
	reorged := func(log *types.Log) bool { return log != nil && onOtherBranch(parted, log) }
	return len(parted) > len(a.logs) && !reorged(verify.FirstExtra(a.logs, parted)), nil
}
