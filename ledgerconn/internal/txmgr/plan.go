package txmgr

import (
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

const (
	// maxPaying leaves room among a payment's variants for those that cancel it.
	maxPaying = MaxVariants - 8
	// A raise that is refused as too small is followed by a larger one, up to maxBump percent.
	bumpStep = 15
	maxBump  = 100
	// A first transaction that is refused for its fee is priced again so many times, by so many percent, which about doubles it.
	maxRepricings = 3
	repricingBump = 25
	// speedUpBump is the least by which an operator's speed-up raises the fees.
	speedUpBump = 25
)

// policy names one of the caller's policies.
type policy uint8

const (
	resendPolicy policy = 1 << iota
	raisePolicy
)

// action is one send for a payment. The zero value is to do nothing.
type action struct {
	// resend is the transaction to send again.
	resend *types.Transaction
	// bump, if not 0, asks for a new variant whose fees are so many percent above all the others'.
	bump int64
	// needs is the policy that must allow it, if any.
	needs policy
}

// plan says what to send for a managed payment, given the policies that have said no.
func (s *state) plan(p *Payment, now time.Time, denied policy) action {
	d := &p.delivery
	if !s.has(p) || !s.unmined(p) || p.Released && s.holder(p.Nonce, p) != nil || now.Before(d.sendAt) {
		return action{}
	}
	if d.crowdedOut && s.depth(p.Nonce) > s.window.size(now) && !p.ResendOnce {
		return action{}
	}
	wanted := p.wanted()
	signable := s.signable(p, now)
	if len(wanted) == 0 { // its cancellation has yet to be signed
		if signable {
			return action{bump: fees.MinBump}
		}
		return action{}
	}
	if p.RaiseOnce && signable {
		return action{bump: speedUpBump}
	}
	mayRaise := signable && denied&raisePolicy == 0
	growing := min(fees.MinBump+bumpStep*int64(d.underpriced), maxBump)
	// The policy is about replacing a transaction that a node holds, not about getting the first one in.
	firstOne := p.cancelling() || !p.Accepted
	switch {
	case d.underpriced == 0 || !signable:
	case d.outbid && firstOne:
		return action{bump: growing}
	case d.outbid && mayRaise:
		return action{bump: growing, needs: raisePolicy}
	case firstOne && len(wanted) <= maxRepricings && p.Cancel != ByRefusal:
		return action{bump: repricingBump}
	case mayRaise && now.Sub(p.SignedAt) > 4*s.pace():
		return action{bump: fees.MinBump, needs: raisePolicy}
	}

	newest := wanted[0]
	raiseNotTaken := newest.refused() && !d.outbid
	if d.missing || d.stalled || raiseNotTaken || p.ResendOnce {
		again := p.variantToResend()
		if again.refused() || p.cancelling() || p.ResendOnce {
			return action{resend: again.Tx}
		}
		if denied&resendPolicy == 0 {
			return action{resend: again.Tx, needs: resendPolicy}
		}
	}

	// A relay shows nothing, so there a payment that is missing is only one that is slow.
	waiting := d.inPool || s.hidden(p)
	if mayRaise && waiting && !newest.refused() && s.holdsUpTheLine(p, newest.Tx) && now.Sub(p.SignedAt) > 4*s.pace() {
		return action{bump: fees.MinBump, needs: raisePolicy}
	}
	return action{}
}

// holdsUpTheLine reports a payment that is next to be mined, or that was waiting
// behind one which got stuck and offers no more than that did.
func (s *state) holdsUpTheLine(p *Payment, tx *types.Transaction) bool {
	return p.Nonce == s.count || s.stuck != nil && p.SignedAt.Before(s.stuckAt) && fees.OffersNoMore(tx, s.stuck)
}

// raising says that the policy has let a payment's fees be raised.
type raising struct{ payment *Payment }

func (o raising) apply(s *state, now time.Time) {
	if wanted := o.payment.wanted(); o.payment.Nonce == s.count && len(wanted) > 0 {
		s.stuck, s.stuckAt = wanted[0].Tx, now
	}
}

func (s *state) signable(p *Payment, now time.Time) bool {
	if !s.canSign || now.Before(p.delivery.signAt) {
		return false
	}
	if p.cancelling() {
		return len(p.Variants) < MaxVariants || len(p.wanted()) == 0
	}
	return p.Given == nil && len(p.Variants) < maxPaying && (!p.Options.fixedPrice() || p.RaiseOnce)
}

// variantToResend is the newest. While that is refused, it takes turns with the newest that was not.
func (p *Payment) variantToResend() *Variant {
	d := &p.delivery
	if (d.missing || d.stalled) && d.failures%2 == 1 {
		return p.lastTaken()
	}
	return p.wanted()[0]
}

// idled says that there was nothing to send for a payment, given the policies that said no.
type idled struct {
	payment *Payment
	denied  policy
}

func (o idled) apply(s *state, now time.Time) {
	p, d := o.payment, &o.payment.delivery
	if !s.has(p) {
		return
	}
	if o.denied&resendPolicy != 0 {
		d.parked, d.stalled = d.missing, false
	}
	s.review(p, now)
}

// lapsed gives up on the entries whose deadline has passed, and on those whose expiry has while endpoints only refused them.
type lapsed struct{}

func (lapsed) apply(s *state, now time.Time) {
	for _, p := range s.inFlight() {
		switch {
		case p.cancelling() || !s.canSign:
			continue
		case p.Options.pastDeadline(now):
			s.cancel(p, ByExpiry, deadlineNote)
		case p.overdue(now) && p.allRefused():
			s.cancel(p, ByExpiry, expiredNote)
		default:
			continue
		}
		s.review(p, now)
	}
}
