package provider

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/provider/internal/logrange"
)

// scan reads the range of one request in pieces.
type scan struct {
	*RPC
	whole    *request
	most     uint64 // blocks in a piece, whatever the endpoint takes
	maxReply int64

	first, last uint64
}

// gather reads a range whole if the endpoint takes it, and otherwise in pieces.
func gather[T any](ctx context.Context, c *RPC, r *request, read func(response) (T, error)) ([]T, error) {
	whole, t := *r, r.target
	whole.piece = true
	switch from, to := r.method.Ends(r.params); {
	case from == to || t.At == dialect.AtOther || t.Reversed():
		whole.span = 1
	case t.Numbered && t.At == dialect.AtNumber:
		whole.span = t.Number - t.First + 1
	case t.Numbered && t.At == dialect.AtLatest && c.heads.Tip() > t.First:
		whole.span = c.heads.Tip() - t.First + 1
	}
	_, quorum := ctx.Value(quorumKey{}).(int)
	if whole.span <= 1 || quorum || whole.span <= c.favourite(parcel{requests: []*request{r}}).rangeLimit.Size() {
		if resp := c.call(ctx, &whole); !resp.oversize {
			page, err := read(resp)
			if err != nil {
				return nil, err
			}
			return []T{page}, nil
		}
	}
	for tries := 1; ; tries++ {
		pages, err := func() (pages []T, _ error) {
			for piece, err := range (&scan{RPC: c, whole: r, most: limit.None}).pieces(ctx) {
				var page T
				if err == nil {
					page, err = read(piece.Value)
				}
				if err != nil {
					return nil, err
				}
				pages = append(pages, page)
			}
			return pages, nil
		}()
		if tries == 3 || !errors.Is(err, ErrReorg) {
			return pages, err
		}
	}
}

// readRange is gather for a caller who wants the JSON.
func (c *RPC) readRange(ctx context.Context, r *request) response {
	var size int64
	pages, err := gather(ctx, c, r, func(resp response) ([]byte, error) {
		if size += int64(len(resp.result)); size > c.cfg.maxReply {
			return nil, fmt.Errorf("the logs are over the limit of %d bytes: read them with ScanLogs, or in parts", c.cfg.maxReply)
		}
		return resp.result, resp.err
	})
	if err != nil {
		return response{err: err}
	} else if len(pages) == 1 {
		return resultOf(pages[0])
	}
	joined := append(make([]byte, 0, size), '[')
	for _, page := range pages {
		if page[0] != '[' {
			return response{err: fmt.Errorf("%s: a piece of the result is not a list", r.name)}
		}
		if items := bytes.TrimSpace(page[1 : len(page)-1]); len(items) > 0 {
			joined = append(append(joined, items...), ',')
		}
	}
	return resultOf(append(bytes.TrimSuffix(joined, []byte(",")), ']'))
}

func (s *scan) pieces(ctx context.Context) iter.Seq2[logrange.Piece[response], error] {
	return func(yield func(logrange.Piece[response], error) bool) {
		if err := s.pin(ctx); err != nil {
			yield(logrange.Piece[response]{}, err)
			return
		}
		// Pieces near the head could come from two branches, unless the last block is the same before and after.
		var fragile bool
		last := func() (*follow.Block, error) { return s.block(ctx, s.dialect.Header, hexutil.EncodeUint64(s.last)) }
		before := sync.OnceValues(last)
		nearHead := func(block uint64) bool { return block+follow.Window > max(s.last, s.heads.Tip()) }
		fetch := func(ctx context.Context, from, to uint64) (response, error) {
			if nearHead(to) && (from > s.first || to < s.last) {
				if _, err := before(); err != nil {
					return response{}, fmt.Errorf("block %d, the last of the range: %w", s.last, err)
				}
			}
			return s.fetch(ctx, from, to)
		}
		for piece, err := range logrange.Scan(ctx, s.first, s.last, s.size, fetch) {
			if fragile = fragile || piece.To < s.last && nearHead(piece.To); err == nil && fragile && piece.To == s.last {
				was, _ := before()
				var now *follow.Block
				if now, err = last(); err == nil && (was == nil || now.Hash != was.Hash) {
					err = fmt.Errorf("%w: block %d changed while the logs up to it were read", ErrReorg, s.last)
				}
			}
			if !yield(piece, err) || err != nil {
				return
			}
		}
	}
}

// pin gives both ends of the range a number.
func (s *scan) pin(ctx context.Context) (err error) {
	from, to := s.whole.method.Ends(s.whole.params)
	number := func(t dialect.Target) (uint64, error) {
		if t.Numbered {
			return t.First, nil
		}
		b, err := s.block(ctx, s.dialect.Header, cmp.Or(t.Tag, "latest"))
		if err != nil {
			return 0, err
		}
		return b.Number, nil
	}
	if s.first, err = number(from); err == nil {
		s.last, err = number(to)
	}
	if err == nil && s.first > s.last {
		err = fmt.Errorf("invalid block range: it is from %d to %d", s.first, s.last)
	}
	return err
}

func (s *scan) size(from uint64) uint64 {
	r := *s.whole
	r.target = dialect.Target{At: dialect.AtNumber, Number: from, First: from, Numbered: true}
	return min(s.most, s.favourite(parcel{requests: []*request{&r}}).rangeLimit.Size())
}

func (s *scan) fetch(ctx context.Context, from, to uint64) (response, error) {
	params, err := s.whole.method.WithRange(s.whole.params, from, to)
	if err != nil {
		return response{}, err
	}
	r := s.newRequest(s.whole.name, params)
	if r.decode, r.piece, r.span = s.whole.decode, true, to-from+1; r.span > 1 {
		r.maxReply = s.maxReply
	}
	resp := s.call(ctx, r)
	if resp.oversize {
		return resp, logrange.ErrTooLarge
	}
	return resp, resp.err
}
