package txmgr

import (
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

// dueLookups returns the unmined payments that it is time to look up. Of the direct
// ones, that is only the next to be mined, until it turns out to have been dropped.
func (s *state) dueLookups(now time.Time) []*Payment {
	awaited := slices.ContainsFunc(s.from(s.count), func(p *Payment) bool { return p.watchers > 0 })
	next := s.holder(s.count, nil)
	behindGap := next != nil && s.dropped(next)
	var due []*Payment
	for _, p := range s.from(s.count) {
		wanted := p.managed() && s.worthLookingUp(p, next, now) || !p.managed() && awaited && !p.Released && (p == next || behindGap && p.Nonce <= s.count+maxLookups)
		if wanted && !p.included() && !now.Before(p.delivery.lookAt) && len(p.wanted()) > 0 && len(due) < maxLookups {
			due = append(due, p)
		}
	}
	return due
}

// worthLookingUp leaves out the entries that a pool has taken, while those ahead of them are being mined, and those far back in line.
func (s *state) worthLookingUp(p, next *Payment, now time.Time) bool {
	if !p.delivery.inPool || p == next || next != nil && next.delivery.vanished > 0 {
		return true
	}
	return s.depth(p.Nonce) <= usualShare+1 && now.Sub(s.advancedAt) > 2*s.pace()
}

// dropped reports a payment that no endpoint showed, when it had had time to reach them.
func (s *state) dropped(p *Payment) bool {
	unseenAt := p.delivery.unseenAt
	return !unseenAt.IsZero() && unseenAt.Sub(p.SentAt) >= s.gapAfter
}

// lookUp asks the endpoints whether they still have the transactions that are not mined.
func (a *Account) lookUp(ctx context.Context) error {
	// Twice, as finding the next one dropped makes those behind it due.
	for range 2 {
		var (
			asked []lookedUp
			lists [][]common.Hash
		)
		a.mu.Lock()
		for _, p := range a.state.dueLookups(a.manager.now()) {
			asked = append(asked, lookedUp{payment: p, sends: p.Sends})
			lists = append(lists, p.hashesToLookUp())
		}
		a.mu.Unlock()
		if len(asked) == 0 {
			return nil
		}
		sightings := a.backend.Lookup(ctx, lists)
		if err := ctx.Err(); err != nil {
			return err
		}
		results := make([]observation, len(asked))
		for i, result := range asked {
			result.Sighting = sightings[i]
			a.demoteIfSwallowed(result)
			results[i] = result
		}
		if err := a.observe(ctx, results...); err != nil {
			return err
		}
	}
	return nil
}

// hashesToLookUp lists the newest variants that should be mined, and the newest that a node took.
func (p *Payment) hashesToLookUp() []common.Hash {
	var hashes []common.Hash
	anyTaken := false
	for i, v := range p.wanted() {
		if i < maxLookedUp-1 || !anyTaken && !v.refused() {
			hashes = append(hashes, v.Tx.Hash())
			anyTaken = anyTaken || !v.refused()
		}
	}
	return hashes
}

func (a *Account) demoteIfSwallowed(result lookedUp) {
	taker := inspect(a, func(s *state, _ time.Time) string {
		if s.swallowed(result.payment, result.Sighting) {
			return result.payment.delivery.taker
		}
		return ""
	})
	if taker != "" {
		a.backend.Demote(taker, "it accepted a transaction that was not mined, and that reached no other endpoint")
	}
}

// scheduleLookup spaces a payment's lookups further and further apart.
func (s *state) scheduleLookup(p *Payment, now time.Time) {
	d := &p.delivery
	d.lookPause = min(max(2*d.lookPause, 4*s.pace()), time.Minute)
	if d.vanished == 1 { // a second time shows a pattern
		d.lookPause = 2 * s.pace()
	}
	d.lookAt = now.Add(d.lookPause)
	if gapAt := p.SentAt.Add(s.gapAfter); now.Before(gapAt) && (s.hidden(p) && d.inPool || gapAt.Before(d.lookAt)) {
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
		if p.managed() && d.vanished >= 2 && len(o.Others) > 0 && laterShown && !s.hidden(p) {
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
	if p.delivery.sentHead == 0 {
		return 0
	}
	since := max(p.delivery.sentHead, s.countHead)
	return s.head - min(s.head, since)
}

// swallowed reports that the endpoint which took the account's next transaction seems not to have passed it on.
func (s *state) swallowed(p *Payment, seen Sighting) bool {
	taker := p.delivery.taker
	elsewhere := slices.ContainsFunc(seen.Holders, func(name string) bool { return !slices.Contains(p.delivery.tried, name) })
	asked := slices.ContainsFunc(seen.Others, func(name string) bool { return name != taker })
	return taker != "" && s.writers > 1 && asked && !elsewhere && p.Nonce == s.count && s.unmined(p) && s.blocksWaited(p) >= stallBlocks
}
