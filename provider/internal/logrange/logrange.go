// Package logrange reads a range of blocks in pieces: a few at a time, and in order.
package logrange

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
)

// ErrTooLarge is what Fetch returns for a piece of several blocks that must be split.
var ErrTooLarge = errors.New("the range is too large")

// ahead bounds the pieces that are under way or waiting their turn.
const ahead = 4

// Piece is what was read from the blocks From to To.
type Piece[T any] struct {
	From, To uint64
	Value    T
}

type part[T any] struct {
	Piece[T]
	most uint64        // blocks to take from it at a time; 0 if it was never refused
	done chan struct{} // nil until it is started
	err  error
}

// Scan yields pieces that cover first to last, or ends with an error. Size
// gives the most blocks for the next piece, and is called between yields.
func Scan[T any](ctx context.Context, first, last uint64, size func(from uint64) uint64, fetch func(ctx context.Context, from, to uint64) (T, error)) iter.Seq2[Piece[T], error] {
	return func(yield func(Piece[T], error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		parts := []*part[T]{{From: first, To: last}}
		// After a refusal one piece goes alone, or the next few would be refused too.
		for width := 1; len(parts) > 0; {
			started := 0
			for _, p := range parts {
				if p.done != nil {
					started++
				}
			}
			for i := 0; i < len(parts) && (i == 0 || started < width); i++ {
				p := parts[i]
				if p.done != nil {
					continue
				}
				blocks := size(p.From)
				if p.most != 0 {
					blocks = min(blocks, p.most)
				}
				if p.To-p.From >= blocks {
					parts = slices.Insert(parts, i+1, &part[T]{From: p.From + blocks, To: p.To})
					p.To = p.From + blocks - 1
				}
				p.done = make(chan struct{})
				started++
				running.Go(func() {
					defer close(p.done)
					p.Value, p.err = fetch(ctx, p.From, p.To)
				})
			}
			p := parts[0]
			<-p.done
			if errors.Is(p.err, ErrTooLarge) && p.To > p.From {
				parts[0], width = &part[T]{From: p.From, To: p.To, most: (p.To-p.From)/2 + 1}, 1
				if len(parts) > 1 && parts[1].done == nil { // so that no stub is left between them
					parts[0].To = parts[1].To
					parts = slices.Delete(parts, 1, 2)
				}
				continue
			}
			if !yield(p.Piece, p.err) || p.err != nil {
				return
			}
			parts, width = slices.Delete(parts, 0, 1), min(2*width, ahead)
		}
	}
}
