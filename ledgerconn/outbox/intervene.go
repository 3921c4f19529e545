package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

const byCaller = "it was cancelled"

// Resend lets the saved bytes of an entry that is in doubt go out once more,
// whatever the policy. That happens after the next lookup finds nothing.
func (o *Outbox) Resend(key string) error {
	r, err := o.change(key, func(r *record) error {
		if r.Released = true; r.State != InDoubt {
			return fmt.Errorf("it is %s, not in doubt", r.State)
		}
		return nil
	})
	if err != nil {
		return o.explain(key, err)
	}
	signal(o.workers[r.Chain].kick)
	return nil
}

// Cancel gives up on an entry. One that is queued ends as Rejected. One that has
// been sent is raced by an empty transaction with its nonce, and ends as Replaced
// if that wins: Wait tells.
func (o *Outbox) Cancel(key string) error {
	r, err := o.change(key, func(r *record) error {
		switch {
		case r.State.Ended():
			return fmt.Errorf("it is already %s", r.State)
		case r.State == Queued:
			r.end(Rejected, byCaller)
		case o.accounts[r.From].Signer == nil:
			return errors.New("it has been sent, and its account is not among the Config's")
		default:
			r.Cancelled, r.Reason = true, byCaller
		}
		return nil
	})
	if err != nil {
		return o.explain(key, err)
	}
	o.workers[r.Chain].looks.Delete(key)
	signal(o.workers[r.Chain].kick)
	return nil
}

// withdraw cancels an entry that can still be mined, and that would hold up its account for ever.
func (l lane) withdraw(r *record, reason string) error {
	_, err := l.change(r.Key, func(r *record) error {
		r.Cancelled, r.Reason = true, reason
		return nil
	})
	l.looks.Delete(r.Key)
	return err
}

func (l lane) cancel(ctx context.Context, r *record, p *ledgerconn.Pending) error {
	_, err := l.send(ctx, r, func(ctx context.Context) error {
		_, err := p.Cancel(ctx, l.accounts[l.account].Signer)
		return err
	})
	if err != nil {
		return fmt.Errorf("cancelling entry %q: %w", r.Key, err)
	}
	return nil
}
