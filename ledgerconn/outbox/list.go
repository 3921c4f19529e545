package outbox

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Entries yields every entry: those in flight, then the queued, then those that have ended.
// One that changes its state meanwhile can be left out, or come twice.
func (o *Outbox) Entries() iter.Seq2[Entry, error] { return list(o.store) }

// maxPage bounds a page of List.
const maxPage = 1000

// Page is a part of the entries, in the order in which they were submitted.
type Page struct {
	Entries []Entry
	// Next is what to pass as after for the next page, or 0 if this is the last.
	Next uint64
}

// List returns up to limit entries that are in any of the states or, without states, in any state. Begin with an after
// of 0. The limit is at most 1,000, and a page of large entries is shorter.
func (o *Outbox) List(after uint64, limit int, states ...State) (Page, error) {
	wanted := store.States
	if len(states) > 0 {
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(s txmgr.State) bool { return !slices.Contains(states, State(s)) })
	}
	found, more, err := o.store.List(context.Background(), wanted, min(after, math.MaxInt64), min(max(limit, 1), maxPage))
	if err != nil {
		return Page{}, fmt.Errorf("outbox: %w", err)
	}
	var page Page
	for _, saved := range found {
		page.Entries = append(page.Entries, entryOf(saved))
	}
	if more {
		page.Next = found[len(found)-1].Sequence
	}
	return page, nil
}

func list(s store.Store) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for saved, err := range s.All(context.Background()) {
			if err != nil {
				yield(Entry{}, err)
				return
			}
			if !yield(entryOf(saved), nil) {
				return
			}
		}
	}
}
