package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// Window is the deepest reorg that a cursor can follow. Older blocks count as final.
	Window = 256
	// stride bounds the blocks that one step adds above the last.
	stride = 32
	// nearby is how far off a head may be, and still be reached by following parents one at a time.
	nearby = 3
	// A cursor that may skip does so when it is skipFrom blocks behind, and stops skipMargin below the head.
	// Those last blocks are the likeliest to be replaced, or to be missing from an index.
	skipFrom, skipMargin = 32, 8
)

// ErrReorg ends a cursor.
var ErrReorg = errors.New("the chain was reorganised")

var errUnlinked = errors.New("a block's parent does not have a lower number")

// Step takes a cursor from one chain to the next.
type Step struct {
	Removed []*Block // newest first
	Added   []*Block // oldest first
	// Skipped says that Added is one block, and that those before it were passed over. Final says that no reorg can reach it.
	Skipped, Final bool
}

// Last is the block that the step ends at.
func (s Step) Last() *Block { return s.Added[len(s.Added)-1] }

// Cursor is one reader's place on the chain. It is not safe for concurrent use.
type Cursor struct {
	// MaySkip lets a step pass over blocks, for a reader that can take them as a range.
	MaySkip bool

	f   *Follower
	lag Lag
	// target is the block that lag gave for the head whose hash is targetFor.
	target    *Block
	targetFor common.Hash
	trail     []*Block // the chain as the reader knows it; the first may lack its Parent
	// resumed says that the reader also knows the blocks before its first, which must then be found to be taken back.
	resumed bool
	// noSkipTo is the block up to which only final blocks are skipped.
	noSkipTo uint64
	// final is the last block that was skipped to. It, and those before it, cannot be taken back.
	final uint64
}

// Join returns a cursor at the newest block that the lag allows.
func (f *Follower) Join(ctx context.Context, lag Lag) (*Cursor, error) {
	head, err := f.chain.Latest(ctx)
	if err != nil {
		return nil, err
	}
	f.join(head)
	c := &Cursor{f: f, lag: lag}
	first, err := c.targetAt(ctx, head)
	if err != nil {
		f.leave()
		return nil, err
	}
	c.trail = []*Block{first}
	return c, nil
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
	b, err := AtOrBefore(ctx, c.f.chain, number)
	if err == nil {
		c.trail = []*Block{b}
	}
	return err
}

// AtOrBefore returns the block of a number or, if the chain skips that, the last before it.
func AtOrBefore(ctx context.Context, chain Chain, number uint64) (*Block, error) {
	const step, maxSkipped = 8, 64
	blocks, err := chain.ByNumber(ctx, number, number)
	for above := number; maySkip(ctx, err) && above > 0 && number-above < maxSkipped; above -= min(above, step) {
		blocks, _ = chain.ByNumber(ctx, above-min(above, step), above-1)
		if len(blocks) > 0 {
			return blocks[len(blocks)-1], nil
		}
	}
	if err != nil {
		return nil, err
	}
	return blocks[0], nil
}

// maySkip reports an error with which a node may say that the chain has no block of that number.
func maySkip(ctx context.Context, err error) bool {
	_, fromNode := errors.AsType[rpc.Error](err)
	return ctx.Err() == nil && (fromNode && !errors.Is(err, rotation.ErrUnavailable) || errors.Is(err, ethereum.NotFound))
}

// Resume moves a new cursor to a block that an earlier reader had, on whichever branch.
func (c *Cursor) Resume(number uint64, hash common.Hash) {
	c.trail, c.resumed = []*Block{{Number: number, Hash: hash}}, true
}

// Continue moves a new cursor to the end of the blocks that its reader has had, oldest first.
func (c *Cursor) Continue(trail []*Block) { c.trail = trail }

// Next waits for the chain to move on, and returns the way there. The cursor stays where it is until Commit.
func (c *Cursor) Next(ctx context.Context) (Step, error) {
	for {
		// A shorter chain is far more often a node that lags than a reorg.
		head, moved := c.f.newest()
		target, err := c.targetAt(ctx, head)
		if err != nil {
			return Step{}, err
		}
		if tip := c.Tip(); target.Number >= tip.Number && target.Hash != tip.Hash {
			step, err := c.toward(ctx, target, head.Number)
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
func (c *Cursor) Refresh() { c.f.Refresh() }

// Commit takes the step.
func (c *Cursor) Commit(s Step) {
	c.trail = c.trail[:len(c.trail)-len(s.Removed)]
	if s.Final {
		c.trail, c.final = nil, s.Last().Number
	}
	for _, b := range s.Added {
		c.trail = append(c.trail, &Block{Number: b.Number, Hash: b.Hash, Parent: b.Parent})
	}
	// One block at or below the window stays, for a reorg to join at.
	inWindow := slices.IndexFunc(c.trail, func(b *Block) bool { return b.Number+Window > s.Last().Number })
	c.trail = slices.Delete(c.trail, 0, max(inWindow-1, 0))
}

// Keep adds a block that a step passes over to the chain as the reader knows it, so that
// a reorg can take it back. Call it in the order of the blocks, and just before that step's Commit.
func (c *Cursor) Keep(number uint64, hash common.Hash) {
	c.trail = append(c.trail, &Block{Number: number, Hash: hash})
}

// skip returns a step over many blocks, or none if the cursor's tip has left the chain.
func (c *Cursor) skip(ctx context.Context, target *Block, head uint64) (Step, error) {
	tip := c.Tip()
	step := Step{Skipped: true, Final: head-tip.Number > Window+skipFrom}
	if !step.Final && tip.Number < c.noSkipTo {
		return Step{}, nil
	}
	last := min(target.Number, head-skipMargin)
	if step.Final {
		last = min(last, head-Window)
	}
	ends, err := background.Map(ctx, []uint64{tip.Number, last}, func(ctx context.Context, number uint64) (*Block, error) {
		return AtOrBefore(ctx, c.f.chain, number)
	})
	if err != nil || ends[0].Hash != tip.Hash || ends[1].Number <= tip.Number {
		return Step{}, err
	}
	step.Added = ends[1:]
	return step, nil
}

// StepThrough has the blocks up to a number taken one by one, unless they become final.
func (c *Cursor) StepThrough(number uint64) { c.noSkipTo = number }

// Holds reports whether a block is still on the chain.
func (c *Cursor) Holds(ctx context.Context, b *Block) (bool, error) {
	now, err := AtOrBefore(ctx, c.f.chain, b.Number)
	return err == nil && now.Hash == b.Hash, err
}

// toward finds the step from the cursor's tip to head, or to a block on the way if head is far off.
// Newest is the number of the chain's own head, which is higher if the cursor lags.
func (c *Cursor) toward(ctx context.Context, head *Block, newest uint64) (Step, error) {
	tip := c.Tip()
	distance := head.Number - tip.Number
	if distance <= nearby {
		return c.stepTo(ctx, head, nil)
	}
	if c.MaySkip && distance >= skipFrom {
		if step, err := c.skip(ctx, head, newest); err != nil || step.Skipped {
			return step, err
		}
	}
	last := min(tip.Number+stride, head.Number-1)
	blocks, err := c.f.chain.ByNumber(ctx, tip.Number+1, last)
	switch {
	case maySkip(ctx, err) && distance <= Window: // the chain may skip them all
		return c.stepTo(ctx, head, nil)
	case err != nil:
		return Step{}, err
	case last < head.Number-1:
		return c.stepTo(ctx, blocks[len(blocks)-1], blocks)
	}
	return c.stepTo(ctx, head, blocks)
}

// stepTo follows parents from target back to the trail. Fetched holds blocks that it may meet on the way.
func (c *Cursor) stepTo(ctx context.Context, target *Block, fetched []*Block) (Step, error) {
	var step Step
	for b := target; ; {
		step.Added = append(step.Added, b)
		kept, joined, err := c.joins(ctx, b)
		if err != nil {
			return Step{}, err
		}
		if joined {
			step.Removed = slices.Clone(c.trail[kept:])
			slices.Reverse(step.Removed)
			slices.Reverse(step.Added)
			return step, nil
		}
		parent, err := c.byHash(ctx, b.Parent, fetched)
		if err != nil {
			return Step{}, err
		}
		if parent.Number >= b.Number {
			return Step{}, errUnlinked
		}
		b = parent
	}
}

// joins reports whether b's parent is on the trail, which it follows further back if need be.
// Kept is then the length of the trail up to that parent.
func (c *Cursor) joins(ctx context.Context, b *Block) (kept int, joined bool, err error) {
	tip := c.Tip()
	if b.Number <= c.final || b.Number+Window <= tip.Number && b.Number <= c.trail[0].Number {
		return 0, false, fmt.Errorf("%w more than %d blocks deep, below block %d", ErrReorg, Window, tip.Number)
	}
	for b.Number <= c.trail[0].Number {
		oldest := c.trail[0]
		if oldest.Parent == (common.Hash{}) {
			oldest, err = c.byHash(ctx, oldest.Hash, nil)
		}
		switch lost := errors.Is(err, ethereum.NotFound); {
		case lost && c.resumed:
			return 0, false, fmt.Errorf("%w: block %d (%s) is no longer on it, and no endpoint has that block", ErrReorg, b.Number, c.trail[0].Hash)
		case lost: // the reader has had nothing from there
			return 0, true, nil
		case err != nil:
			return 0, false, err
		case oldest.Number == 0:
			return 0, false, fmt.Errorf("%w: its first block has changed", ErrReorg)
		}
		// The parent's number is a guess until it is fetched, as the chain may skip some.
		c.trail[0] = oldest
		c.trail = slices.Insert(c.trail, 0, &Block{Number: oldest.Number - 1, Hash: oldest.Parent})
	}
	at := slices.IndexFunc(c.trail, func(known *Block) bool { return known.Hash == b.Parent })
	return at + 1, at >= 0, nil
}

func (c *Cursor) byHash(ctx context.Context, hash common.Hash, fetched []*Block) (*Block, error) {
	if at := slices.IndexFunc(fetched, func(b *Block) bool { return b.Hash == hash }); at >= 0 {
		return fetched[at], nil
	}
	if b, ok := c.f.known.Get(hash); ok {
		return b, nil
	}
	b, err := c.f.chain.ByHash(ctx, hash)
	if err == nil {
		c.f.known.Add(hash, b) // so that a step which fails later need not fetch it again
	}
	return b, err
}
