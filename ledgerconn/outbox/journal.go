package outbox

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
)

// send is the way of every send. It reports whether the transaction may have arrived, and updates r.
func (l lane) send(ctx context.Context, r *record, do func(context.Context) error) (left bool, err error) {
	j := &journal{lane: l, before: *r}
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
	if *r = *saved; err == nil && !j.before.Cancelled {
		err = l.note(r, Pending, "")
	}
	return true, err
}

// journal writes one send of one entry.
type journal struct {
	lane
	before record
	floor  uint64
	saving atomic.Bool
	saved  atomic.Pointer[record] // set while the file says that the transaction may have left
}

func (j *journal) Floor() uint64 { return j.floor }

func (j *journal) Leaving(tx *types.Transaction) error {
	j.saving.Store(true)
	saved, err := j.change(j.before.Key, func(r *record) error {
		if r.State.Ended() || r.State == Queued && r.overdue() {
			return errEnded
		}
		if j.before.Cancelled {
			r.Cancellation = &signed{tx}
			return nil
		}
		if r.Refused != nil && r.Refused.tx.Nonce() == tx.Nonce() { // if it is mined after all, the entry is paid
			r.Variants, r.SignedAt = append(r.Variants, r.Refused), time.Now()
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
			r.Refused = &signed{tx}
		}
		return nil
	})
	if err == nil {
		j.saved.Store(nil)
	}
	return err
}
