package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/core/types"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
)

// send is the way of every send. It reports whether the transaction may have arrived, and updates r.
func (l lane) send(ctx context.Context, r *record, do func(context.Context) error) (left bool, err error) {
	j := &journal{lane: l, ctx: ctx, before: *r}
	if j.floor, err = l.number(floorKey(l.prefix)); err == nil {
		err = l.pace.Wait(ctx)
	}
	if err != nil {
		return false, err
	}
	// Once the bytes are saved, ending the send early would leave them in doubt.
	sending, cancel := context.WithCancel(l.aborted)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if !j.saving.Load() {
			cancel()
		}
	})()
	err = do(track.WithJournal(sending, j))
	saved := j.saved.Load()
	if saved == nil {
		return false, err
	}
	if errors.Is(err, errArrived) {
		_, err = l.track(saved)
	}
	if *r = *saved; err == nil && !j.before.Cancelled {
		err = l.note(r, Pending, "")
	}
	return true, err
}

// journal writes one send of one entry.
type journal struct {
	lane
	ctx    context.Context
	before record
	floor  uint64
	saving atomic.Bool
	saved  atomic.Pointer[record] // set while the file says that the transaction may have left
}

func (j *journal) Floor() uint64 { return j.floor }

// maxRefused bounds record.Refused.
const maxRefused = 8

var errArrived = errors.New("an earlier send arrived after all")

// Leaving does not take a refusal on trust. Had the endpoint passed those bytes
// on, that is what moved the nonce, and a transaction with the next would pay twice.
func (j *journal) Leaving(tx *types.Transaction) error {
	refused := j.before.Refused
	if len(refused) == 0 || refused[0].tx.Nonce() == tx.Nonce() {
		return j.save(tx)
	}
	var (
		lookups errgroup.Group
		arrived atomic.Pointer[types.Transaction]
	)
	for _, s := range refused {
		lookups.Go(func() error {
			outcome, err := j.chain.Provider.Lookup(j.ctx, s.tx.Hash())
			if outcome == provider.Accepted {
				arrived.Store(s.tx)
			}
			return err
		})
	}
	if err := cmp.Or(lookups.Wait(), j.ctx.Err()); arrived.Load() != nil {
		return cmp.Or(j.save(arrived.Load()), errArrived)
	} else if err != nil {
		return err
	}
	j.before.Refused = nil
	return j.save(tx)
}

func (j *journal) save(tx *types.Transaction) error {
	j.saving.Store(true)
	saved, err := j.change(j.before.Key, func(r *record) error {
		if r.State.Ended() || r.State == Queued && r.overdue() {
			return errEnded
		}
		if j.before.Cancelled {
			r.Cancellation = &signed{tx}
			return nil
		}
		if len(j.before.Refused) > 0 { // if one of them is mined after all, the entry is paid
			r.Variants, r.SignedAt = slices.Clone(j.before.Refused), time.Now()
		}
		if r.SentAt, r.Refused = time.Now(), nil; !slices.Contains(r.hashes(), tx.Hash()) {
			r.Variants, r.SignedAt = append(r.Variants, &signed{tx}), r.SentAt
		}
		if r.State == Queued {
			r.State = InDoubt
		}
		r.Sends, r.Released, r.Reason = r.Sends+1, false, ""
		return nil
	})
	j.saved.Store(saved)
	return err
}

func (j *journal) Stayed(tx *types.Transaction, refused bool) error {
	_, err := j.change(j.before.Key, func(r *record) error {
		cancelled := r.Cancelled
		*r = j.before
		switch r.Released = false; {
		case r.State != Queued:
			r.Cancelled = cancelled
		case cancelled:
			r.end(Rejected, byCaller)
		case refused:
			others := slices.DeleteFunc(slices.Clone(r.Refused), func(s *signed) bool { return s.tx.Hash() == tx.Hash() })
			r.Refused = slices.Concat(others[max(len(others)-maxRefused+1, 0):], []*signed{{tx}})
		}
		return nil
	})
	if err == nil {
		j.saved.Store(nil)
	}
	return err
}
