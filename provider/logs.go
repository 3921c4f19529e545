package provider

import (
	"context"
	"iter"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/core/types"
)

// FilterLogs returns all the logs that match, or an error: never a short list.
// A range that is over an endpoint's limit is read in pieces, each a call with
// its own time limit. For more logs than should be in memory, use [Client.ScanLogs].
func (c *Client) FilterLogs(ctx context.Context, q ethereum.FilterQuery) ([]types.Log, error) {
	return c.streams.Logs.Filter(ctx, q)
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

// ScanLogs is FilterLogs in constant memory. It yields every block of the range
// once, in order, in pages that may be empty. An error ends it, and the scan
// can be taken up again after the last page's To. If that error wraps
// [ErrReorg], the pages of the range's last 256 blocks may be from two branches.
func (c *Client) ScanLogs(ctx context.Context, q ethereum.FilterQuery) iter.Seq2[LogPage, error] {
	pages := c.streams.Logs.Scan(ctx, q)
	return func(yield func(LogPage, error) bool) {
		for page, err := range pages {
			if !yield(LogPage(page), err) {
				return
			}
		}
	}
}
