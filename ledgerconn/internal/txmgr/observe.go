package txmgr

import (
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

// observation is something that has happened. Applying one updates the state, and marks the entries to be saved.
// This file has those of the chain, and delivery.go those of sends. The others stand beside the code that makes them.
type observation interface {
	apply(s *state, now time.Time)
}

// loaded is the content of the journal. It replaces the entries in memory.
type loaded struct {
	record  Record
	entries []Payment
}

func (o loaded) apply(s *state, now time.Time) {
	s.Record = o.record
	s.count, s.accounted = max(s.count, s.Floor), s.Floor
	s.payments = slices.DeleteFunc(s.payments, (*Payment).isEntry)
	for _, saved := range o.entries {
		p := new(saved)
		p.delivery = delivery{inPool: p.State == Pending, firstSentAt: p.SentAt, lookAt: now}
		if p.included() {
			p.tracking.usedSince = now
		}
		if p.State == InDoubt && !p.cancelling() {
			p.delivery.trouble = p.Reason
		}
		s.add(p)
	}
	s.accountForNonces()
}

// counted is a reading of the account's count of transactions, and of the head if that was read too.
type counted struct{ count, head uint64 }

const (
	// A lower count is far more often a node that lags than a reorg. It is believed after so many readings in a row, over so long.
	lowReadsToBelieve = 3
	lowTimeToBelieve  = 10 * time.Second
)

func (o counted) apply(s *state, now time.Time) {
	if o.head > 0 {
		s.setHead(o.head)
	}
	count := max(o.count, s.Floor)
	if count > s.count && s.counted {
		s.advancedAt = now
		s.hastenRefused(count)
	}
	if count >= s.count {
		s.lowReads = 0
		s.setCount(count)
	} else {
		if s.lowReads == 0 {
			s.lowSince = now
		}
		s.lowReads++
		if s.lowReads >= lowReadsToBelieve && now.Sub(s.lowSince) >= lowTimeToBelieve {
			s.setCount(count)
		}
	}
	s.counted = true
	s.accountForNonces()
	s.forget(now)
}

// setHead also starts the count of blocks for the payments that have been accepted since the last reading.
// The head at a send will not do, as an idle account has not read it for long.
func (s *state) setHead(head uint64) {
	s.head = head
	for _, p := range s.from(s.count) {
		if p.delivery.sentHead == 0 {
			p.delivery.sentHead = head
		}
	}
}

// hastenRefused ends the pauses of the payments that may have been refused only for those that have now been mined.
func (s *state) hastenRefused(count uint64) {
	for _, p := range s.from(count) {
		if d := &p.delivery; d.missing && !p.Released && (d.crowdedOut || p.Nonce == count) {
			d.sendAt = time.Time{}
		}
	}
}

func (s *state) setCount(count uint64) {
	if count == s.count {
		return
	}
	if count < s.count {
		s.accounted = min(s.accounted, count)
	}
	// Once one nonce of a gap has been filled, the rest need not wait again.
	if filled := s.holder(s.count, nil); filled == nil || !filled.filler {
		s.gapSince = time.Time{}
	}
	s.count, s.countHead, s.lowReads = count, s.head, 0
}

// accountForNonces moves accounted up to the count, and records the nonces that no payment of ours held.
func (s *state) accountForNonces() {
	for _, p := range s.from(s.accounted) {
		if p.Nonce >= s.count {
			break
		}
		if p.isEntry() || !p.Released {
			s.noteUnknown(s.accounted, p.Nonce)
			s.accounted = p.Nonce + 1
			// Nobody may ever ask for the receipt of a direct payment, so its nonce being used has to do.
			s.countProved = s.countProved || !p.watched() && p.Accepted
		}
	}
	s.noteUnknown(s.accounted, s.count)
	s.accounted = max(s.accounted, s.count)
}

// used is the use of a nonce in a block that was canonical when it was read.
type used struct {
	use Use
	// result is Succeeded, Failed or NoReceipt, and reason says why it failed. They matter only if the use is ours.
	result  Result
	reason  string
	receipt *Receipt
}

func (o used) apply(s *state, now time.Time) {
	use := o.use
	payments := s.at(use.Nonce)
	ours := slices.ContainsFunc(payments, func(p *Payment) bool { return p.variant(use.Hash) != nil || p.paidBy(use) })
	if !ours {
		s.noteUnknown(use.Nonce, use.Nonce+1)
	}
	s.head = max(s.head, use.Block)
	s.setCount(max(s.count, use.Nonce+1))
	for _, p := range payments {
		inclusion := Inclusion{Result: Displaced, Hash: use.Hash, Block: use.Block, BlockHash: use.BlockHash}
		switch {
		case p.paidBy(use):
			inclusion.Result = o.result
		case p.variant(use.Hash) != nil:
			inclusion.Result = Cancelled
		case use.Hash == (common.Hash{}):
			inclusion.Result = Untraced
		case !ours && p.resembles(use):
			inclusion.Result = Lookalike
		}
		sameBlock := p.Inclusion.Hash == use.Hash && p.Inclusion.BlockHash == use.BlockHash
		if p.Inclusion == inclusion || sameBlock && inclusion.Result == NoReceipt {
			continue
		}
		p.Inclusion, p.Held, p.Receipt = inclusion, false, nil
		if p.isEntry() {
			p.Receipt = o.receipt
		}
		if inclusion.Result == Displaced {
			p.Receipt = nil // it is another payment's
		}
		p.tracking = tracking{usedSince: now}
		if inclusion.Result == Failed {
			p.Reason = o.reason
		}
		s.countProved = s.countProved || p.fresh && p.variant(use.Hash) != nil
		s.countFailure(p)
		s.touch(p)
		s.review(p, now)
	}
}

func (s *state) countFailure(p *Payment) {
	if p.isEntry() && p.Inclusion.Result == Failed {
		s.failedInARow++
		s.succeededInARow = 0
	} else if p.isEntry() && p.Inclusion.Result == Succeeded {
		s.failedInARow = 0
		s.succeededInARow++
	}
}

// notFound says that a search for the use of a payment's nonce, or for its receipt, has found nothing so far.
type notFound struct {
	payment *Payment
	// progressed says that the search has more blocks to read, and should go on at once.
	progressed bool
}

func (o notFound) apply(s *state, now time.Time) {
	t := &o.payment.tracking
	if t.usedSince.IsZero() {
		t.usedSince = now
	}
	if !o.progressed {
		t.tries++
		t.retryAt = now.Add(s.backoff(t.tries, time.Minute) / 2)
	}
	s.review(o.payment, now)
}

// orphaned says that a block is no longer on the chain.
type orphaned struct{ block common.Hash }

func (o orphaned) apply(s *state, now time.Time) {
	for _, p := range s.payments {
		if !p.included() || p.Inclusion.BlockHash != o.block {
			continue
		}
		p.Inclusion, p.Held, p.Receipt = Inclusion{}, false, nil
		p.tracking, p.RaiseOnce = tracking{}, false
		p.delivery = delivery{tried: p.delivery.tried, firstSentAt: now, sentHead: s.head, lookAt: now, trouble: "a reorg took its nonce out of its block"}
		s.setCount(max(min(s.count, p.Nonce), s.Floor))
		s.touch(p)
		s.review(p, now)
	}
}
