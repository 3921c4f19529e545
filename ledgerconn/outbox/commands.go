package outbox

import (
	"context"
	"fmt"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Resend lets the saved bytes of an entry that is in doubt or pending go out
// once more, whatever the policy. They go to another endpoint if there is one.
func (o *Outbox) Resend(key string) error {
	return o.command(key, func(ctx context.Context, q *txmgr.Queue) error { return q.Resend(ctx, key) })
}

// Cancel gives up on an entry. One that is queued ends as Rejected. One that has
// been sent is raced by an empty transaction with its nonce, and ends as Replaced
// if that wins: Wait tells.
func (o *Outbox) Cancel(key string) error {
	return o.command(key, func(ctx context.Context, q *txmgr.Queue) error { return q.Cancel(ctx, key) })
}

// Retry queues again an entry that provably was not paid: one that is Final, and
// Rejected, Replaced, Expired or Reverted. It goes ahead of later entries, and has
// no Expiry. Retry does nothing to a queued entry, and refuses any that may have been paid.
func (o *Outbox) Retry(key string) error {
	return o.command(key, func(ctx context.Context, q *txmgr.Queue) error { return q.Retry(ctx, key) })
}

// Resolve takes your word on whether an entry was paid, where the outbox cannot tell:
// for one that is Held, and for one that ended unpaid under file format 1. Check the chain first.
//
// If it was paid, it ends as Mined. If not, a queued entry is sent in its turn, and any other can be retried.
func (o *Outbox) Resolve(key string, paid bool) error {
	return o.command(key, func(ctx context.Context, q *txmgr.Queue) error { return q.Resolve(ctx, key, paid) })
}

// command runs f with the queue of the entry's account.
func (o *Outbox) command(key string, f func(context.Context, *txmgr.Queue) error) error {
	ctx := context.Background()
	e, err := o.store.Get(ctx, key)
	if err == nil && o.chains[e.Chain] == nil {
		err = fmt.Errorf("the Conn has no chain %q", e.Chain)
	}
	if err == nil {
		err = o.withQueue(ctx, e.Account, func(q *txmgr.Queue) error { return f(ctx, q) })
	}
	if err != nil {
		return o.explain(key, err)
	}
	return nil
}
