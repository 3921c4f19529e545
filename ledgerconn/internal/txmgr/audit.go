package txmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// maxAudited bounds the unknown transactions that an account keeps in memory.
const maxAudited = 100_000

// audit finds the transactions that used the account's nonces without the journal's knowledge.
//
// A journal that was restored from a backup has forgotten the payments made since, and has them
// queued again. Such transactions may also come from a wallet, so only an entry that one resembles is held.
type audit struct {
	search search // guarded by Queue.auditing

	// mu guards the rest against the operator's commands. Only the holder of Queue.auditing changes it.
	mu       sync.Mutex
	since    time.Time // the audit covers the transactions made after it; zero until it has begun
	found    map[uint64]bool
	byEffect map[common.Hash][]Use
	// covered is the nonce below which nothing is left to find.
	covered uint64
}

func (u *audit) restart(since time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.search, u.since, u.covered = search{}, since, 0
	u.found, u.byEffect = map[uint64]bool{}, map[common.Hash][]Use{}
}

func (u *audit) cover(below uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.covered = max(u.covered, below)
}

// reaches reports whether the audit goes back to the entry's submission.
func (u *audit) reaches(p *Payment) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return !u.since.IsZero() && !p.SubmittedAt.Before(u.since)
}

// clears reports that every unknown transaction which could have paid the entry is found, and that none resembles it.
func (u *audit) clears(p *Payment, spans []Span) bool {
	if !u.reaches(p) {
		return false
	}
	_, _, open := u.missing(spans)
	_, resembles := u.lookalike(p, spans)
	return !open && !resembles
}

// effectKey is equal for transactions that do the same.
func effectKey(c fees.Content) common.Hash {
	return crypto.Keccak256Hash(fmt.Append(nil, c.To, cmp.Or(c.Value, common.Big0)), c.Data)
}

// missing returns the lowest and highest of the nonces whose use has yet to be found.
func (u *audit) missing(spans []Span) (lowest, highest uint64, open bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, span := range spans {
		for nonce := max(span.First, u.covered); nonce < span.End; nonce++ {
			if u.found[nonce] {
				continue
			}
			if !open || nonce < lowest {
				lowest = nonce
			}
			highest, open = max(highest, span.End-1), true
			break
		}
	}
	return lowest, highest, open
}

// step reads some more blocks, and reports whether every unknown transaction since the audit's time has been found.
func (u *audit) step(ctx context.Context, a *Account, spans []Span, head uint64) (complete bool, err error) {
	if _, _, open := u.missing(spans); !open {
		return true, nil
	}
	if !u.search.started {
		if err := u.search.start(ctx, a.backend, 0, u.since, head); err != nil {
			return false, err
		}
		// A pruned node fails or says 0, and either leaves every nonce to be found.
		usedBefore, _ := a.backend.CountAt(ctx, a.address, u.search.origin)
		u.cover(usedBefore)
	}
	for range maxSearches {
		lowest, highest, open := u.missing(spans)
		if !open {
			return true, nil
		}
		if len(u.found) >= maxAudited {
			return false, fmt.Errorf("there are over %d", maxAudited)
		}
		if !u.search.midPass {
			uses, ahead := a.locate(ctx, lowest, head)
			if ahead {
				return false, fmt.Errorf("block %d does not show nonce %d as used", head, lowest)
			}
			if hasTransaction(uses, lowest) {
				u.add(uses)
				continue
			}
		}
		uses, more, err := u.search.step(ctx, a, highest, head)
		if err != nil {
			return false, err
		}
		u.add(uses)
		if !more && u.search.thorough() {
			// The rest were used before the origin, or by authorizations. Later nonces need a search of their own.
			count, err := a.backend.CountAt(ctx, a.address, head)
			if err != nil {
				return false, err
			}
			u.cover(min(highest+1, count))
			u.search = search{started: true, origin: u.search.origin, next: u.search.origin}
		}
		break
	}
	_, _, open := u.missing(spans)
	return !open, nil
}

func (u *audit) add(uses []Use) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, use := range uses {
		key := effectKey(use.Content)
		if use.Authorization || u.found[use.Nonce] && slices.ContainsFunc(u.byEffect[key], func(o Use) bool { return o.Hash == use.Hash }) {
			continue
		}
		use.Content = fees.Content{} // its key stands for it, and its data may be large
		u.found[use.Nonce] = true
		u.byEffect[key] = append(u.byEffect[key], use)
	}
}

// lookalike returns an unknown transaction that does what the entry does: the one that carries its tag, if any does.
func (u *audit) lookalike(p *Payment, spans []Span) (best Use, found bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	tag := p.feeTag()
	for _, use := range u.byEffect[effectKey(p.Content)] {
		suspect := slices.ContainsFunc(spans, func(s Span) bool { return s.First <= use.Nonce && use.Nonce < s.End })
		tagged := use.FeeCap != nil && fees.TagOf(use.FeeCap) == tag
		if suspect && (!found || tagged) {
			best, found = use, true
		}
	}
	return best, found
}
