package txmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// maxAudited bounds the unknown transactions that an account keeps in memory.
const maxAudited = 100_000

// audit finds the transactions that used the account's nonces without the journal's knowledge.
//
// A journal that was restored from a backup has forgotten the payments made since, and has them
// queued again. Such transactions may also come from a wallet, so only an entry that one resembles is held.
type audit struct {
	search search // used only by Advance

	// mu guards the rest against the operator's commands. Only Advance changes it.
	mu       sync.Mutex
	since    time.Time // the audit covers the transactions made after it; zero until it has begun
	found    map[uint64]bool
	byEffect map[common.Hash][]Use
	// covered is the nonce below which nothing is left to find.
	covered uint64
}

func (u *audit) restart(since time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.search, u.since, u.covered = search{}, since, 0
	u.found, u.byEffect = map[uint64]bool{}, map[common.Hash][]Use{}
}

func (u *audit) cover(below uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.covered = max(u.covered, below)
}

// reaches reports whether the audit goes back to the entry's submission.
func (u *audit) reaches(p *Payment) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return !u.since.IsZero() && !p.SubmittedAt.Before(u.since)
}

// clears reports that every unknown transaction which could have paid the entry is found, and that none resembles it.
func (u *audit) clears(p *Payment, spans []Span) bool {
	if !u.reaches(p) {
		return false
	}
	_, _, open := u.missing(spans)
	_, resembles := u.lookalike(p, spans)
	return !open && !resembles
}

// effectKey is equal for transactions that do the same.
func effectKey(c fees.Content) common.Hash {
	return crypto.Keccak256Hash(fmt.Append(nil, c.To, cmp.Or(c.Value, common.Big0)), c.Data)
}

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
		return true, left, "", nil
	case unexplained: // what used those nonces may be this entry, from a run that the file has forgotten
		return false, waits, waitReason, nil
	case pooled:
		return false, parked, "a pool holds transactions of the account that this file does not know; it waits until they are mined, as one may be this entry", nil
	case unproved:
		return false, waits, waitReason, nil
	case len(spans) == 0:
		return true, left, "", nil
	}

	use, finding, reason := q.investigate(ctx, p, spans, r.head)
	switch finding {
	case noneResembles:
		return true, left, "", nil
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
	return false, left, "", a.saveLocked(ctx, p)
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
func (s *state) awaitingAudit(time.Time) *Payment {
	if i := slices.IndexFunc(s.payments, func(p *Payment) bool { return p.tracking.awaitsAudit }); i >= 0 {
		return s.payments[i]
	}
	return nil
}

// auditEnding checks an entry that is about to end as unpaid.
func (q *Queue) auditEnding(ctx context.Context) error {
	a := q.account
	a.mu.Lock()
	p := a.state.awaitingAudit(time.Time{})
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

// missing returns the lowest and highest of the nonces whose use has yet to be found.
func (u *audit) missing(spans []Span) (lowest, highest uint64, open bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, span := range spans {
		for nonce := max(span.First, u.covered); nonce < span.End; nonce++ {
			if u.found[nonce] {
				continue
			}
			if !open || nonce < lowest {
				lowest = nonce
			}
			highest, open = max(highest, span.End-1), true
			break
		}
	}
	return lowest, highest, open
}

// step reads some more blocks, and reports whether every unknown transaction since the audit's time has been found.
func (u *audit) step(ctx context.Context, a *Account, spans []Span, head uint64) (complete bool, err error) {
	if _, _, open := u.missing(spans); !open {
		return true, nil
	}
	if !u.search.started {
		if err := u.search.start(ctx, a.backend, 0, u.since, head); err != nil {
			return false, err
		}
		// A pruned node fails or says 0, and either leaves every nonce to be found.
		usedBefore, _ := a.backend.CountAt(ctx, a.address, u.search.origin)
		u.cover(usedBefore)
	}
	for range maxSearches {
		lowest, highest, open := u.missing(spans)
		if !open {
			return true, nil
		}
		if len(u.found) >= maxAudited {
			return false, fmt.Errorf("there are over %d", maxAudited)
		}
		if !u.search.midPass {
			uses, ahead := a.locate(ctx, lowest, head)
			if ahead {
				return false, fmt.Errorf("block %d does not show nonce %d as used", head, lowest)
			}
			if hasTransaction(uses, lowest) {
				u.add(uses)
				continue
			}
		}
		uses, more, err := u.search.step(ctx, a, highest, head)
		if err != nil {
			return false, err
		}
		u.add(uses)
		if !more && u.search.thorough() {
			// The rest were used before the origin, or by authorizations. Later nonces need a search of their own.
			count, err := a.backend.CountAt(ctx, a.address, head)
			if err != nil {
				return false, err
			}
			u.cover(min(highest+1, count))
			u.search = search{started: true, origin: u.search.origin, next: u.search.origin}
		}
		break
	}
	_, _, open := u.missing(spans)
	return !open, nil
}

func (u *audit) add(uses []Use) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, use := range uses {
		key := effectKey(use.Content)
		if use.Authorization || u.found[use.Nonce] && slices.ContainsFunc(u.byEffect[key], func(o Use) bool { return o.Hash == use.Hash }) {
			continue
		}
		use.Content = fees.Content{} // its key stands for it, and its data may be large
		u.found[use.Nonce] = true
		u.byEffect[key] = append(u.byEffect[key], use)
	}
}

// lookalike returns an unknown transaction that does what the entry does: the one that carries its tag, if any does.
func (u *audit) lookalike(p *Payment, spans []Span) (best Use, found bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	tag := p.feeTag()
	for _, use := range u.byEffect[effectKey(p.Content)] {
		suspect := slices.ContainsFunc(spans, func(s Span) bool { return s.First <= use.Nonce && use.Nonce < s.End })
		tagged := use.FeeCap != nil && fees.TagOf(use.FeeCap) == tag
		if suspect && (!found || tagged) {
			best, found = use, true
		}
	}
	return best, found
}
