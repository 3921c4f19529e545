package txmgr

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxDrained bounds the batches that one round tries.
	maxDrained = 32
	// maxParkPause bounds the pause between tries of an entry that cannot be sent.
	maxParkPause = 4 * time.Second
)

// outcome is what came of trying a queued entry.
type outcome uint8

const (
	dequeued outcome = iota // it was sent, held or ended
	waits                   // it waits for something that a later block will bring, and so do those behind it
	parked                  // it cannot be sent for now, and is tried again after a pause
	failing                 // its estimate fails
)

// round is what is read once for all the entries that one Advance sends.
type round struct {
	read       bool
	head       uint64
	leastNonce uint64
	market     fees.Market
	balance    *big.Int
}

func (q *Queue) readRound(ctx context.Context, r *round) error {
	if r.read {
		return nil
	}
	a := q.account
	err := a.manager.together(
		func() (err error) {
			r.head, err = a.newestBlock(ctx)
			return err
		},
		func() (err error) {
			r.leastNonce, err = a.leastNonce(ctx, 0)
			return err
		},
		func() (err error) {
			r.market, err = a.backend.Market(ctx)
			return err
		},
		func() (err error) {
			r.balance, err = a.backend.Balance(ctx, a.address)
			return err
		},
		func() error {
			a.checkDelegation(ctx)
			return nil
		},
	)
	r.read = err == nil
	return err
}

func (q *Queue) firstQueued(ctx context.Context, after uint64) (*Payment, error) {
	entries, err := q.cfg.Journal.Queued(ctx, after, 1)
	if len(entries) == 0 {
		return nil, err
	}
	return &entries[0], nil
}

// drain sends the queued entries in order, while there is room. It reports whether any are left.
func (q *Queue) drain(ctx context.Context) (queued bool, err error) {
	var r round
	for range maxDrained {
		p, err := q.firstQueued(ctx, 0)
		if p == nil {
			q.setBlockedBy("")
			return false, err
		}
		if inspect(q.account, func(*state, time.Time) bool { return q.paused() }) {
			return true, q.note(ctx, p, pausedNote)
		}
		if p.Key != q.failing.key || p.Version != q.failing.version {
			q.failing.restart(p)
			q.parks, q.retryAt = 0, time.Time{}
			q.setBlockedBy("")
		}
		result := parked
		if !q.account.manager.now().Before(q.retryAt) {
			result, err = q.tryFirst(ctx, &r, p)
		}
		if err == nil && result != dequeued && q.failing.setAside {
			err = q.overtake(ctx, &r, p)
		}
		if err != nil || result != dequeued {
			return true, err
		}
	}
	q.Wake()
	return true, nil
}

// tryFirst tries the first queued entry, and records why if it has to stay.
func (q *Queue) tryFirst(ctx context.Context, r *round, p *Payment) (outcome, error) {
	result, reason, err := q.try(ctx, r, p, true)
	if result == failing {
		result, reason, err = q.judge(ctx, r, p, err)
	}
	if ctx.Err() != nil || overtaken(err) {
		return waits, err
	}
	if err != nil {
		result, reason = parked, Brief(err)
	}
	if result == dequeued {
		return dequeued, nil
	}
	if result == parked {
		q.parks++
		q.retryAt = inspect(q.account, func(s *state, now time.Time) time.Time { return now.Add(s.backoff(q.parks, maxParkPause)) })
	}
	return result, q.note(ctx, p, reason)
}

// try sends a queued entry if it can and, if withFollowers is set, those behind it that are
// ready too. The results are those of the first. If its estimate fails, the error is the Verdict.
func (q *Queue) try(ctx context.Context, r *round, p *Payment, withFollowers bool) (result outcome, reason string, err error) {
	a := q.account
	// Before the round is read, so that an account without room makes no calls, and after it, which settles the nonce.
	if blocked, reason := q.blocked(p, r); blocked {
		return waits, reason, nil
	}
	if p.Given != nil {
		return q.trySigned(ctx, p)
	}
	if q.cfg.Signer == nil {
		return parked, "its account is not among the Config's", nil
	}
	if err := q.readRound(ctx, r); err != nil {
		return parked, "", err
	}
	if blocked, reason := q.blocked(p, r); blocked {
		return waits, reason, nil
	}
	if cleared, result, reason, err := q.checkBackup(ctx, r, p); !cleared {
		return result, reason, err
	}
	if p.overdue(a.manager.now()) {
		return dequeued, "", q.end(ctx, p, Expired, p.whyExpired())
	}
	if beyondAnyBalance(p.Content.Value) {
		return dequeued, "", q.end(ctx, p, Rejected, "insufficient funds: its value is more than any account can hold")
	}
	first := candidate{payment: p}
	first.offer, err = r.offerFor(p)
	if err != nil {
		return parked, "", err
	}
	// Before the estimate too, which fails in words of the node's choosing when there is too little.
	if ok, result, reason := q.affords(r, first.leastCost()); !ok {
		return result, reason, nil
	}
	candidates := []candidate{first}
	if withFollowers {
		candidates = append(candidates, q.followers(ctx, r, p)...)
	}
	candidates, err = q.estimateAll(ctx, r, candidates)
	if _, isVerdict := errors.AsType[*Verdict](err); isVerdict {
		return failing, "", err
	} else if err != nil {
		return parked, "", err
	}
	if ok, result, reason := q.affords(r, candidates[0].cost()); !ok {
		return result, reason, nil
	}
	candidates = q.affordable(r, candidates)
	err = q.send(ctx, len(candidates), func() ([]outgoing, error) { return q.signCandidates(ctx, r, candidates) })
	return q.afterFirstSend(p, err)
}

// trySigned sends an entry that the caller signed. Its bytes cannot pay twice, and may already have been mined.
func (q *Queue) trySigned(ctx context.Context, p *Payment) (outcome, string, error) {
	rival := inspect(q.account, func(s *state, _ time.Time) string {
		for _, other := range s.at(p.Given.Nonce()) {
			if other.isEntry() && other.Given == nil && s.unmined(other) {
				return other.Key
			}
		}
		return ""
	})
	if rival != "" { // it would push that one out of the pool
		return dequeued, "", q.end(ctx, p, Rejected, fmt.Sprintf("its nonce is that of entry %q", rival))
	}
	err := q.send(ctx, 1, func() ([]outgoing, error) { return []outgoing{{payment: p, tx: p.Given}}, nil })
	return q.afterFirstSend(p, err)
}

func (q *Queue) afterFirstSend(p *Payment, err error) (outcome, string, error) {
	if err != nil {
		return parked, "", err
	}
	after := inspect(q.account, func(*state, time.Time) Payment { return p.Snapshot() })
	if after.State == Queued { // no byte of it was sent
		return parked, after.Reason, nil
	}
	return dequeued, "", nil
}

// blocked reports whether the payments in flight keep a queued entry from being sent.
// The reason is empty if that is only for lack of room.
func (q *Queue) blocked(p *Payment, r *round) (blocked bool, reason string) {
	q.account.mu.Lock()
	defer q.account.mu.Unlock()
	s := &q.account.state
	nonce := s.freeNonce(r.leastNonce)
	if p.Given != nil {
		nonce = p.Given.Nonce()
	}
	flying := s.inFlight()
	for _, earlier := range flying {
		if earlier.isEntry() && earlier.Nonce < nonce && !earlier.delivery.inPool {
			return true, fmt.Sprintf("it waits for entry %q, which is in doubt", earlier.Key)
		}
	}
	if len(s.payments) >= maxUnfinal {
		return true, fmt.Sprintf("the account has %d payments whose blocks are not final", maxUnfinal)
	}
	// Entries behind a gap do not count, as this one may be what fills it.
	fillsGap := len(flying) > 0 && nonce < flying[0].Nonce
	return s.roomFor(p, len(flying), q.account.manager.now()) <= 0 && !fillsGap, ""
}

// affords reports whether the balance covers a cost beside those of the transactions that are not yet mined.
func (q *Queue) affords(r *round, cost *big.Int) (ok bool, result outcome, reason string) {
	a := q.account
	a.mu.Lock()
	cost = new(big.Int).Add(cost, a.state.committed())
	moving, waitReason := a.state.moving(), a.state.whyWaiting("", a.manager.now())
	a.mu.Unlock()
	switch {
	case r.balance.Cmp(cost) >= 0:
		return true, dequeued, ""
	case moving: // they will cost less than they may, and may bring money in
		return false, waits, waitReason
	}
	return false, parked, fmt.Sprintf("the account has too little money for it (%s wei), and goes on after a top-up", r.balance)
}

// end gives a queued entry its final state.
func (q *Queue) end(ctx context.Context, p *Payment, state State, reason string) error {
	a := q.account
	a.mu.Lock()
	defer a.mu.Unlock()
	p.end(state, reason, a.manager.now())
	return a.saveLocked(ctx, p)
}

// note saves why the first queued entry waits, if that is news.
func (q *Queue) note(ctx context.Context, p *Payment, reason string) error {
	blockedBy := ""
	if reason != "" {
		blockedBy = fmt.Sprintf("entry %q: %s", p.Key, reason)
	}
	q.setBlockedBy(blockedBy)
	err := q.saveReason(ctx, p, reason)
	if saved := inspect(q.account, func(*state, time.Time) Payment { return *p }); saved.Key == q.failing.key {
		q.failing.version = saved.Version
	}
	return err
}

func (q *Queue) saveReason(ctx context.Context, p *Payment, reason string) error {
	a := q.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.Reason == reason || p.State != Queued {
		return nil
	}
	p.Reason = reason
	return a.saveLocked(ctx, p)
}

func (q *Queue) setBlockedBy(reason string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.blockedBy = reason
}

// Brief is an error's text without the account of attempts, whose times would make each failure look new.
func Brief(err error) string {
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok && gaveUp.Cause != nil {
		return fmt.Sprintf("%s: %v", gaveUp.Class, gaveUp.Cause)
	}
	if write, ok := errors.AsType[*provider.WriteError](err); ok && write.Outcome != provider.NotSent {
		return fmt.Sprintf("%s: %v", write.Class, write.Err)
	}
	return err.Error()
}
