package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	errExpired = errors.New("its expiry passed before it could be sent")
	errEnded   = errors.New("it expired or was cancelled meanwhile")
)

// afterEarlier starts the reason of an entry that is tried again once those before it are mined.
const afterEarlier = "it waits for earlier entries to be mined, as the chain refuses it for now: "

// drain sends the account's queued entries in order, while there is room.
func (l lane) drain(ctx context.Context, ahead flight) error {
	// Bounded, so that an account whose entries are all refused does not keep the others waiting.
	for range 2 * maxFlying {
		next, err := firstOf(l.store, queued, l.prefix, 1, nil)
		switch {
		case err != nil || len(next) == 0 || ahead.moving && (len(ahead.unmined) >= maxFlying || strings.HasPrefix(next[0].Reason, afterEarlier)):
			return err
		case ahead.doubt != nil:
			return l.note(next[0], Queued, fmt.Sprintf("it waits for entry %q, which is in doubt", ahead.doubt.Key))
		}
		r := next[0]
		if holder := ahead.holderOf(r); holder != nil {
			if err := l.finish(r, Rejected, fmt.Sprintf("its nonce is that of entry %q", holder.Key)); err != nil {
				return err
			}
			continue
		}
		left, err := l.first(ctx, r)
		switch {
		case left && err == nil:
			ahead.unmined, ahead.moving = append(ahead.unmined, r), true
		case left: // the next round looks it up
			signal(l.kick)
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errEnded):
			err = l.finish(r, Expired, errExpired.Error())
		case !refusedByChain(err, r.Given == nil):
			return cmp.Or(l.note(r, Queued, brief(err)), err)
		case ahead.moving: // it may depend on them, as a swap does on its approval
			return l.note(r, Queued, afterEarlier+brief(err))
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

// refusedByChain tells a lasting verdict on the transaction from any other failure.
func refusedByChain(err error, signedAfresh bool) bool {
	_, gaveUp := errors.AsType[*rotation.Error](err)
	_, estimating := errors.AsType[fees.EstimateError](err)
	switch class := provider.ClassOf(err); {
	case gaveUp:
		return false
	case errors.Is(err, ledgerconn.ErrReverted), errors.Is(err, provider.ErrWrongChain):
		return true
	case estimating || provider.OutcomeOf(err) == provider.Rejected:
		return (class == rotation.Answer || class == rotation.TooLarge) && !dialect.Passing(err.Error(), signedAfresh)
	}
	return false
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
