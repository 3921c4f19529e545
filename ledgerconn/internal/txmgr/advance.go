package txmgr

import (
	"cmp"
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// Advance does for the entries in flight what the policies allow, and then sends queued ones while there is room.
// It reports whether entries are still queued. Only one call may run at a time.
func (q *Queue) Advance(ctx context.Context) (queued bool, err error) {
	a := q.account
	if err := a.reload(ctx); err != nil {
		return false, err
	}
	first, err := q.firstQueued(ctx, 0)
	if err != nil || first == nil && inspect(a, (*state).activity) < unsettled {
		q.setBlockedBy("")
		return false, err
	}
	if err := q.cfg.Ready(ctx); err != nil {
		if first != nil && ctx.Err() == nil {
			_ = q.note(ctx, first, err.Error()) // for whoever reads the file later
		}
		return first != nil, err
	}
	err = cmp.Or(a.observe(ctx, lapsed{}), q.auditEnding(ctx))
	for _, p := range inspect(a, (*state).unminedManaged) {
		err = cmp.Or(err, q.push(ctx, p))
	}
	err = cmp.Or(err, unlessOvertaken(q.fillGap(ctx)))
	if err != nil {
		return first != nil, unlessOvertaken(err)
	}
	queued, err = q.drain(ctx)
	return queued, unlessOvertaken(err)
}

// overtaken reports an error which only means that the next round will see newer facts.
func overtaken(err error) bool { return errors.Is(err, errOvertaken) || errors.Is(err, ErrConflict) }

func unlessOvertaken(err error) error {
	if overtaken(err) {
		return nil
	}
	return err
}

// push makes the send that plan asks for, if the policies allow it.
func (q *Queue) push(ctx context.Context, p *Payment) error {
	a := q.account
	for denied := policy(0); ; {
		a.mu.Lock()
		next := a.state.plan(p, a.manager.now(), denied)
		entry := p.Snapshot()
		a.mu.Unlock()
		switch {
		case next == action{}:
			return a.observe(ctx, idled{p, denied})
		case next.needs == resendPolicy && !q.cfg.Resend(entry), next.needs == raisePolicy && !q.cfg.Raise(entry):
			denied |= next.needs
		case next.resend != nil:
			return q.send(ctx, p, entry.cancelling(), func() (*types.Transaction, error) { return next.resend, nil })
		default:
			return q.replace(ctx, p, entry, next.bump)
		}
	}
}

// replace signs and sends a new variant: an empty one if the payment is being cancelled.
func (q *Queue) replace(ctx context.Context, p *Payment, entry Payment, bump int64) error {
	a := q.account
	content := a.emptyContent()
	if wanted := entry.wanted(); len(wanted) > 0 {
		content = fees.ContentOf(wanted[0].Tx)
	}
	var signErr error
	err := q.send(ctx, p, entry.cancelling(), func() (tx *types.Transaction, _ error) {
		r := inspect(a, func(s *state, _ time.Time) replacement { return s.replacementFor(p, content, bump) })
		tx, signErr = a.signReplacement(ctx, q.sign, r)
		return tx, signErr
	})
	if signErr != nil && ctx.Err() == nil {
		return a.observe(ctx, unsigned{p, Brief(signErr)})
	}
	return err
}

// sign calls the signer, and lets Problem know while it does.
func (q *Queue) sign(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
	setSince := func(t time.Time) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.signingSince = t
	}
	setSince(q.account.manager.now())
	defer setSince(time.Time{})
	return q.cfg.Signer(ctx, chain, tx)
}

// send gets a transaction from next in the account's turn, and transmits it.
func (q *Queue) send(ctx context.Context, p *Payment, empty bool, next func() (*types.Transaction, error)) error {
	a := q.account
	if err := q.cfg.Pace(ctx); err != nil {
		return err
	}
	if err := a.takeTurn(ctx); err != nil {
		return err
	}
	defer a.endTurn()
	tx, err := next()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	wasWatching := inspect(a, (*state).activity) == active
	_, err = a.transmit(q.cfg.Abort, p, tx, empty)
	if !wasWatching && inspect(a, (*state).activity) == active {
		background.Wake(q.wakeWatcher)
	}
	return err
}

// maxGap bounds the run of nonces that is filled with empty transactions. A longer one is left to the operator.
const maxGap = 16

// gapBeforeEntries returns the first entry in flight, if it has waited for long behind a nonce that no payment holds.
func (s *state) gapBeforeEntries(now time.Time) *Payment {
	flying := s.inFlight()
	if len(flying) > 0 && flying[0].filler && s.moving() {
		return nil
	}
	if !s.counted || s.moving() || len(flying) == 0 {
		s.gapSince = time.Time{}
		return nil
	}
	if s.gapSince.IsZero() {
		s.gapSince = now
	}
	first := flying[0]
	// A caller who signed a transaction ahead of the others will bring those.
	if first.Given != nil || !s.canSign || first.Nonce-s.count > maxGap || now.Sub(s.gapSince) < s.gapAfter {
		return nil
	}
	return first
}

// fillGap spends an empty transaction on a nonce that blocks the entries, when whatever had it is gone.
func (q *Queue) fillGap(ctx context.Context) error {
	a := q.account
	a.mu.Lock()
	blocked := a.state.gapBeforeEntries(a.manager.now())
	var entry Payment
	if blocked != nil {
		entry = blocked.Snapshot()
	}
	a.mu.Unlock()
	if blocked == nil || !q.cfg.Resend(entry) {
		return nil
	}
	nonce := inspect(a, func(s *state, _ time.Time) uint64 { return s.count })
	free := !occupied(nonce, a.backend.Pools(ctx, a.address))
	filler := &Payment{filler: true, Cancel: ByCaller, tag: a.manager.directTag()}
	return q.send(ctx, filler, true, func() (*types.Transaction, error) {
		a.mu.Lock()
		isGap := free && nonce == a.state.freeNonce(0) && nonce < entry.Nonce
		if isGap && a.state.believedPending > nonce {
			a.falseClaim = claim{a.state.believedPending, a.state.believedPending - nonce}
		}
		if !isGap {
			a.state.gapSince = time.Time{}
		}
		a.mu.Unlock()
		if !isGap {
			return nil, errOvertaken
		}
		return a.signReplacement(ctx, q.sign, replacement{nonce: nonce, content: a.emptyContent(), tag: filler.tag})
	})
}
