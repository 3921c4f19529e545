package outbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// stallMemory is how long an account that has stalled is passed over. One that
// lacks money looks sound again as soon as its entries have been moved away.
const stallMemory = 30 * time.Second

// pools chooses among the accounts of a chain's pools.
type pools struct {
	mu        sync.Mutex
	turns     map[string]int // the choices made for each pool
	stalled   map[common.Address]bool
	stalledAt map[common.Address]time.Time // when each was last seen to be
}

func newPools() *pools {
	return &pools{turns: map[string]int{}, stalledAt: map[common.Address]time.Time{}}
}

func (p *pools) setStalled(stalled map[common.Address]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = stalled
	for account := range stalled {
		p.stalledAt[account] = time.Now()
	}
}

// soundness says what is known of an account's progress. A higher one is better.
type soundness int

const (
	stalledNow soundness = iota
	stalledLately
	sound
)

// choose takes turns among the soundest members of a pool, and says how sound those are.
func (p *pools) choose(pool string, members []common.Address) (common.Address, soundness) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ranked [sound + 1][]common.Address
	best := stalledNow
	for _, member := range members {
		rank := sound
		if p.stalled[member] {
			rank = stalledNow
		} else if time.Since(p.stalledAt[member]) < stallMemory {
			rank = stalledLately
		}
		ranked[rank] = append(ranked[rank], member)
		best = max(best, rank)
	}
	p.turns[pool]++
	return ranked[best][p.turns[pool]%len(ranked[best])], best
}

// rebalance moves the unsigned entries of pools away from the accounts that make no progress.
func (o *Outbox) rebalance(ctx context.Context) {
	if len(o.cfg.Pools) == 0 {
		return
	}
	senders := slices.DeleteFunc(o.localSenders(), func(s *sender) bool { return s.chain.paused.Load() || !s.queue.Stalled() })
	for name, c := range o.chains {
		stalled := map[common.Address]bool{}
		for _, s := range senders {
			if s.id.Chain == name && !s.guest {
				stalled[s.id.From] = true
			}
		}
		c.pools.setStalled(stalled)
	}
	for _, s := range senders {
		receivers, _ := s.queue.HandOver(ctx, s.chooseAnother) // what fails is tried again the next time
		for _, to := range receivers {
			o.wakeSender(ctx, store.Account{Chain: s.id.Chain, From: to})
		}
	}
}

// chooseAnother returns the account that a queued entry should move to, if any.
func (s *sender) chooseAnother(p txmgr.Payment) (common.Address, bool) {
	pools, members := s.chain.pools, s.box.cfg.Pools[p.Pool]
	if !s.sendsForAll(members) { // another replica would not know whether the entry must be checked against a restore
		return common.Address{}, false
	}
	// An entry with a reason may itself be what stalls each account. It visits each once, and then rests, so that it can be judged.
	var failedAt map[common.Address]bool
	if p.Reason == "" {
		failedAt = s.chain.visits.of(p.Key)
	} else {
		failedAt = s.recordVisit(p.Key, p.WouldFail())
	}
	candidates := slices.DeleteFunc(slices.Clone(members), func(member common.Address) bool {
		failed, visited := failedAt[member]
		// It is better to wait at an account that has yet to try it than at one where it fails.
		return failed || visited && !p.WouldFail()
	})
	if len(candidates) == 0 {
		return common.Address{}, false
	}
	to, rank := pools.choose(p.Pool, candidates)
	return to, p.Reason != "" || rank != stalledNow
}

func (s *sender) sendsForAll(members []common.Address) bool {
	o := s.box
	if o.replica == nil {
		return true
	}
	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	elsewhere := func(member common.Address) bool {
		return o.senders[store.Account{Chain: s.id.Chain, From: member}] == nil
	}
	return !slices.ContainsFunc(members, elsewhere)
}

// recordVisit notes that this account cannot send an entry, and returns the entry's visits.
func (s *sender) recordVisit(key string, failed bool) map[common.Address]bool {
	// Well over what an account needs to judge the entry.
	memory := max(time.Minute, 20*s.chain.provider.Status().BlockTime)
	s.chain.visits.record(key, s.id.From, failed, memory)
	return s.chain.visits.of(key)
}

// triedByAll is asked about an entry that has just failed at this account.
func (s *sender) triedByAll(p txmgr.Payment) bool {
	failedAt := s.recordVisit(p.Key, true)
	return !slices.ContainsFunc(s.box.cfg.Pools[p.Pool], func(member common.Address) bool { return !failedAt[member] })
}

// siblings returns the queues of the other accounts in a pool.
func (s *sender) siblings(ctx context.Context, pool string) ([]*txmgr.Queue, error) {
	var queues []*txmgr.Queue
	for _, member := range s.box.cfg.Pools[pool] {
		if member == s.id.From {
			continue
		}
		// The accounts of a pool are given to one replica, and a sender that has a signer is not dropped.
		sibling, err := s.box.useSender(ctx, store.Account{Chain: s.id.Chain, From: member})
		if err != nil {
			return nil, err
		}
		sibling.release()
		// Until it notices a restore, it takes its forgotten transactions for known ones.
		if err := sibling.lease.Confirm(ctx); err != nil {
			return nil, err
		}
		queues = append(queues, sibling.queue)
	}
	return queues, nil
}
