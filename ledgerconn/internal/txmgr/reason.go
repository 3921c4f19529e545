package txmgr

import (
	"fmt"
	"time"
)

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
		remedy = ": check that transaction, and resolve it"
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
		return InDoubt, fmt.Sprintf("nonce %d is used, and the blocks since it was signed show no transaction that used it: check whether it was paid, and resolve it", p.Nonce)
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
		return fmt.Sprintf("no endpoint knows it, and nonce %d is still free, yet it can be mined: the policy does not let it be sent again, so resend or cancel it", p.Nonce)
	case d.vanished >= 2 && d.trouble == "" && p.Nonce == s.count && !s.hidden(p):
		return "endpoints accept it, yet none shows it and it is not mined: its fee may be too low, or they drop it; cancelling it frees the account"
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
