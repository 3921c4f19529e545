package txmgr

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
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

// inherited reports an entry that a run which the store has forgotten may have paid.
func (q *Queue) inherited(p *Payment) bool {
	if p.movable() && q.cfg.PoolInherited != nil {
		return p.Sequence <= q.cfg.PoolInherited()
	}
	return p.Sequence <= q.cfg.Inherited
}

const backupNote = "transactions that this outbox does not know have used the account's nonces, as after restoring a backup"

// checkBackup reports whether it is certain that no unknown transaction has paid a queued entry.
// If one may have, it holds the entry. While that is open, the entry waits.
func (q *Queue) checkBackup(ctx context.Context, r *round, p *Payment) (cleared bool, result outcome, reason string, err error) {
	a := q.account
	a.mu.Lock()
	inherited, count := q.inherited(p), a.state.count
	// A node that lags hides unknown transactions. The nonce that it gives is then used, and harmless, but a later one may be free.
	unproved := !a.state.countProved && a.state.moving()
	waitReason := a.state.whyWaiting("", a.manager.now())
	a.mu.Unlock()
	if !inherited {
		return true, dequeued, "", nil
	}
	found := q.searchAccount(ctx, p, r.leastNonce)
	if unproved && found.finding != stuck {
		return false, waits, waitReason, nil
	}
	found = found.and(q.searchSiblings(ctx, p), p)
	switch found.finding {
	case noneResembles:
		return true, dequeued, "", nil
	case searching:
		return false, waits, found.reason, nil
	case stuck:
		return false, parked, found.reason, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	use := found.use
	p.Held, p.ClearedBelow = true, count
	p.Inclusion = Inclusion{Hash: use.Hash, Block: use.Block, BlockHash: use.BlockHash}
	p.Reason = fmt.Sprintf("it is held, as %s, and %s does the same as this entry: check whether that paid it, and resolve it", backupNote, use.Hash)
	return false, dequeued, "", a.saveLocked(ctx, p)
}

// clearedAlready is checkBackup for an entry that would follow another in a batch. It holds nothing.
func (q *Queue) clearedAlready(ctx context.Context, r *round, p *Payment) bool {
	a := q.account
	a.mu.Lock()
	inherited, proved := q.inherited(p), a.state.countProved
	a.mu.Unlock()
	if !inherited {
		return true
	}
	return proved && q.searchAccount(ctx, p, r.leastNonce).and(q.searchSiblings(ctx, p), p).finding == noneResembles
}

// searchResult is where the search for a transaction that paid an entry stands. The reason is set while that is not complete.
type searchResult struct {
	finding finding
	use     Use
	reason  string
}

// and combines the results of two accounts. Of two transactions that resemble the entry, it keeps the one with its tag.
func (r searchResult) and(other searchResult, p *Payment) searchResult {
	tagged := other.use.FeeCap != nil && fees.TagOf(other.use.FeeCap) == p.feeTag()
	if other.finding > r.finding || other.finding == r.finding && tagged {
		return other
	}
	return r
}

// searchAccount looks among this account's unknown transactions for one that may have paid a queued entry.
func (q *Queue) searchAccount(ctx context.Context, p *Payment, leastNonce uint64) searchResult {
	a := q.account
	a.mu.Lock()
	s := &a.state
	unexplained := s.anyUnexplained()
	pooled := leastNonce > max(s.freeNonce(0), p.ClearedBelow)
	spans := s.suspectSpans(p, s.count)
	cleared := len(spans) == 0 || q.audit.clears(p, spans)
	waitReason := ""
	if unexplained {
		waitReason = s.whyWaiting("", a.manager.now())
	}
	a.mu.Unlock()
	switch {
	case unexplained: // what used those nonces may be this entry, from a run that the file has forgotten
		return searchResult{finding: searching, reason: waitReason}
	case pooled:
		return searchResult{finding: stuck, reason: "a pool holds transactions of the account that this outbox does not know; it waits until they are mined, as one may be this entry"}
	case cleared:
		return searchResult{}
	}
	head, err := a.newestBlock(ctx)
	if err != nil {
		return searchResult{finding: stuck, reason: Brief(err)}
	}
	use, finding, reason := q.investigate(ctx, p, spans, head)
	return searchResult{finding, use, reason}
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
	q.auditing.Lock()
	defer q.auditing.Unlock()
	if !q.audit.reaches(p) {
		q.audit.restart(p.SubmittedAt)
	}
	complete, err := q.audit.step(ctx, q.account, spans, head)
	if err != nil {
		return use, stuck, fmt.Sprintf("%s, and they cannot be read; if this entry is not among them, resolve it: %s", backupNote, Brief(err))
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
