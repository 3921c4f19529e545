package outbox

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Status is a snapshot of one chain's entries.
type Status struct {
	Chain string
	// Outage says since when the chain has been out of reach, and why; nil if it is not.
	Outage *rotation.Outage
	// Problem is what last held the sending up, if it still does.
	Problem error
	Queued  int
	// InFlight counts the entries that are Pending or InDoubt.
	InFlight int
}

// Status returns a snapshot of each chain. It sends nothing.
func (o *Outbox) Status() []Status {
	var all []Status
	for _, name := range slices.Sorted(maps.Keys(o.workers)) {
		w := o.workers[name]
		s := Status{Chain: name, Outage: w.chain.Provider.Status().Outage}
		if problem := w.problem.Load(); problem != nil {
			s.Problem = *problem
		}
		if err := o.store.View(func(tx store.Tx) error {
			s.Queued, s.InFlight = int(tx.Number(numbers, countKey(queued, name))), int(tx.Number(numbers, countKey(flying, name)))
			return nil
		}); err != nil {
			s.Problem = err
		}
		all = append(all, s)
	}
	return all
}

// Entries yields every entry: those in flight, then the queued, then those that have ended.
// One that changes its state meanwhile can be left out, or come twice.
func (o *Outbox) Entries() iter.Seq2[Entry, error] { return list(o.store) }

// Read is Entries for a file that no Outbox has open. It changes nothing.
func Read(path string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		s, err := store.Open(path, format, true)
		if err != nil {
			yield(Entry{}, fmt.Errorf("outbox %s: %w", path, err))
			return
		}
		defer s.Close()
		list(s)(yield)
	}
}

// list yields between transactions, as one that stayed open could hold up every write.
func list(s *store.Store) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, index := range []string{flying, queued, landed, finished} {
			for after, page := []byte(nil), []Entry(nil); after == nil || len(page) == maxAtOnce; {
				page = page[:0]
				err := s.View(func(tx store.Tx) error {
					for place, key := range tx.From(index, nil, after) {
						r, err := load(tx, key)
						if err != nil {
							return err
						}
						if page, after = append(page, r.entry()), append(slices.Clone(place), 0); len(page) == maxAtOnce {
							break
						}
					}
					return nil
				})
				if err != nil {
					yield(Entry{}, err)
				}
				if err != nil || slices.ContainsFunc(page, func(e Entry) bool { return !yield(e, nil) }) {
					return
				}
				if len(page) == 0 {
					break
				}
			}
		}
	}
}
