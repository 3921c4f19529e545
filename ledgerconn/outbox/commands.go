package outbox

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// Resend lets the saved bytes of an entry that is in doubt or pending go out
// once more, whatever the policy. They go to another endpoint if there is one.
func (o *Outbox) Resend(key string) error { return o.Do(ActionResend, key) }

// Cancel gives up on an entry. One that is queued ends as Rejected. One that has
// been sent is raced by an empty transaction with its nonce, and ends as Replaced
// if that wins: Wait tells.
func (o *Outbox) Cancel(key string) error { return o.Do(ActionCancel, key) }

// Retry queues again an entry that provably was not paid: one that is Final, and
// Rejected, Replaced, Expired or Reverted. It goes ahead of later entries, and has
// no Expiry or Deadline. Retry does nothing to a queued entry, and refuses any that may have been paid.
func (o *Outbox) Retry(key string) error { return o.Do(ActionRetry, key) }

// Resolve takes your word on whether an entry was paid, where the outbox cannot tell:
// for one that is Held, and for one that ended unpaid under file format 1. Check the chain first.
//
// If it was paid, it ends as Mined. If not, a queued entry is sent in its turn, and any other can be retried.
func (o *Outbox) Resolve(key string, paid bool) error {
	if paid {
		return o.Do(ActionResolvePaid, key)
	}
	return o.Do(ActionResolveUnpaid, key)
}

// SpeedUp replaces the transaction of an entry that is in doubt or pending, and those ahead of it, whatever the
// Raise policy. The new ones are priced as Urgent, at least a quarter higher, and at most at the chain's MaxFee.
// It returns once that is decided. If it then cannot be done, the entry's Reason says why.
func (o *Outbox) SpeedUp(key string) error { return o.Do(ActionSpeedUp, key) }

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
		return fmt.Errorf("outbox: %w", unknownChain(chain))
	}
	for _, account := range accounts {
		if _, known := o.signers[account]; !known {
			return fmt.Errorf("outbox: %w", unknownAccount(account))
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
	action := actionResume
	if paused {
		action = actionPause
	}
	for _, account := range accounts {
		if err := o.command(ctx, store.Account{Chain: chain, From: account}, action, ""); err != nil {
			return fmt.Errorf("outbox: account %s: %w", account, err)
		}
	}
	return nil
}
