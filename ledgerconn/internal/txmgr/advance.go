package txmgr

import (
	"cmp"
	"context"
	"errors"
	"math/big"
	"slices"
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
	err = cmp.Or(err, q.push(ctx))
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

// dueSend is an action that the policies have allowed, with its payment as it was then.
type dueSend struct {
	action
	payment *Payment
	entry   Payment
}

// push makes the sends that plan asks for and that the policies allow, in batches.
func (q *Queue) push(ctx context.Context) (err error) {
	a := q.account
	var due []dueSend
	for _, p := range inspect(a, (*state).unminedManaged) {
		next, observeErr := q.decide(ctx, p)
		err = cmp.Or(err, observeErr)
		if next.payment != nil {
			due = append(due, next)
		}
	}
	for len(due) > 0 {
		size := min(len(due), q.batchSize())
		if other := slices.IndexFunc(due[:size], func(d dueSend) bool { return d.entry.Options.Route != due[0].entry.Options.Route }); other > 0 {
			size = other
		}
		err = cmp.Or(err, q.send(ctx, size, func() ([]outgoing, error) { return q.signDue(ctx, due[:size]) }))
		due = due[size:]
	}
	return err
}

// decide returns what to send for a payment. That has no payment if there is nothing.
func (q *Queue) decide(ctx context.Context, p *Payment) (dueSend, error) {
	a := q.account
	for denied := policy(0); ; {
		a.mu.Lock()
		next := a.state.plan(p, a.manager.now(), denied)
		entry := p.Snapshot()
		a.mu.Unlock()
		switch {
		case next == action{}:
			return dueSend{}, a.observe(ctx, idled{p, denied})
		case next.needs == resendPolicy && !q.cfg.Resend(entry), next.needs == raisePolicy && !q.cfg.Raise(entry):
			denied |= next.needs
		case next.needs == raisePolicy:
			return dueSend{next, p, entry}, a.observe(ctx, raising{p})
		default:
			return dueSend{next, p, entry}, nil
		}
	}
}

// signDue returns the transactions to send. It leaves out, and records, those that could not be signed.
func (q *Queue) signDue(ctx context.Context, due []dueSend) (batch []outgoing, err error) {
	a := q.account
	all, errs := make([]outgoing, len(due)), make([]error, len(due))
	a.manager.sideBySide(len(due), maxSigning, func(i int) {
		d := due[i]
		all[i] = outgoing{payment: d.payment, tx: d.resend, empty: d.entry.cancelling()}
		if d.resend == nil {
			all[i].tx, errs[i] = q.signVariant(ctx, d)
		}
	})
	for i, out := range all {
		if errs[i] == nil {
			batch = append(batch, out)
		} else if ctx.Err() == nil {
			err = cmp.Or(err, a.observe(ctx, unsigned{out.payment, Brief(errs[i])}))
		}
	}
	return batch, err
}

// signVariant signs a new variant: an empty one if the payment is being cancelled.
func (q *Queue) signVariant(ctx context.Context, d dueSend) (*types.Transaction, error) {
	a := q.account
	content := a.emptyContent()
	if wanted := d.entry.wanted(); len(wanted) > 0 {
		content = fees.ContentOf(wanted[0].Tx)
	}
	r := inspect(a, func(s *state, _ time.Time) replacement { return s.replacementFor(d.payment, content, d.bump) })
	return a.signReplacement(ctx, q.sign, r)
}

// sign calls the signer, and lets Problem know while it does.
func (q *Queue) sign(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
	q.countSigning(1)
	defer q.countSigning(-1)
	return q.cfg.Signer(ctx, chain, tx)
}

func (q *Queue) countSigning(change int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.signing == 0 || change < 0 {
		q.signingSince = q.account.manager.now()
	}
	q.signing += change
}

// batchSize is the most entries to send in one request.
func (q *Queue) batchSize() int {
	size := inspect(q.account, func(s *state, now time.Time) int { return s.window.batchSize(now) })
	return min(size, cmp.Or(q.cfg.MaxBatch, size))
}

// send gets up to so many transactions from next in the account's turn, and transmits them.
func (q *Queue) send(ctx context.Context, size int, next func() ([]outgoing, error)) error {
	a := q.account
	for range size {
		if err := q.cfg.Pace(ctx); err != nil {
			return err
		}
	}
	if err := a.takeTurn(ctx); err != nil {
		return err
	}
	defer a.endTurn()
	if confirm := q.cfg.Confirm; confirm != nil {
		if err := confirm(ctx); err != nil {
			return err
		}
	}
	batch, err := next()
	if err = cmp.Or(err, ctx.Err()); err != nil || len(batch) == 0 {
		return err
	}
	wasWatching := inspect(a, (*state).activity) == active
	_, err = a.transmit(q.cfg.Abort, batch)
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
	return q.send(ctx, 1, func() ([]outgoing, error) {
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
		tx, err := a.signReplacement(ctx, q.sign, replacement{nonce: nonce, content: a.emptyContent(), tag: filler.tag})
		return []outgoing{{payment: filler, tx: tx, empty: true}}, err
	})
}
