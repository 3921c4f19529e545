package read

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
)

// maxScans is how often a range is read before a reorg that keeps changing it becomes the caller's error.
const maxScans = 3

// SplitRange is the stage that reads a range of logs in pieces, if it is over
// the endpoint's limit, and joins them into one reply.
type SplitRange struct {
	Next   call.Handler
	Router Router
	// MaxReply bounds the joined JSON that a raw call returns.
	MaxReply int64
}

// Handle implements call.Handler.
func (s *SplitRange) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if b.Array || !b.Requests[0].Method.Splits || b.Splittable || b.Endpoint != "" {
		return s.Next.Handle(ctx, b)
	}
	whole := *b.Requests[0]
	whole.Span = s.span(&whole)
	if whole.Span <= 1 || whole.Span <= s.Router.candidates(b)[0].RangeLimit.Size() {
		if reply := readRange(ctx, s.Next, s.Router, &whole); !reply.Oversize {
			return []call.Reply{reply}
		}
	}
	for scans := 1; ; scans++ {
		reply := s.join(ctx, whole)
		if scans == maxScans || !errors.Is(reply.Err, follow.ErrReorg) {
			return []call.Reply{reply}
		}
	}
}

// span returns the number of blocks in a range: 1 if it cannot be split, and 0 if the number is not known.
func (s *SplitRange) span(r *call.Request) uint64 {
	from, to := r.Method.Ends(r.Params)
	target, tip := r.Target, s.Router.Heads.Tip()
	switch {
	case from == to || target.At == dialect.AtOther || target.Reversed():
		return 1
	case target.Numbered && target.At == dialect.AtNumber:
		return target.Number - target.First + 1
	case target.Numbered && target.At == dialect.AtLatest && tip > target.First:
		return tip - target.First + 1
	}
	return 0
}

// join reads the range in pieces, and returns their logs as one JSON list.
func (s *SplitRange) join(ctx context.Context, whole call.Request) call.Reply {
	raw := whole.Decode == nil
	whole.Decode = nil // the caller decodes the joined list
	scan := Scan{Reads: s.Next, Router: s.Router, Request: &whole, MaxBlocks: limit.None}
	joined := []byte("[")
	for piece, err := range scan.Pieces(ctx) {
		if err != nil {
			return call.Failure(err)
		}
		list := piece.Value.Result
		if list[0] != '[' {
			return call.Failure(fmt.Errorf("%s: a piece of the result is not a list", whole.Name))
		}
		if raw && int64(len(joined)+len(list)) > s.MaxReply {
			return call.Failure(fmt.Errorf("the logs are over the limit of %d bytes: read them with ScanLogs, or in parts", s.MaxReply))
		}
		if logs := bytes.TrimSpace(list[1 : len(list)-1]); len(logs) > 0 {
			joined = append(joined, logs...)
			joined = append(joined, ',')
		}
	}
	joined = bytes.TrimSuffix(joined, []byte(","))
	return call.Success(append(joined, ']'))
}
