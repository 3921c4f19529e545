package txmgr

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

const (
	// maxHandedOver bounds the queued entries that one HandOver looks at.
	maxHandedOver = 1024
	// idleBlocks is how many blocks may pass over an account's next transaction before it counts as making no progress.
	idleBlocks = 5
	// siblingNonceAge is how old a reading of another account's nonces may be.
	siblingNonceAge = 2 * time.Second
)

// Stalled reports that the account makes no progress, so that entries of its pools are better paid by others.
func (q *Queue) Stalled() bool {
	idle := inspect(q.account, func(s *state, _ time.Time) bool {
		next := s.holder(s.count, nil)
		return s.Paused || next != nil && next.managed() && s.blocksWaited(next) >= idleBlocks
	})
	return idle || q.Problem() != nil
}

// HandOver offers some of the queued entries that may still move to choose, and gives each to the account that it names.
// It returns those accounts. Each call goes on where the last ended, and only one may run at a time.
func (q *Queue) HandOver(ctx context.Context, choose func(Payment) (common.Address, bool)) ([]common.Address, error) {
	queued, err := q.cfg.Journal.Queued(ctx, q.handedThrough, maxHandedOver)
	q.handedThrough = 0
	if len(queued) == maxHandedOver {
		q.handedThrough = queued[len(queued)-1].Sequence
	}
	var accounts []common.Address
	moves := map[common.Address][]Payment{}
	for _, p := range queued {
		if !p.movable() {
			continue
		}
		to, ok := choose(p)
		if !ok {
			continue
		}
		if !slices.Contains(accounts, to) {
			accounts = append(accounts, to)
		}
		p.Reason, p.ClearedBelow = "", 0 // both are about this account
		moves[to] = append(moves[to], p)
	}
	// An entry is saved before it leaves, and that fails once it has moved. So only one account can send it.
	for _, to := range accounts {
		if err == nil {
			err = q.cfg.Journal.Move(ctx, moves[to], to)
		}
	}
	q.Wake()
	return accounts, unlessOvertaken(err)
}

// searchSiblings is searchAccount for the other accounts of an entry's pool. In a run that the file has forgotten, it may have moved to any.
func (q *Queue) searchSiblings(ctx context.Context, p *Payment) (all searchResult) {
	if !p.movable() || !q.inherited(p) {
		return all
	}
	siblings, err := q.cfg.Siblings(ctx, p.Pool)
	if err != nil {
		return searchResult{finding: stuck, reason: Brief(err)}
	}
	elsewhere := p.Snapshot()
	elsewhere.ClearedBelow = 0
	for _, sibling := range siblings {
		least, err := sibling.account.leastNonce(ctx, siblingNonceAge)
		if err != nil {
			return searchResult{finding: stuck, reason: Brief(err)}
		}
		found := sibling.searchAccount(ctx, &elsewhere, least)
		if found.reason != "" {
			found.reason = fmt.Sprintf("account %s of its pool: %s", sibling.account.address, found.reason)
		}
		all = all.and(found, p)
	}
	return all
}
