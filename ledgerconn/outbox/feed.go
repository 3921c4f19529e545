package outbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// Change is one step in the life of an entry: a new State, a new block, or a change of Held or Final.
// Its fields are those of the entry just after that step. [Outbox.Get] has the entry as it is now, with its receipt.
type Change struct {
	// Cursor is its place in the feed. Cursors grow, and are not consecutive.
	Cursor uint64
	At     time.Time
	Key    string
	Chain  string
	From   common.Address
	// Previous is the state before it, or empty if the entry has just been submitted.
	State, Previous State
	Reason          string
	Held, Final     bool
	// Reorged says that the entry's block has left the chain. Take back what you did when it was mined.
	Reorged bool
	// Hash, Block, BlockHash and Fee are set if it is Mined or Reverted.
	Hash      common.Hash
	Block     uint64
	BlockHash common.Hash
	Fee       *big.Int
}

// feedPage bounds the changes that are read at a time.
const feedPage = 256

// Feed yields every change of every entry in order, and then waits for more. It begins
// after the change with that cursor or, with 0, at the oldest that is kept.
//
// Changes are on disk with their entries, so none is missed across a restart: save the Cursor of each that you have dealt
// with, and pass it the next time. The feed ends with an error: that of ctx, [ErrClosed], [ErrCursor], or one of the file. It waits out a database that is down.
func (o *Outbox) Feed(ctx context.Context, after uint64) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		for cursor := after; ; {
			page, err := o.Changes(ctx, cursor)
			if errors.Is(err, ErrUnavailable) && background.Sleep(ctx, reportEvery) {
				continue
			}
			if ctx.Err() != nil {
				err = fmt.Errorf("outbox: %w", ctx.Err())
			}
			if err != nil {
				yield(Change{}, err)
				return
			}
			for _, c := range page {
				if !yield(c, nil) {
					return
				}
				cursor = c.Cursor
			}
		}
	}
}

// Changes is Feed for one page at a time. If nothing has changed after the
// cursor, it waits until something has, or returns an empty page once ctx has ended.
func (o *Outbox) Changes(ctx context.Context, after uint64) ([]Change, error) {
	changed, stop := o.subscribe(anyKey)
	defer stop()
	for {
		saved, err := o.store.Changes(o.stopping, after, feedPage)
		if o.stopping.Err() != nil {
			err = ErrClosed
		}
		if err != nil {
			return nil, fmt.Errorf("outbox: %w", err)
		}
		var page []Change
		for _, c := range saved {
			page = append(page, changeOf(c))
		}
		if len(page) > 0 {
			return page, nil
		}
		select {
		case <-changed:
		case <-o.stopping.Done():
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// Cursor returns that of the newest change, after which a feed has only what is yet to happen.
func (o *Outbox) Cursor() (uint64, error) { return o.store.LastCursor(context.Background()) }

func changeOf(saved store.Change) Change {
	c := Change{
		Cursor: saved.Cursor, At: saved.At, Key: saved.Key, Chain: saved.Chain, From: saved.From,
		State: State(saved.State), Previous: State(saved.Previous), Reason: saved.Reason,
		Held: saved.Held, Final: saved.Final, Reorged: saved.Reorged, Fee: saved.Fee,
	}
	if in := saved.Inclusion; c.State == Mined || c.State == Reverted {
		c.Hash, c.Block, c.BlockHash = in.Hash, in.Block, in.BlockHash
	}
	return c
}
