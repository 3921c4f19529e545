package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errExpired = errors.New("its expiry passed before it could be sent")

// drain sends the account's queued entries in order, while there is room. Doubt is an entry that they must wait for.
func (l lane) drain(ctx context.Context, unmined int, doubt *record) error {
	// Bounded, so that an account whose entries are all refused does not keep the others waiting.
	for range 2 * maxFlying {
		next, err := firstOf(l.store, queued, l.prefix, 1, nil)
		switch {
		case err != nil || len(next) == 0 || unmined >= maxFlying:
			return err
		case doubt != nil:
			return l.note(next[0], Queued, fmt.Sprintf("it waits for entry %q, which is in doubt", doubt.Key))
		}
		r := next[0]
		left, err := l.first(ctx, r)
		switch {
		case left && err == nil:
			unmined++
			continue
		case left: // the next round looks it up
			signal(l.kick)
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case r.overdue():
			err = l.finish(r, Expired, errExpired.Error())
		case !refusedByChain(err) || !errors.Is(err, ledgerconn.ErrReverted) && dialect.Passing(err.Error(), r.Given == nil):
			return cmp.Or(l.note(r, Queued, brief(err)), err)
		case unmined > 0: // it may depend on them, as a swap does on its approval
			return nil
		default:
			err = l.finish(r, Rejected, err.Error())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// brief leaves out the account of attempts, whose times would make each failure news.
func brief(err error) string {
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok && gaveUp.Cause != nil {
		return fmt.Sprintf("%s: %v", gaveUp.Class, gaveUp.Cause)
	} else if write, ok := errors.AsType[*provider.WriteError](err); ok && write.Outcome == provider.Rejected {
		return fmt.Sprintf("%s: %v", write.Class, write.Err)
	}
	return err.Error()
}

// refusedByChain tells a verdict on the transaction from a failure of the way to the chain.
func refusedByChain(err error) bool {
	if _, gaveUp := errors.AsType[*rotation.Error](err); gaveUp {
		return false
	}
	verdicts := []provider.Class{rotation.Answer, rotation.Unrecognized, rotation.TooLarge}
	return errors.Is(err, ledgerconn.ErrReverted) || errors.Is(err, provider.ErrWrongChain) ||
		errors.Is(err, ledgerconn.ErrRPC) && slices.Contains(verdicts, provider.ClassOf(err))
}

// finish ends an entry that is still in the state that r has.
func (o *Outbox) finish(r *record, state State, reason string) error {
	_, err := o.change(r.Key, func(now *record) error {
		if now.State == r.State {
			now.end(state, reason)
		}
		return nil
	})
	return err
}

// first makes an entry's first send.
func (l lane) first(ctx context.Context, r *record) (left bool, err error) {
	return l.send(ctx, r, func(ctx context.Context) error {
		if !r.Expiry.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, r.Expiry)
			defer cancel()
		}
		var err error
		if r.Given != nil {
			_, err = l.chain.Ledger.SendSigned(ctx, r.Given.tx)
		} else {
			from := ledgerconn.Account{Address: r.From, Signer: l.accounts[r.From].Signer}
			_, err = l.chain.Ledger.Send(ctx, from, ledgerconn.Tx{To: r.To, Value: r.Value.ToInt(), Data: r.Data, Gas: r.Gas})
		}
		return err
	})
}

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
		if j.saved.Load() == nil {
			cancel()
		}
	})()
	err = do(track.WithJournal(sending, j))
	saved := j.saved.Load()
	if saved == nil {
		return false, err
	}
	if *r = *saved; err == nil {
		err = l.note(r, Pending, "")
	}
	return true, err
}

// journal writes one send of one entry.
type journal struct {
	lane
	before record
	floor  uint64
	saved  atomic.Pointer[record] // set while the file says that the transaction may have left
}

func (j *journal) Floor() uint64 { return j.floor }

func (j *journal) Leaving(tx *types.Transaction) error {
	saved, err := j.change(j.before.Key, func(r *record) error {
		if r.State.Ended() || r.State == Queued && r.overdue() {
			return errExpired
		}
		if r.SentAt = time.Now(); !slices.Contains(r.hashes(), tx.Hash()) {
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

func (j *journal) Stayed(*types.Transaction) error {
	_, err := j.change(j.before.Key, func(r *record) error {
		*r = j.before
		r.Released = false
		return nil
	})
	if err == nil {
		j.saved.Store(nil)
	}
	return err
}
