package txmgr

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// suspectSpans returns the unknown uses below a nonce that may have paid an entry.
func (s *state) suspectSpans(p *Payment, below uint64) []Span {
	var spans []Span
	for _, span := range s.Unknown {
		span.First, span.End = max(span.First, p.ClearedBelow), min(span.End, below)
		if p.Sequence <= span.Through && span.First < span.End {
			spans = append(spans, span)
		}
	}
	return spans
}

const backupNote = "transactions that this file does not know have used the account's nonces, as after restoring a backup"

// checkBackup reports whether it is certain that no unknown transaction has paid a queued entry.
// If one may have, it holds the entry. While that is open, the entry waits.
func (q *Queue) checkBackup(ctx context.Context, r *round, p *Payment) (cleared bool, result outcome, reason string, err error) {
	a := q.account
	a.mu.Lock()
	s := &a.state
	inherited := p.Sequence <= s.inherited
	count := s.count
	unexplained := s.anyUnexplained()
	pooled := r.leastNonce > max(s.freeNonce(0), p.ClearedBelow)
	spans := s.suspectSpans(p, count)
	// A node that lags hides unknown transactions. The nonce that it gives is then used, and harmless, but a later one may be free.
	unproved := !s.countProved && s.moving()
	waitReason := s.whyWaiting("", a.manager.now())
	a.mu.Unlock()
	switch {
	case !inherited:
		return true, dequeued, "", nil
	case unexplained: // what used those nonces may be this entry, from a run that the file has forgotten
		return false, waits, waitReason, nil
	case pooled:
		return false, parked, "a pool holds transactions of the account that this file does not know; it waits until they are mined, as one may be this entry", nil
	case unproved:
		return false, waits, waitReason, nil
	case len(spans) == 0:
		return true, dequeued, "", nil
	}

	use, finding, reason := q.investigate(ctx, p, spans, r.head)
	switch finding {
	case noneResembles:
		return true, dequeued, "", nil
	case searching:
		return false, waits, reason, nil
	case stuck:
		return false, parked, reason, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	p.Held, p.ClearedBelow = true, count
	p.Inclusion = Inclusion{Hash: use.Hash, Block: use.Block, BlockHash: use.BlockHash}
	p.Reason = fmt.Sprintf("it is held, as %s, and %s does the same as this entry: check whether that paid it, and call Resolve", backupNote, use.Hash)
	return false, dequeued, "", a.saveLocked(ctx, p)
}

// finding is where the audit stands for one entry.
type finding uint8

const (
	noneResembles finding = iota
	oneResembles
	searching // it has more blocks to read
	stuck     // it cannot go on for now
)

// investigate takes the audit one step further for an entry. The reason is set while that is not complete.
func (q *Queue) investigate(ctx context.Context, p *Payment, spans []Span, head uint64) (use Use, f finding, reason string) {
	if !q.audit.reaches(p) {
		q.audit.restart(p.SubmittedAt)
	}
	complete, err := q.audit.step(ctx, q.account, spans, head)
	if err != nil {
		return use, stuck, fmt.Sprintf("%s, and they cannot be read; if this entry is not among them, call Resolve: %s", backupNote, Brief(err))
	}
	if !complete {
		q.Wake()
		return use, searching, backupNote + "; it waits while the blocks are searched for them"
	}
	if use, resembles := q.audit.lookalike(p, spans); resembles {
		return use, oneResembles, ""
	}
	return use, noneResembles, ""
}

// laterSpans returns the unknown uses that may have paid an entry after it had lost its nonce.
// A run that the journal has forgotten may have retried it.
func (s *state) laterSpans(p *Payment) []Span {
	lost := p.Inclusion.Result == Displaced || p.Inclusion.Result == Cancelled
	if !p.isEntry() || p.Given != nil || p.fresh || !lost {
		return nil
	}
	afterItsNonce := Payment{Sequence: p.Sequence, ClearedBelow: max(p.ClearedBelow, p.Nonce+1)}
	return s.suspectSpans(&afterItsNonce, s.count)
}

// awaitingAudit returns an entry that would end as unpaid, but for its laterSpans, or nil.
func (s *state) awaitingAudit() *Payment {
	if i := slices.IndexFunc(s.payments, func(p *Payment) bool { return p.tracking.awaitsAudit }); i >= 0 {
		return s.payments[i]
	}
	return nil
}

// auditEnding checks an entry that is about to end as unpaid.
func (q *Queue) auditEnding(ctx context.Context) error {
	a := q.account
	a.mu.Lock()
	p := a.state.awaitingAudit()
	if p == nil {
		a.mu.Unlock()
		return nil
	}
	entry, spans, head, count := p.Snapshot(), a.state.laterSpans(p), a.state.head, a.state.count
	a.mu.Unlock()
	use, finding, reason := q.investigate(ctx, &entry, spans, head)
	return a.observe(ctx, audited{p, count, use, finding, reason})
}

// audited is the audit's finding for an entry that is about to end as unpaid. It covers the nonces below count.
type audited struct {
	payment *Payment
	count   uint64
	use     Use
	finding finding
	reason  string
}

func (o audited) apply(s *state, now time.Time) {
	p := o.payment
	if !s.has(p) || !p.tracking.awaitsAudit {
		return
	}
	p.delivery.trouble = o.reason
	if o.finding == searching || o.finding == stuck {
		s.review(p, now)
		return
	}
	p.tracking.awaitsAudit, p.ClearedBelow = false, o.count
	s.touch(p)
	if o.finding == oneResembles {
		p.Held, p.Inclusion = true, Inclusion{Lookalike, o.use.Hash, o.use.Block, o.use.BlockHash}
	} else {
		s.remove(p)
		p.conclude(now)
	}
	s.review(p, now)
}

// maybePaid reports a queued entry that unknown transactions may have paid, as far as is known now. The caller holds the account's lock.
func (q *Queue) maybePaid(p *Payment) bool {
	s := &q.account.state
	spans := s.suspectSpans(p, s.count)
	return p.Given == nil && len(spans) > 0 && !q.audit.clears(p, spans)
}

// unchecked is maybePaid, and is also true while the chain has yet to be read.
func (q *Queue) unchecked(p *Payment) bool {
	s := &q.account.state
	return p.Sequence <= s.inherited && (!s.counted || s.anyUnexplained() || q.maybePaid(p))
}
