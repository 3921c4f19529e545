package follow

import (
	"context"
	"fmt"
)

// Lag keeps a cursor behind the head. Its zero value does not.
type Lag struct {
	Blocks uint64 // how far below the head it stays
	Tag    string // such as "finalized"; it stays at or below that block
}

// targetAt returns the newest block that the cursor may reach while the chain has the given head.
func (c *Cursor) targetAt(ctx context.Context, head *Block) (*Block, error) {
	if c.lag == (Lag{}) {
		return head, nil
	}
	if c.targetFor == head.Hash {
		return c.target, nil
	}
	target, number := head, head.Number-min(c.lag.Blocks, head.Number)
	var err error
	if c.lag.Tag != "" {
		if target, err = c.f.chain.At(ctx, c.lag.Tag); err != nil {
			return nil, fmt.Errorf("the %s block: %w", c.lag.Tag, err)
		}
	}
	if target, err = c.ancestor(ctx, target, number); err != nil {
		return nil, err
	}
	c.target, c.targetFor = target, head.Hash
	return target, nil
}

// ancestor returns the last block at or below a number, on the way to b. It makes no call if the follower has seen those between.
func (c *Cursor) ancestor(ctx context.Context, b *Block, number uint64) (*Block, error) {
	for b.Number > number {
		parent, ok := c.f.known.Get(b.Parent)
		if !ok || parent.Number >= b.Number {
			return AtOrBefore(ctx, c.f.chain, number)
		}
		b = parent
	}
	return b, nil
}
