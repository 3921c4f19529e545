package txmgr

import (
	"cmp"
	"context"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// candidate is a queued entry that is being made ready for a batch.
type candidate struct {
	payment *Payment
	offer   fees.Offer
	content fees.Content // with its gas, once that has been estimated
}

func (r *round) offerFor(p *Payment) (fees.Offer, error) {
	return r.market.For(p.Options.Pricing).TaggedOffer(fees.Offer{}, p.feeTag())
}

// cost is the most that its transaction can take from the account.
func (c candidate) cost() *big.Int { return c.content.Transaction(big.NewInt(1), 0, c.offer).Cost() }

// leastCost is cost before the estimate.
func (c candidate) leastCost() *big.Int {
	c.content = c.payment.Content
	c.content.Gas = max(c.content.Gas, params.TxGas)
	return c.cost()
}

// roomFor is how many more entries may be sent, if the last of them is p.
//
// Calls that each pass their estimate can still revert together, as when a token runs out.
// So more than the usual share of them are sent only as far as earlier entries have succeeded.
func (s *state) roomFor(p *Payment, inFlight int, now time.Time) int {
	size := s.window.size(now)
	if len(p.Content.Data) > 0 {
		size = min(size, usualShare*max(min(s.succeededInARow, MaxInFlight), 1))
	}
	return size - inFlight
}

// followers returns the entries that can go in one batch with the first. It stops at
// any that needs a closer look, which that gets when it is first in the queue itself.
func (q *Queue) followers(ctx context.Context, r *round, first *Payment) []candidate {
	a := q.account
	a.mu.Lock()
	now := a.manager.now()
	inFlight := len(a.state.inFlight()) + 1
	room := a.state.window.size(now) - inFlight
	a.mu.Unlock()
	limit := min(room, q.batchSize()-1, cmp.Or(q.lookAhead, maxBatch))
	if limit <= 0 || first.Reason != "" || q.parks > 0 { // the estimates of followers would be wasted on an entry that keeps failing
		return nil
	}
	queued, _ := q.cfg.Journal.Queued(ctx, first.Sequence, limit) // the next read of the first reports a failure
	var ready []candidate
	for i := range queued {
		p := &queued[i]
		offer, err := r.offerFor(p)
		ordinary := err == nil && p.Given == nil && p.Options.Route == first.Options.Route && !p.overdue(now) && !beyondAnyBalance(p.Content.Value)
		fits := inspect(a, func(s *state, now time.Time) bool { return s.roomFor(p, inFlight+i, now) > 0 })
		if !ordinary || !fits || !q.clearedAlready(ctx, r, p) {
			break
		}
		ready = append(ready, candidate{payment: p, offer: offer})
	}
	return ready
}

// estimateAll returns the candidates before the first whose estimate fails. The error is that of the very first.
func (q *Queue) estimateAll(ctx context.Context, r *round, candidates []candidate) ([]candidate, error) {
	errs := make([]error, len(candidates))
	q.account.manager.sideBySide(len(candidates), maxBatch, func(i int) {
		c := &candidates[i]
		c.content = c.payment.Content
		c.content.Gas, errs[i] = q.gasFor(ctx, c.payment, r.head)
		if errs[i] == nil {
			errs[i] = q.account.priceBlobs(ctx, &c.content)
		}
	})
	for i, err := range errs {
		if err != nil {
			q.lookAhead = max(i, 1)
			return candidates[:i], errs[0]
		}
	}
	q.lookAhead = min(4*q.lookAhead, maxBatch)
	return candidates, nil
}

// affordable returns as many of the candidates as the balance covers together, and at least the first.
func (q *Queue) affordable(r *round, candidates []candidate) []candidate {
	total := inspect(q.account, func(s *state, _ time.Time) *big.Int { return s.committed() })
	for i, c := range candidates {
		total.Add(total, c.cost())
		if i > 0 && total.Cmp(r.balance) > 0 {
			q.lookAhead = i
			return candidates[:i]
		}
	}
	return candidates
}

// signCandidates gives the candidates their nonces, and returns those before the first that cannot be signed. The caller has the turn.
func (q *Queue) signCandidates(ctx context.Context, r *round, candidates []candidate) ([]outgoing, error) {
	a := q.account
	var nonces []uint64
	a.mu.Lock()
	next := r.leastNonce
	for _, c := range candidates {
		if q.unchecked(c.payment) { // the chain may have shown more since checkBackup
			break
		}
		c.payment.Since = r.head
		next = a.state.freeNonce(next)
		nonces = append(nonces, next)
		next++
	}
	a.mu.Unlock()
	if len(nonces) == 0 {
		return nil, errOvertaken
	}

	batch, errs := make([]outgoing, len(nonces)), make([]error, len(nonces))
	a.manager.sideBySide(len(nonces), maxSigning, func(i int) {
		c := candidates[i]
		batch[i].payment = c.payment
		batch[i].tx, errs[i] = q.sign(ctx, r.market.Chain, c.content.Transaction(r.market.Chain, nonces[i], c.offer))
	})
	for i, err := range errs {
		if err != nil {
			q.lookAhead = max(i, 1)
			return batch[:i], errs[0]
		}
	}
	return batch, nil
}
