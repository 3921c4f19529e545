package outbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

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
	// visits holds, for each entry that was the first of a stalled account, its last visit to each account.
	visits lru.BasicLRU[string, map[common.Address]visit]
}

// visit is a time at which an entry could not be sent by an account.
type visit struct {
	at time.Time
	// tried is false if it only waited for the account's earlier transactions.
	tried bool
}

// maxVisitors bounds the entries whose moves are remembered.
const maxVisitors = 4096

func newPools() *pools {
	return &pools{turns: map[string]int{}, stalledAt: map[common.Address]time.Time{}, visits: lru.NewBasicLRU[string, map[common.Address]visit](maxVisitors)}
}

func (p *pools) recordVisit(key string, account common.Address, tried bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	visits, known := p.visits.Get(key)
	if !known {
		visits = map[common.Address]visit{}
		p.visits.Add(key, visits)
	}
	visits[account] = visit{at: time.Now(), tried: tried}
}

// recentVisits returns an entry's visits that are newer than memory.
func (p *pools) recentVisits(key string, memory time.Duration) map[common.Address]visit {
	p.mu.Lock()
	defer p.mu.Unlock()
	visits, _ := p.visits.Get(key)
	recent := maps.Clone(visits)
	maps.DeleteFunc(recent, func(_ common.Address, v visit) bool { return time.Since(v.at) >= memory })
	return recent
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
	failedHere := s.queue.Tried(p)
	if p.Reason != "" {
		pools.recordVisit(p.Key, s.id.From, failedHere)
	}
	visits := s.recentVisits(p)
	candidates := slices.DeleteFunc(slices.Clone(members), func(member common.Address) bool {
		last, visited := visits[member]
		// It is better to wait at an account that has yet to try it than at one where it fails.
		return last.tried || visited && !failedHere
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

func (s *sender) recentVisits(p txmgr.Payment) map[common.Address]visit {
	members := s.box.cfg.Pools[p.Pool]
	// Time to go round the pool, and then well over what the last account needs to judge the entry.
	memory := time.Duration(len(members))*time.Second + max(time.Minute, 20*s.chain.provider.Status().BlockTime)
	return s.chain.pools.recentVisits(p.Key, memory)
}

// triedByAll is asked about an entry that has just failed at this account.
func (s *sender) triedByAll(p txmgr.Payment) bool {
	s.chain.pools.recordVisit(p.Key, s.id.From, true)
	visits := s.recentVisits(p)
	return !slices.ContainsFunc(s.box.cfg.Pools[p.Pool], func(member common.Address) bool { return !visits[member].tried })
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
