package stream

import (
	"context"
	"fmt"
	"iter"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

// pagesUpTo reads the wanted logs from after the cursor's tip up to a block, by range.
func (ls *logStream) pagesUpTo(ctx context.Context, to *follow.Block, confirm call.Confirm) iter.Seq2[Page, error] {
	first, last := max(ls.cursor.Tip().Number+1, ls.from), min(to.Number, ls.to)
	if first > last {
		return func(func(Page, error) bool) {}
	}
	q := ls.query
	q.FromBlock, q.ToBlock = new(big.Int).SetUint64(first), new(big.Int).SetUint64(last)
	return ls.logs.scan(ctx, q, confirm)
}

// catchUpFinal delivers the logs of final blocks page by page. It moves from past each page, so that a retry does not deliver the page again.
func (ls *logStream) catchUpFinal(ctx context.Context, to *follow.Block) error {
	for page, err := range ls.pagesUpTo(ctx, to, call.ConfirmAlways) {
		if err != nil {
			return err
		}
		if err := ls.emit(ctx, page.Logs, Checkpoint{Number: page.To, First: ls.first}); err != nil {
			return err
		}
		ls.from = page.To + 1
	}
	return nil
}

// catchUpRecent delivers the logs of blocks that a reorg could still take back, in one step.
// A range names no hash, so it counts only if its last block is still on the chain after it has been read.
func (ls *logStream) catchUpRecent(ctx context.Context, to *follow.Block) error {
	var logs []types.Log
	for page, err := range ls.pagesUpTo(ctx, to, call.ConfirmOrFail) {
		if err != nil { // so few blocks can also be read one by one, which needs no second source
			ls.cursor.StepThrough(to.Number)
			return fmt.Errorf("reading the logs up to block %d as a range: %v", to.Number, err) //nolint:errorlint // no cause of it may end the stream
		}
		logs = append(logs, page.Logs...)
	}
	holds, err := ls.cursor.Holds(ctx, to)
	if err != nil {
		return err
	}
	if last := len(logs) - 1; !holds || last >= 0 && logs[last].BlockNumber == to.Number && logs[last].BlockHash != to.Hash {
		return errReplaced(to)
	}
	ls.first = min(ls.first, ls.cursor.Tip().Number+1)
	out := make([]types.Log, len(logs))
	for i, log := range logs {
		id := blockID{log.BlockNumber, log.BlockHash}
		if i == 0 || logs[i-1].BlockNumber != log.BlockNumber {
			ls.delivered[id] = nil
			if log.BlockNumber < to.Number {
				ls.cursor.Keep(log.BlockNumber, log.BlockHash)
			}
		}
		ls.delivered[id] = append(ls.delivered[id], log)
		out[i] = copyLog(log, false)
	}
	return ls.reach(ctx, to, out)
}

func errReplaced(b *follow.Block) error {
	return fmt.Errorf("the logs of block %s, which has left the chain: %w", b.Hash, ethereum.NotFound)
}
