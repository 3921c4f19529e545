package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
)

const (
	// Window is the deepest reorg that a cursor can follow. Older blocks count as final.
	Window = 256
	// stride bounds the blocks that one step adds above the last.
	stride = 32
)

// ErrReorg ends a cursor.
var ErrReorg = errors.New("the chain was reorganised")

var errUnlinked = errors.New("a block's parent does not have the number before it")

// Step takes a cursor from one chain to the next.
type Step struct {
	Removed []*Block // newest first
	Added   []*Block // oldest first
	// Skipped says that Added is one final block, and that those before it were passed over.
	Skipped bool
}

// Last is the block that the step ends at.
func (s Step) Last() *Block { return s.Added[len(s.Added)-1] }

// Cursor is one reader's place on the chain. It is not safe for concurrent use.
type Cursor struct {
	// SkipFinal lets a step pass over final blocks.
	SkipFinal bool

	f     *Follower
	trail []*Block // the chain as the reader knows it; the first may lack its Parent
	// resumed says that the reader also knows the blocks before its first, which must then be found to be taken back.
	resumed bool
	// final is the last block that was skipped to. It, and those before it, cannot be taken back.
	final uint64
}

// Join returns a cursor at the newest block.
func (f *Follower) Join(ctx context.Context) (*Cursor, error) {
	head, err := f.chain.Latest(ctx)
	if err != nil {
		return nil, err
	}
	f.join(head)
	return &Cursor{f: f, trail: []*Block{head}}, nil
}

// Close lets the follower stop.
func (c *Cursor) Close() { c.f.leave() }

// Tip is the last block that the reader has.
func (c *Cursor) Tip() *Block { return c.trail[len(c.trail)-1] }

// Rewind moves a new cursor back to a number, if it is past that.
func (c *Cursor) Rewind(ctx context.Context, number uint64) error {
	if number >= c.Tip().Number {
		return nil
	}
	blocks, err := c.f.chain.ByNumber(ctx, number, number)
	if err == nil {
		c.trail = blocks
	}
	return err
}

// Resume moves a new cursor to a block that an earlier reader had, on whichever branch.
func (c *Cursor) Resume(number uint64, hash common.Hash) {
	c.trail, c.resumed = []*Block{{Number: number, Hash: hash}}, true
}

// Next waits for the chain to move on, and returns the way there. The cursor stays where it is until Commit.
func (c *Cursor) Next(ctx context.Context) (Step, error) {
	for {
		// A shorter chain is far more often a node that lags than a reorg.
		head, moved := c.f.newest()
		if tip := c.Tip(); head.Number >= tip.Number && head.Hash != tip.Hash {
			step, err := c.toward(ctx, head)
			if err != nil || len(step.Added) > 0 {
				return step, err
			}
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return Step{}, ctx.Err()
		}
	}
}

// Refresh asks for a fresh look at the head, after a step could not be taken.
func (c *Cursor) Refresh() { c.f.refresh() }

// Commit takes the step.
func (c *Cursor) Commit(s Step) {
	keep := slices.IndexFunc(c.trail, func(b *Block) bool { return b.Number >= s.Added[0].Number })
	switch {
	case s.Skipped:
		c.trail, c.final = nil, s.Last().Number
	case keep >= 0:
		c.trail = c.trail[:keep]
	}
	for _, b := range s.Added {
		c.trail = append(c.trail, &Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent})
	}
	c.trail = slices.Delete(c.trail, 0, max(len(c.trail)-Window-1, 0))
}

// toward finds the step from the cursor's tip to head, or to a block on the way if head is far off.
func (c *Cursor) toward(ctx context.Context, head *Block) (Step, error) {
	tip := c.Tip()
	target, near := head, map[common.Hash]*Block{}
	if _, known := c.f.known.Peek(head.Parent); head.Number-tip.Number > 2 || head.Number-tip.Number == 2 && !known {
		blocks, err := c.f.chain.ByNumber(ctx, tip.Number+1, min(tip.Number+stride, head.Number-1))
		if err != nil {
			return Step{}, err
		}
		if c.SkipFinal && blocks[0].Parent == tip.Hash && head.Number-tip.Number > Window+stride {
			blocks, err = c.f.chain.ByNumber(ctx, head.Number-Window, head.Number-Window)
			return Step{Added: blocks, Skipped: true}, err
		}
		for _, b := range blocks {
			near[b.Hash] = b
		}
		if last := blocks[len(blocks)-1]; last.Number < head.Number-1 {
			target = last
		}
	}
	var step Step
	for b := target; ; {
		step.Added = append(step.Added, b)
		if joined, err := c.joins(ctx, b); err != nil {
			return Step{}, err
		} else if joined {
			break
		}
		parent := near[b.Parent]
		if parent == nil {
			var err error
			parent, err = c.byHash(ctx, b.Parent)
			if err != nil {
				return Step{}, err
			}
		}
		if parent.Number != b.Number-1 {
			return Step{}, errUnlinked
		}
		b = parent
	}
	slices.Reverse(step.Added)
	for _, b := range slices.Backward(c.trail) {
		if b.Number >= step.Added[0].Number {
			step.Removed = append(step.Removed, b)
		}
	}
	return step, nil
}

// joins reports whether b's parent is on the trail, which it follows further back if need be.
func (c *Cursor) joins(ctx context.Context, b *Block) (bool, error) {
	tip := c.Tip()
	if b.Number <= c.final || b.Number+Window <= tip.Number {
		return false, fmt.Errorf("%w more than %d blocks deep, below block %d", ErrReorg, Window, tip.Number)
	}
	if oldest := c.trail[0]; b.Number == oldest.Number {
		var err error
		if oldest.Parent == (common.Hash{}) {
			oldest, err = c.byHash(ctx, oldest.Hash)
		}
		switch lost := errors.Is(err, ethereum.NotFound); {
		case lost && c.resumed:
			return false, fmt.Errorf("%w: block %d (%s) is no longer on it, and no endpoint has that block", ErrReorg, b.Number, c.trail[0].Hash)
		case lost: // the reader has had nothing from there
			return true, nil
		case err != nil:
			return false, err
		}
		c.trail = slices.Insert(c.trail, 0, &Block{Number: b.Number - 1, Hash: oldest.Parent})
	}
	return b.Number-1 <= tip.Number && c.trail[b.Number-1-c.trail[0].Number].Hash == b.Parent, nil
}

func (c *Cursor) byHash(ctx context.Context, hash common.Hash) (*Block, error) {
	if b, ok := c.f.known.Get(hash); ok {
		return b, nil
	}
	return c.f.chain.ByHash(ctx, hash)
}
