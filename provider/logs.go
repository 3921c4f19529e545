package provider

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

type filterArg struct {
	Addresses []common.Address `json:"address,omitempty"`
	Topics    [][]common.Hash  `json:"topics,omitzero"`
	BlockHash *common.Hash     `json:"blockHash,omitzero"`
	FromBlock string           `json:"fromBlock,omitzero"`
	ToBlock   string           `json:"toBlock,omitzero"`
}

func queryArg(q ethereum.FilterQuery) (filterArg, error) {
	arg := filterArg{Addresses: q.Addresses, Topics: q.Topics, BlockHash: q.BlockHash}
	switch {
	case q.BlockHash != nil && (q.FromBlock != nil || q.ToBlock != nil):
		return arg, errors.New("cannot specify both BlockHash and FromBlock/ToBlock")
	case q.BlockHash != nil:
	case q.FromBlock == nil:
		arg.FromBlock, arg.ToBlock = "0x0", blockArg(q.ToBlock)
	default:
		arg.FromBlock, arg.ToBlock = blockArg(q.FromBlock), blockArg(q.ToBlock)
	}
	return arg, nil
}

func (c *Client) logsRequest(q ethereum.FilterQuery) (*request, error) {
	arg, err := queryArg(q)
	if err != nil {
		return nil, err
	}
	r, err := c.prepare(nil, "eth_getLogs", []any{arg})
	r.decode = logsShape.usual
	return r, err
}

// FilterLogs returns all the logs that match, or an error: never a short list.
// A range that is over an endpoint's limit is read in pieces, each a call with
// its own time limit. For more logs than should be in memory, use [Client.ScanLogs].
func (c *Client) FilterLogs(ctx context.Context, q ethereum.FilterQuery) ([]types.Log, error) {
	r, err := c.logsRequest(q)
	if err != nil {
		return nil, err
	}
	pages, err := gather(ctx, c.RPC, r, func(resp response) ([]types.Log, error) { return logsShape.of(ctx, c, resp) })
	if len(pages) == 1 {
		return pages[0], nil
	} else if err != nil {
		return nil, err
	}
	return slices.Grow(slices.Concat(pages...), 1), nil // not nil, as a node's empty list is not
}

// LogPage is the logs of the blocks From to To, in a scan of First to Last.
type LogPage struct {
	Logs        []types.Log
	From, To    uint64
	First, Last uint64
}

// Progress is the share of the scan's blocks that is done, from 0 to 1.
func (p LogPage) Progress() float64 {
	return (float64(p.To-p.First) + 1) / (float64(p.Last-p.First) + 1)
}

// A page is sized to hold about pageLogs, and is split if its reply is over maxPageBytes.
const pageLogs, maxPageBytes, firstPageBlocks = 4000, 8 << 20, 256

// ScanLogs is FilterLogs in constant memory. It yields every block of the range
// once, in order, in pages that may be empty. An error ends it, and the scan
// can be taken up again after the last page's To. If that error wraps
// [ErrReorg], the pages of the range's last 256 blocks may be from two branches.
func (c *Client) ScanLogs(ctx context.Context, q ethereum.FilterQuery) iter.Seq2[LogPage, error] {
	r, err := c.logsRequest(q) // now, as the caller may change q before it ranges
	if err == nil && q.BlockHash != nil {
		err = errors.New("ScanLogs reads a range: for a BlockHash, use FilterLogs")
	}
	return func(yield func(LogPage, error) bool) {
		if err != nil {
			yield(LogPage{}, err)
			return
		}
		s := &scan{RPC: c.RPC, whole: r, most: firstPageBlocks, maxReply: min(maxPageBytes, c.cfg.maxReply)}
		for piece, err := range s.pieces(ctx) {
			page := LogPage{From: piece.From, To: piece.To, First: s.first, Last: s.last}
			if err == nil {
				page.Logs, err = logsShape.of(ctx, c, piece.Value)
			}
			if err != nil {
				yield(LogPage{}, err)
				return
			}
			fitting := float64(page.To-page.From+1) * pageLogs / float64(len(page.Logs)+1)
			s.most = uint64(max(min(fitting, 4*float64(s.most), 1<<40), 1))
			if !yield(page, nil) {
				return
			}
		}
	}
}
