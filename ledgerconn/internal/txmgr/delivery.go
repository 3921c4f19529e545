package txmgr

import (
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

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
	deadlineNote  = "its deadline passed before it was mined"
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
		p.Pinned = true
		p.delivery, p.tracking = delivery{firstSentAt: now}, tracking{}
	}
	if !s.has(p) {
		s.add(p)
	}
	if p.variant(o.tx.Hash()) == nil {
		p.Variants = append(p.Variants, Variant{Tx: o.tx, Empty: o.empty})
		p.RaiseOnce = false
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
	// behindFailure says that an earlier transaction of its batch was not accepted.
	behindFailure bool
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
	s.acceptedAt = time.Time{}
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
		if len(p.Variants) == 1 { // a replacement takes no more room
			s.window.recordAccepted(s.depth(p.Nonce))
		}
	}
	s.acceptedAt = now
	d.crowdedOut = false
	p.Accepted = p.Accepted || !v.Empty
	d.inPool, d.missing, d.trouble = true, false, ""
	d.failures, d.underpriced, d.outbid = 0, 0, false
	if v.Empty && d.gaveUpOnFee && !slices.ContainsFunc(p.Variants, func(o Variant) bool { return !o.Empty && o.Tx.GasFeeCapCmp(v.Tx) >= 0 }) {
		p.Requeue = true // fees had risen past its offer, which is no fault of its own
	}
	d.taker, d.sentHead = o.Endpoint, 0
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
