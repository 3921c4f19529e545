package txmgr

import (
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	// maxTried bounds the endpoints that one payment goes round.
	maxTried = 8
	// stallBlocks is how many blocks may pass over the account's next transaction before its endpoint is doubted.
	stallBlocks = 3
	// stuckBlocks is the same for a transaction that every endpoint has.
	stuckBlocks = 10
	// maxRefusalPause keeps the resends of a refused payment frequent enough to reach every endpoint in time.
	maxRefusalPause  = 2 * time.Second
	maxReleasedPause = 10 * time.Minute
	maxResendPause   = 10 * time.Second

	expiredNote   = "its expiry passed before it could be sent"
	cancelledNote = "it was cancelled"
)

// leaving says that a transaction is about to be sent. It is saved first, so a crash leaves it in doubt.
type leaving struct {
	payment *Payment
	tx      *types.Transaction
	empty   bool
}

func (o leaving) apply(s *state, now time.Time) {
	p := o.payment
	if len(p.Variants) == 0 {
		p.Nonce, p.SignedAt, p.fresh = o.tx.Nonce(), now, p.Given == nil
		p.delivery, p.tracking = delivery{firstSentAt: now}, tracking{}
	}
	if !s.has(p) {
		s.add(p)
	}
	if p.variant(o.tx.Hash()) == nil {
		p.Variants = append(p.Variants, Variant{Tx: o.tx, Empty: o.empty})
	}
	p.variant(o.tx.Hash()).Sends++
	p.Sends++
	p.SentAt, p.ResendOnce, p.Released = now, false, false
	d := &p.delivery
	d.stalled, d.parked, d.unseenAt = false, false, time.Time{}
	d.lookAt = now.Add(time.Minute) // until the send has ended
	s.touch(p)
	s.review(p, now)
}

// tracked says that a transaction may have left earlier, as before a restart.
type tracked struct {
	payment *Payment
	tx      *types.Transaction
}

func (o tracked) apply(s *state, now time.Time) {
	p := o.payment
	if v := p.variant(o.tx.Hash()); v != nil && !v.refused() {
		return
	}
	leaving{payment: p, tx: o.tx}.apply(s, now)
	s.forgetRefusal(p)
	s.scheduleLookup(p, now)
}

// sent is the end of a send.
type sent struct {
	payment *Payment
	tx      *types.Transaction
	Answer
	// pendingAbove says that a node counts a pooled transaction with the nonce. It is read when the refusal speaks of one.
	pendingAbove bool
	// poor says that the account's balance explains the refusal.
	poor bool
}

func (o sent) apply(s *state, now time.Time) {
	p := o.payment
	v := p.variant(o.tx.Hash())
	if v == nil || p.Final() { // the chain was quicker than the reply
		return
	}
	d := &p.delivery
	d.lookAt = now
	if o.Endpoint != "" && o.Outcome != provider.NotSent {
		d.tried = slices.DeleteFunc(d.tried, func(name string) bool { return name == o.Endpoint })
		d.tried = append(d.tried[max(len(d.tried)-maxTried+1, 0):], o.Endpoint)
	}
	s.touch(p)
	switch o.Outcome {
	case provider.Accepted:
		o.accepted(s, v, now)
	case provider.NotSent:
		o.stayed(s, v, now)
	default:
		o.failed(s, v, now)
	}
	if len(p.Variants) > 0 {
		s.review(p, now)
	}
}

func (o sent) accepted(s *state, v *Variant, now time.Time) {
	p, d := o.payment, &o.payment.delivery
	if v.Sends-v.Refusals == 1 { // its first arrival, which starts its wait at this fee
		p.SignedAt = now
		d.lookPause = 0
	}
	p.Accepted = p.Accepted || !v.Empty
	d.inPool, d.missing, d.trouble = true, false, ""
	d.failures, d.underpriced, d.outbid = 0, 0, false
	if v.Empty && d.gaveUpOnFee && !slices.ContainsFunc(p.Variants, func(o Variant) bool { return !o.Empty && o.Tx.GasFeeCapCmp(v.Tx) >= 0 }) {
		p.Requeue = true // fees had risen past its offer, which is no fault of its own
	}
	d.taker, d.sentHead = o.Endpoint, s.head
	s.scheduleLookup(p, now)
	s.forgetRefusal(p)
}

// stayed takes back a send of which no byte left.
func (o sent) stayed(s *state, v *Variant, now time.Time) {
	p, d := o.payment, &o.payment.delivery
	v.Sends--
	p.Sends--
	if v.Sends == 0 {
		p.Variants = slices.DeleteFunc(p.Variants, func(other Variant) bool { return other.Tx.Hash() == o.tx.Hash() })
	}
	d.failures++
	d.trouble = "it could not be sent: " + o.Words
	d.sendAt = now.Add(s.backoff(d.failures, maxResendPause))
	if len(p.Variants) > 0 {
		p.Released = slices.Contains(s.refused, p)
		return
	}
	s.remove(p)
	switch {
	case p.Cancel == ByCaller:
		p.end(Rejected, cancelledNote, now)
	case p.Given != nil && errors.Is(o.Err, provider.ErrWrongChain):
		p.end(Rejected, o.Words, now)
	default:
		p.requeue(d.trouble)
	}
}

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

	outbid := o.Refusal == dialect.ReplacementUnderpriced && firstOfVariant && len(p.Variants) > 1
	taken := o.Refusal == dialect.ReplacementUnderpriced || o.Refusal == dialect.NonceInPool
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
	if p := o.payment; p.Cancel == ByRefusal && len(p.wanted()) == 0 { // so that it goes on if the refusals end
		p.Cancel, d.uncancellable = "", true
		s.touch(p)
	}
	s.review(o.payment, now)
}

// scheduleLookup spaces a payment's lookups further and further apart.
func (s *state) scheduleLookup(p *Payment, now time.Time) {
	d := &p.delivery
	d.lookPause = min(max(2*d.lookPause, 4*s.pace()), time.Minute)
	if d.vanished == 1 { // a second time shows a pattern
		d.lookPause = 2 * s.pace()
	}
	d.lookAt = now.Add(d.lookPause)
	if gapAt := p.SentAt.Add(s.gapAfter); now.Before(gapAt) && (s.private && d.inPool || gapAt.Before(d.lookAt)) {
		d.lookAt = gapAt
	}
}

// lookedUp is the result of asking the endpoints for a payment's transactions.
type lookedUp struct {
	payment *Payment
	Sighting
	// sends is how many the payment had when the lookup began.
	sends int
}

func (o lookedUp) apply(s *state, now time.Time) {
	p, d := o.payment, &o.payment.delivery
	if p.Sends != o.sends || !s.has(p) || !s.unmined(p) {
		return
	}
	s.scheduleLookup(p, now)
	d.shown = len(o.Holders) > 0
	if !d.shown {
		// A lookup that failed counts too. At worst the same bytes go out again, which cannot pay twice.
		if d.inPool && d.trouble == "" {
			d.vanished++
		}
		d.inPool, d.missing = false, true
		if len(o.Others) > 0 {
			d.unseenAt = now
		}
		// Some pools show nothing. But where they show a later transaction, taking this one and dropping it is a refusal.
		laterShown := slices.ContainsFunc(s.from(p.Nonce+1), func(later *Payment) bool { return later.delivery.shown })
		if p.managed() && d.vanished >= 2 && len(o.Others) > 0 && laterShown && !s.private {
			d.lookPause = 0
			s.countRefusal(p, Answer{Words: "they accept it, and drop it"}, now)
		}
		s.review(p, now)
		return
	}
	if !p.cancelling() && (!p.Accepted || p.Released) {
		p.Accepted, p.Released = true, false
		s.touch(p)
	}
	if !d.inPool {
		d.trouble = ""
	}
	d.inPool, d.missing, d.parked, d.refusals, d.unseenAt = true, false, false, 0, time.Time{}
	d.vanished = 0
	waited := s.blocksWaited(p)
	confined := len(o.Others) > 0 && (waited >= stallBlocks || now.Sub(p.SentAt) >= s.gapAfter)
	d.stalled = confined || p.Nonce == s.count && waited >= stuckBlocks
	s.review(p, now)
}

// blocksWaited counts the blocks since the payment was accepted in which the account has not moved.
func (s *state) blocksWaited(p *Payment) uint64 {
	since := max(p.delivery.sentHead, s.countHead)
	if since == 0 {
		return 0
	}
	return s.head - min(s.head, since)
}

// swallowed reports that the endpoint which took the account's next transaction seems not to have passed it on.
func (s *state) swallowed(p *Payment, seen Sighting) bool {
	taker := p.delivery.taker
	elsewhere := slices.ContainsFunc(seen.Holders, func(name string) bool { return !slices.Contains(p.delivery.tried, name) })
	asked := slices.ContainsFunc(seen.Others, func(name string) bool { return name != taker })
	return taker != "" && s.writers > 1 && asked && !elsewhere && p.Nonce == s.count && s.unmined(p) && s.blocksWaited(p) >= stallBlocks
}
