package outbox

import (
	"context"
	"fmt"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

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
// with, and pass it the next time. The feed ends with an error: that of ctx, [ErrClosed], [ErrCursor], or one of the file.
func (o *Outbox) Feed(ctx context.Context, after uint64) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		changed, stop := o.subscribe(anyKey)
		defer stop()
		for cursor := after; ; {
			page, err := o.store.Changes(ctx, cursor, feedPage)
			if o.stopping.Err() != nil {
				err = ErrClosed
			}
			if err != nil {
				yield(Change{}, fmt.Errorf("outbox: %w", err))
				return
			}
			for _, c := range page {
				if !yield(changeOf(c), nil) {
					return
				}
				cursor = c.Cursor
			}
			if len(page) < feedPage {
				select {
				case <-changed:
				case <-ctx.Done():
				case <-o.stopping.Done():
				}
			}
		}
	}
}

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
