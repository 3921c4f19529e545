package txmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// command changes one entry at the operator's word. The entry is the one in memory if it has a nonce and is not final.
func (q *Queue) command(ctx context.Context, key string, change func(s *state, p *Payment, now time.Time) error) error {
	a := q.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queue != q {
		return ErrDetached
	}
	if err := a.reloadLocked(ctx); err != nil {
		return err
	}
	s := &a.state
	var p *Payment
	if i := slices.IndexFunc(s.payments, func(p *Payment) bool { return p.Key == key }); i >= 0 {
		p = s.payments[i]
	} else {
		saved, err := q.cfg.Journal.Get(ctx, key)
		if err != nil {
			return err
		}
		p = &saved
	}
	now := a.manager.now()
	if err := change(s, p, now); err != nil {
		return failure{ErrRefused, err}
	}
	s.review(p, now)
	s.touch(p)
	q.Wake()
	background.Wake(q.wakeWatcher)
	return a.observeLocked(ctx)
}

var errHeld = errors.New("it is held, as it may have been paid: see its reason, and resolve it")

// Resend lets the saved bytes of an entry that is not mined go out once more, whatever the policy.
func (q *Queue) Resend(ctx context.Context, key string) error {
	return q.command(ctx, key, func(_ *state, p *Payment, _ time.Time) error {
		if p.State != InDoubt && p.State != Pending {
			return fmt.Errorf("it is %s, not in doubt", p.State)
		}
		if p.cancelling() && len(p.wanted()) == 0 { // the cancellation was never signed, and is taken back
			p.Cancel = ""
		}
		p.ResendOnce, p.Released = true, false
		p.delivery.sendAt = time.Time{}
		return nil
	})
}

// Cancel ends a queued entry, or has an empty transaction race one that has been sent.
func (q *Queue) Cancel(ctx context.Context, key string) error {
	saved, err := q.cfg.Journal.Get(ctx, key)
	if err != nil {
		return err
	}
	paidElsewhere := saved.State == Queued && q.searchSiblings(ctx, &saved).finding != noneResembles
	return q.command(ctx, key, func(s *state, p *Payment, now time.Time) error {
		switch {
		case p.State.Ended():
			return fmt.Errorf("it is already %s", p.State)
		case p.Held:
			return errHeld
		case p.State == Queued && (q.maybePaid(p) || paidElsewhere):
			return errors.New(backupNote + ", and may have paid it: wait until they are found, or resolve it first")
		case p.State == Queued:
			p.end(Rejected, cancelledNote, now)
		case !s.canSign:
			return errors.New("it has been sent, and its account is not among the Config's")
		default:
			s.cancel(p, ByCaller, cancelledNote)
		}
		return nil
	})
}

// SpeedUp has an entry that is not mined, and the entries ahead of it, replaced by ones with higher fees, whatever the policy.
func (q *Queue) SpeedUp(ctx context.Context, key string) error {
	return q.command(ctx, key, func(s *state, p *Payment, _ time.Time) error {
		switch {
		case p.State != InDoubt && p.State != Pending || !s.unmined(p):
			return fmt.Errorf("it is %s, and has no transaction that is waiting to be mined", p.State)
		case !s.canSign || p.Given != nil:
			return errors.New("the outbox did not sign it, or its account is not among the Config's")
		case len(p.Variants) >= maxPaying:
			return fmt.Errorf("it already has %d transactions", len(p.Variants))
		}
		for _, ahead := range s.inFlight() {
			if ahead == p || ahead.Nonce < p.Nonce && ahead.Given == nil {
				ahead.RaiseOnce = true
				ahead.delivery.sendAt, ahead.delivery.signAt = time.Time{}, time.Time{}
				s.touch(ahead)
			}
		}
		return nil
	})
}

const pausedNote = "it is paused, and goes on after Resume"

// paused reports that the account or its chain is. The caller holds the account's lock.
func (q *Queue) paused() bool { return q.account.state.Paused || q.cfg.Paused != nil && q.cfg.Paused() }

// SetPaused stops or resumes the sending of queued entries. Those in flight are seen to their end.
func (q *Queue) SetPaused(ctx context.Context, paused bool) error {
	a := q.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.reloadLocked(ctx); err != nil {
		return err
	}
	a.state.Paused = paused
	return a.saveRecordLocked(ctx)
}

// Paused reports whether SetPaused has stopped the account.
func (q *Queue) Paused() bool {
	return inspect(q.account, func(s *state, _ time.Time) bool { return s.Paused })
}

// Retry queues again an entry that provably was not paid.
func (q *Queue) Retry(ctx context.Context, key string) error {
	return q.command(ctx, key, func(_ *state, p *Payment, _ time.Time) error {
		switch {
		case p.Held:
			return errHeld
		case p.State == Queued:
			return nil
		case p.State == Mined:
			return errors.New("it was paid")
		case !p.State.Ended():
			return fmt.Errorf("it is %s, and may still be paid", p.State)
		case !p.Final():
			return fmt.Errorf("it is %s in a block that is not final, so a reorg may still pay it", p.State)
		case p.Unproven:
			return fmt.Errorf("it ended as %s under file format 1, which did not prove that it was not paid: check the chain, and resolve it", p.State)
		case p.Given != nil && len(p.Variants) > 0:
			return fmt.Errorf("its nonce, %d, is used: sign it again, and submit that under a new key", p.Nonce)
		}
		p.requeue("")
		p.Expiry, p.Options.Deadline = time.Time{}, time.Time{}
		return nil
	})
}

// Resolve takes the operator's word on whether an entry was paid, where the chain cannot tell.
func (q *Queue) Resolve(ctx context.Context, key string, paid bool) error {
	return q.command(ctx, key, func(s *state, p *Payment, now time.Time) error {
		const notPaid = "the operator found that it was not paid"
		suspect := p.State == Queued && q.inherited(p)
		if !p.Held && !p.Unproven && !suspect && !p.tracking.awaitsAudit {
			return fmt.Errorf("it is %s, and is not held", p.State)
		}
		s.remove(p)
		switch {
		case paid:
			p.end(Mined, "", now)
		case p.Unproven:
		case p.State == Queued && p.Held:
			p.Held, p.Reason, p.Inclusion = false, "", Inclusion{}
		case p.State == Queued:
			p.ClearedBelow = max(p.ClearedBelow, s.count, s.believedPending)
		case p.Inclusion.Result == NoReceipt:
			p.end(Reverted, notPaid, now)
		default:
			p.ClearedBelow = max(p.ClearedBelow, p.Nonce+1)
			p.end(Replaced, notPaid, now)
		}
		p.Unproven = false
		p.Pinned = true // the operator's word covers the other accounts of its pool
		return nil
	})
}

// Expire ends the queued entries whose time has passed. It leaves those that
// the journal had at its opening, until the chain has shown that no forgotten run paid them.
func (q *Queue) Expire(ctx context.Context, entries []Payment) error {
	a := q.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.reloadLocked(ctx); err != nil {
		return err
	}
	now := a.manager.now()
	var expired []*Payment
	for i := range entries {
		p := &entries[i]
		uncheckedElsewhere := p.movable() && q.inherited(p)
		if p.State == Queued && p.overdue(now) && !p.Held && !q.unchecked(p) && !uncheckedElsewhere {
			p.end(Expired, p.whyExpired(), now)
			expired = append(expired, p)
		}
	}
	return a.saveLocked(ctx, expired...)
}
