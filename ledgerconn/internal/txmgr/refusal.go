package txmgr

import (
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
)

// failed handles a send that left, and that was refused or got no answer. Its variant stays.
func (o sent) failed(s *state, v *Variant, now time.Time) {
	p, d := o.payment, &o.payment.delivery
	// What holds the nonce in the node's pool may be an earlier variant, or on Monad an earlier send of this one.
	mayBeOurs := len(p.Variants) > 1 || p.Sends > 1 && o.Refusal == dialect.NonceInPool
	firstOfVariant := v.Sends-v.Refusals == 1
	if o.Outcome == provider.Rejected {
		v.Refusals++
	}
	d.failures++
	d.trouble = "sending it failed: " + o.Words
	d.sendAt = now.Add(s.backoff(d.failures, maxResendPause))
	// After a lost reply it is looked up first. After a refusal there is no need, as a resend would say "already known".
	d.missing = !d.inPool && o.Outcome == provider.Rejected

	d.crowdedOut = o.Refusal == dialect.PoolFull || o.Refusal == dialect.NonceEarly
	if !o.behindFailure { // which may be all that is wrong with it
		s.window.recordRefused(s.depth(p.Nonce), o.Refusal, now)
	}

	taken := o.Refusal == dialect.ReplacementUnderpriced || o.Refusal == dialect.NonceInPool
	outbid := taken && firstOfVariant && len(p.Variants) > 1
	if !p.managed() {
		s.releaseIfRefused(p, taken, mayBeOurs, now)
		return
	}
	d.outbid = outbid
	if outbid || o.Refusal == dialect.FeeTooLow {
		d.underpriced++
	} else {
		d.underpriced = 0
	}
	if outbid {
		d.sendAt = now.Add(s.pace())
	} else if o.Refusal == dialect.FeeTooLow && v.Sends == 1 {
		p.SignedAt = now // a full pool says this too, so the raise policy must wait its time again
	}
	switch {
	case taken && !outbid && (o.pendingAbove || p.Accepted || !v.refused()):
		// Monad says this of the very bytes that it holds. Either way, the nonce is on its way to a block.
		d.inPool, d.missing = true, false
		d.trouble = "a pool holds a transaction with its nonce: " + o.Words
		if !v.refused() { // the pause is for resends, and would keep a raise from ever being due
			d.sendAt = now
		}
		s.scheduleLookup(p, now)
	case v.Empty:
		s.reconsider(p, o.Answer)
	case o.poor:
		d.trouble = "the account has too little money for it, and goes on after a top-up: " + o.Words
	case o.Judged && !d.inPool && (d.underpriced == 0 || !p.Accepted):
		s.countRefusal(p, o.Answer, now)
	}
}

// releaseIfRefused remembers a direct payment that no endpoint took, for its caller's retry.
// It frees the nonce, unless the node said that its pool holds a transaction with that.
func (s *state) releaseIfRefused(p *Payment, taken, mayBeOurs bool, now time.Time) {
	s.forgetRefusal(p)
	if taken && mayBeOurs {
		p.Accepted = true
	}
	if !p.allRefused() {
		return
	}
	p.Released = !taken
	s.refused = append(s.refused, p)
	s.forget(now)
}

func (s *state) forgetRefusal(p *Payment) {
	s.refused = slices.DeleteFunc(s.refused, func(other *Payment) bool { return other == p })
}

// countRefusal gives up on the account's next entry once every endpoint has refused it for long enough.
func (s *state) countRefusal(p *Payment, answer Answer, now time.Time) {
	d := &p.delivery
	d.sendAt = now.Add(s.backoff(d.failures, maxRefusalPause))
	if p.Nonce != s.count || p.cancelling() { // it may be refused only until those before it are mined
		return
	}
	if d.refusals == 0 {
		d.refusedSince = now
	}
	d.refusals++
	everyEndpoint := d.refusals >= max(min(s.writers, maxTried), 2)
	if !everyEndpoint || now.Sub(d.refusedSince) < s.patience(answer.Certain) {
		return
	}
	if !s.canSign || d.uncancellable || s.holder(p.Nonce, p) != nil {
		p.Released, d.uncancellable = true, false
		d.trouble = "every endpoint refuses it, so it is rarely sent again, and another transaction may take its nonce: " + answer.Words
		d.sendAt = now.Add(min(max(now.Sub(d.refusedSince), maxResendPause), maxReleasedPause))
		return
	}
	d.gaveUpOnFee = d.underpriced > 0
	s.cancel(p, ByRefusal, "every endpoint refused it, so an empty transaction takes its nonce: "+answer.Words)
}

// reconsider goes back to a payment that was given up, if its empty transaction is refused as well.
// The trouble is then the account's or the endpoints', and may pass.
func (s *state) reconsider(p *Payment, answer Answer) {
	refused := answer.Judged || answer.Outcome == provider.Rejected
	if p.Cancel == ByRefusal && refused && !p.delivery.outbid && !p.delivery.inPool {
		p.Cancel, p.Requeue = "", true
	}
}

// cancel decides that the payment's nonce is to go to an empty transaction.
func (s *state) cancel(p *Payment, cause Cause, note string) {
	p.Cancel, p.CancelNote, p.Released = cause, note, false
	d := &p.delivery
	d.missing, d.parked, d.trouble, d.underpriced = true, false, "", 0
	d.sendAt, d.signAt = time.Time{}, time.Time{}
	s.touch(p)
}

// unsigned says that a new variant could not be priced or signed.
type unsigned struct {
	payment *Payment
	words   string
}

func (o unsigned) apply(s *state, now time.Time) {
	d := &o.payment.delivery
	d.trouble = "replacing its transaction failed: " + o.words
	d.signAt = now.Add(4 * s.pace())
	if o.payment.RaiseOnce {
		o.payment.RaiseOnce = false
		s.touch(o.payment)
	}
	if p := o.payment; p.Cancel == ByRefusal && len(p.wanted()) == 0 { // so that it goes on if the refusals end
		p.Cancel, d.uncancellable = "", true
		s.touch(p)
	}
	s.review(o.payment, now)
}
