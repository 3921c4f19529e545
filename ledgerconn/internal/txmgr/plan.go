package txmgr

import (
	"fmt"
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
	wanted := p.wanted()
	signable := s.signable(p, now)
	if len(wanted) == 0 { // its cancellation has yet to be signed
		if signable {
			return action{bump: fees.MinBump}
		}
		return action{}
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
		again := s.variantToResend(p, wanted)
		if again.refused() || p.cancelling() || p.ResendOnce {
			return action{resend: again.Tx}
		}
		if denied&resendPolicy == 0 {
			return action{resend: again.Tx, needs: resendPolicy}
		}
	}

	// A relay shows nothing, so there a payment that is missing is only one that is slow.
	waiting := d.inPool || s.private
	if mayRaise && waiting && !newest.refused() && p.Nonce == s.count && now.Sub(p.SignedAt) > 4*s.pace() {
		return action{bump: fees.MinBump, needs: raisePolicy}
	}
	return action{}
}

func (s *state) signable(p *Payment, now time.Time) bool {
	if !s.canSign || now.Before(p.delivery.signAt) {
		return false
	}
	if p.cancelling() {
		return len(p.Variants) < MaxVariants || len(p.wanted()) == 0
	}
	return p.Given == nil && len(p.Variants) < maxPaying
}

// variantToResend is the newest. While that is refused, it takes turns with the newest that was not.
func (s *state) variantToResend(p *Payment, wanted []*Variant) *Variant {
	d := &p.delivery
	if (d.missing || d.stalled) && d.failures%2 == 1 {
		for _, v := range wanted {
			if !v.refused() {
				return v
			}
		}
	}
	return wanted[0]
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

// lapsed gives up on the entries whose expiry has passed while endpoints only refused them.
type lapsed struct{}

func (lapsed) apply(s *state, now time.Time) {
	for _, p := range s.inFlight() {
		if p.overdue(now) && p.allRefused() && !p.cancelling() && s.canSign {
			s.cancel(p, ByExpiry, expiredNote)
			s.review(p, now)
		}
	}
}

// review derives the state and the reason of a payment that has a nonce from what is known of it.
func (s *state) review(p *Payment, now time.Time) {
	if p.Final() || len(p.Variants) == 0 {
		return
	}
	state := InDoubt
	var reason string
	switch {
	case p.tracking.awaitsAudit && p.delivery.trouble != "":
		reason = p.delivery.trouble
	case p.included():
		state, reason = describeInclusion(p)
	case p.Nonce < s.count:
		state, reason = s.describeUnexplained(p, now)
	default:
		if p.Accepted && p.delivery.inPool {
			state = Pending
		}
		reason = s.whyUnmined(p, now)
	}
	if state != p.State || reason != p.Reason {
		p.State, p.Reason = state, reason
		s.touch(p)
	}
}

func describeInclusion(p *Payment) (State, string) {
	in := p.Inclusion
	remedy := ""
	if p.Held {
		remedy = ": check that transaction, and call Resolve"
	}
	switch in.Result {
	case Succeeded:
		return Mined, ""
	case Failed:
		return Reverted, p.Reason
	case NoReceipt:
		return InDoubt, fmt.Sprintf("transaction %s is in block %d, and no endpoint has the receipt that says whether it succeeded%s", in.Hash, in.Block, remedy)
	case Lookalike:
		return InDoubt, fmt.Sprintf("transaction %s from elsewhere does the same, so it may have paid this entry%s", in.Hash, remedy)
	case Untraced:
		return InDoubt, fmt.Sprintf("nonce %d is used, and the blocks since it was signed show no transaction that used it: check whether it was paid, and call Resolve", p.Nonce)
	case Cancelled:
		return InDoubt, p.CancelNote + "; a final block will end it"
	}
	return InDoubt, fmt.Sprintf("transaction %s used nonce %d; a final block will end it", in.Hash, p.Nonce)
}

func (s *state) describeUnexplained(p *Payment, now time.Time) (State, string) {
	since := p.tracking.usedSince
	if p.State == Pending && (since.IsZero() || now.Sub(since) < 4*s.pace()) { // a receipt is often a little late
		return Pending, p.Reason
	}
	if since.IsZero() {
		return InDoubt, p.delivery.trouble
	}
	return InDoubt, fmt.Sprintf("nonce %d is used, and no endpoint has a receipt for it: the blocks are being searched for what used it", p.Nonce)
}

func (s *state) whyUnmined(p *Payment, now time.Time) string {
	d := &p.delivery
	switch waited := now.Sub(p.SignedAt); {
	case s.counted && p.Nonce > s.count && waited > 4*s.pace() && !s.nextIsManaged():
		return s.waitsForOutsider()
	case p.cancelling() && d.trouble == "":
		return p.CancelNote
	case p.cancelling():
		return p.CancelNote + "; " + d.trouble
	case d.parked:
		return fmt.Sprintf("no endpoint knows it, and nonce %d is still free, yet it can be mined: the policy does not let it be sent again, so call Resend or Cancel", p.Nonce)
	case d.vanished >= 2 && d.trouble == "" && p.Nonce == s.count && !s.private:
		return "endpoints accept it, yet none shows it and it is not mined: its fee may be too low, or they drop it; Cancel frees the account"
	case d.trouble != "" || !d.inPool || !s.counted:
		return d.trouble
	case p.Nonce == s.count && now.Sub(d.firstSentAt) > max(20*s.pace(), time.Minute):
		return "it is next in line, and is not being mined: its fee may be too low"
	}
	return ""
}

func (s *state) waitsForOutsider() string {
	return fmt.Sprintf("it waits for nonce %d, which is not an entry of this outbox: get that mined, or cancel it", s.count)
}

// whyWaiting is the reason of a queued entry that waits for the payments in flight.
// It is the usual one, unless one of those is hard to trace, or the next is a direct payment that seems to be stuck.
func (s *state) whyWaiting(usual string, now time.Time) string {
	for _, p := range s.payments {
		if p.isEntry() && s.unexplained(p) && p.Reason != "" {
			return fmt.Sprintf("it waits until it is known what used the nonce of entry %q", p.Key)
		}
	}
	if next := s.holder(s.count, nil); next != nil && !next.managed() && now.Sub(next.SentAt) >= s.gapAfter {
		return s.waitsForOutsider()
	}
	return usual
}

func (s *state) nextIsManaged() bool {
	next := s.holder(s.count, nil)
	return next != nil && next.managed()
}
