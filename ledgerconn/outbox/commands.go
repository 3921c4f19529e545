package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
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
// no Expiry or Deadline. Retry does nothing to a queued entry, and refuses any that may have been paid.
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

// SpeedUp replaces the transaction of an entry that is in doubt or pending, and those ahead of it, whatever the
// Raise policy. The new ones are priced as Urgent, at least a quarter higher, and at most at the chain's MaxFee.
// It returns once that is decided. If it then cannot be done, the entry's Reason says why.
func (o *Outbox) SpeedUp(key string) error {
	return o.command(key, func(ctx context.Context, q *txmgr.Queue) error { return q.SpeedUp(ctx, key) })
}

// Pause keeps the queued entries of the accounts on a chain from being sent, until Resume, and across restarts. Without accounts
// it applies to the whole chain, and so to accounts that are added later. Entries that have been sent are seen to their end, and Submit still works.
func (o *Outbox) Pause(chain string, accounts ...common.Address) error {
	return o.setPaused(chain, accounts, true)
}

// Resume undoes a Pause of those accounts or, without accounts, every Pause on the chain.
func (o *Outbox) Resume(chain string, accounts ...common.Address) error {
	return o.setPaused(chain, accounts, false)
}

func (o *Outbox) setPaused(chain string, accounts []common.Address, paused bool) error {
	ctx, c := context.Background(), o.chains[chain]
	if c == nil {
		return fmt.Errorf("outbox: the Conn has no chain %.40q", chain)
	}
	for _, account := range accounts {
		if _, known := o.signers[account]; !known {
			return fmt.Errorf("outbox: %s is not among the Config's Accounts", account)
		}
	}
	if len(accounts) == 0 {
		if err := c.setPaused(ctx, paused); err != nil {
			return fmt.Errorf("outbox: chain %s: %w", chain, err)
		}
		if !paused {
			accounts = slices.Collect(maps.Keys(o.signers))
		}
	}
	for _, account := range accounts {
		err := o.withQueue(ctx, store.Account{Chain: chain, From: account}, func(q *txmgr.Queue) error { return q.SetPaused(ctx, paused) })
		if err != nil {
			return fmt.Errorf("outbox: account %s: %w", account, err)
		}
	}
	return nil
}

// maxChases bounds the times that a command follows an entry which moves to another account of its pool.
const maxChases = 4

// command runs f with the queue of the entry's account.
func (o *Outbox) command(key string, f func(context.Context, *txmgr.Queue) error) error {
	ctx := context.Background()
	for chases := 0; ; chases++ {
		e, err := o.store.Get(ctx, key)
		if err == nil && o.chains[e.Chain] == nil {
			err = fmt.Errorf("the Conn has no chain %q", e.Chain)
		}
		if err == nil {
			err = o.withQueue(ctx, e.Account, func(q *txmgr.Queue) error { return f(ctx, q) })
		}
		moved := e.Pool != "" && (errors.Is(err, ErrUnknownKey) || errors.Is(err, txmgr.ErrConflict))
		if err == nil {
			return nil
		} else if !moved || chases == maxChases {
			return o.explain(key, err)
		}
	}
}
