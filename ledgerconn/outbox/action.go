package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Action is something that an operator does to an entry, for a program that takes it as data.
type Action string

// The actions. Each does what the method of that name does.
const (
	ActionCancel        Action = "cancel"
	ActionRetry         Action = "retry"
	ActionResend        Action = "resend"
	ActionSpeedUp       Action = "speed-up"
	ActionResolvePaid   Action = "resolve-paid"
	ActionResolveUnpaid Action = "resolve-unpaid"
)

// The actions on an account, as replicas pass them to each other.
const (
	actionPause  Action = "pause"
	actionResume Action = "resume"
)

func (a Action) apply(ctx context.Context, q *txmgr.Queue, key string) error {
	switch {
	case a == ActionCancel:
		return q.Cancel(ctx, key)
	case a == ActionRetry:
		return q.Retry(ctx, key)
	case a == ActionResend:
		return q.Resend(ctx, key)
	case a == ActionSpeedUp:
		return q.SpeedUp(ctx, key)
	case a == ActionResolvePaid, a == ActionResolveUnpaid:
		return q.Resolve(ctx, key, a == ActionResolvePaid)
	case key == "" && (a == actionPause || a == actionResume):
		return q.SetPaused(ctx, a == actionPause)
	}
	return fmt.Errorf("there is no action %.40q", a)
}

// maxChases bounds the times that a command follows an entry to another account of its pool, or an account to another replica.
const maxChases = 4

// Do applies an action to the entry under a key. It fails with [ErrRefused] if the entry's state does not allow that.
func (o *Outbox) Do(action Action, key string) error {
	ctx := context.Background()
	for chases := 0; ; chases++ {
		e, err := o.store.Get(ctx, key)
		if err == nil && o.chains[e.Chain] == nil {
			err = unknownChain(e.Chain)
		}
		if err == nil && action == ActionRetry && e.State.Ended() { // the limits may be tighter than when it was submitted
			err = o.cfg.Limits[e.From].check(entryOf(e).Intent)
		}
		if err == nil {
			err = o.command(ctx, e.Account, action, key)
		}
		moved := e.Pool != "" && (errors.Is(err, ErrUnknownKey) || errors.Is(err, txmgr.ErrConflict))
		if err == nil {
			return nil
		} else if !moved || chases == maxChases {
			return o.explain(key, err)
		}
	}
}

// command has an action applied by the account's sender, here or in another replica.
func (o *Outbox) command(ctx context.Context, id store.Account, action Action, key string) error {
	for range maxChases {
		err := o.commandHere(ctx, id, action, key)
		if sentElsewhere(err) && o.replica != nil {
			err = o.replica.forward(o.stopping, store.Command{Account: id, Action: string(action), Key: key})
		}
		if !sentElsewhere(err) {
			return err
		}
		background.Sleep(o.stopping, reportEvery)
	}
	return fmt.Errorf("%w: the account keeps changing hands, and nothing was done", ErrUnavailable)
}

func (o *Outbox) commandHere(ctx context.Context, id store.Account, action Action, key string) error {
	return o.withQueue(ctx, id, func(q *txmgr.Queue) error { return action.apply(ctx, q, key) })
}

// sentElsewhere reports a command that did nothing, as this process is not its account's sender.
func sentElsewhere(err error) bool {
	return errors.Is(err, store.ErrLeased) || errors.Is(err, store.ErrLeaseLost) || errors.Is(err, txmgr.ErrDetached)
}
