package txmgr

import (
	"context"
	"slices"
	"time"
)

// maxUnverified is how far a pending nonce may be ahead of ours when no endpoint can show why.
const maxUnverified = 64

// claim is a pending nonce that was above the lowest free one.
type claim struct{ pending, excess uint64 }

// nonceReading is a result of readLeastNonce, with the client's other writes up to then.
type nonceReading struct{ least, otherWrites uint64 }

const (
	// sharedNonceAge is how long sends that overlap go by one reading of the nonces.
	sharedNonceAge = time.Second
	// keptNonceAge is the same for a send that needs no other read, on an account that only we use.
	keptNonceAge = 30 * time.Second
	// outsiderMemory is how long after another's transaction the account is taken to be shared.
	outsiderMemory = 10 * time.Minute
)

// leastNonce is readLeastNonce, unless a reading is newer than maxAge and the client has made no other write since.
func (a *Account) leastNonce(ctx context.Context, maxAge time.Duration) (uint64, error) {
	if least, ok := a.recentLeastNonce(maxAge); ok {
		return least, nil
	}
	reading, err := a.nonces.Get(ctx, a.manager.now(), 0, func(ctx context.Context) (nonceReading, error) {
		writes := a.backend.OtherWrites()
		least, err := a.readLeastNonce(ctx)
		return nonceReading{least, writes}, err
	})
	return reading.least, err
}

func (a *Account) recentLeastNonce(maxAge time.Duration) (least uint64, ok bool) {
	reading, ok := a.nonces.Peek(a.manager.now(), maxAge)
	return reading.least, ok && reading.otherWrites == a.backend.OtherWrites()
}

// keepsNonce reports that our own count of the nonces can stand in for a node's.
func (s *state) keepsNonce(now time.Time) bool {
	return now.Sub(s.acceptedAt) < keptNonceAge && now.Sub(s.outsiderAt) > outsiderMemory
}

// readLeastNonce reads the account's nonces, and returns the lowest that a new payment may take.
// Pass that to freeNonce, which also knows what we have sent meanwhile.
//
// A pending nonce below the latest one, or below what we sent, is ignored. One above them
// tells of transactions from elsewhere, such as an earlier run, and is checked before it is believed.
func (a *Account) readLeastNonce(ctx context.Context) (uint64, error) {
	pending, free, err := a.readNonces(ctx)
	if err != nil || pending <= free {
		return 0, err
	}
	doubted := claim{pending, pending - free}
	known := inspect(a, func(*state, time.Time) claim { return a.falseClaim })
	if doubted.pending == known.pending || doubted.excess == known.excess && known.excess > 1 {
		return 0, nil
	}
	_, private := a.backend.Writers()
	if pendingIsCredible(doubted, a.backend.Pools(ctx, a.address), private) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.state.believedPending = pending
		return pending, nil
	}

	// It may have come from a node that is a block ahead of the others, or that counts a block in the making.
	pause := inspect(a, func(s *state, _ time.Time) time.Duration { return min(s.pace(), 2*time.Second) })
	if err := a.manager.sleep(ctx, pause); err != nil {
		return 0, err
	}
	_, free, err = a.readNonces(ctx)
	if err == nil && pending > free {
		a.mu.Lock()
		a.falseClaim = claim{pending, pending - free}
		a.mu.Unlock()
	}
	return 0, err
}

// readNonces returns a node's pending nonce, and the lowest nonce that is free by all else that we know.
func (a *Account) readNonces(ctx context.Context) (pending, free uint64, err error) {
	latest, pending, err := a.backend.Nonces(ctx, a.address)
	if err != nil {
		return 0, 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := &a.state; s.counted && max(latest, pending) > s.freeNonce(s.believedPending) {
		s.outsiderAt = a.manager.now()
	}
	err = a.observeLocked(ctx, counted{count: latest})
	return pending, a.state.freeNonce(0), err
}

// pendingIsCredible weighs a claim against what each endpoint says of its own pool.
func pendingIsCredible(c claim, pools []Pool, private bool) bool {
	agreeing, refuted, limit := 0, false, uint64(maxUnverified)
	for _, pool := range pools {
		if pool.Pending < c.pending {
			limit = maxGap // so that empty transactions can mend the mistake
			continue
		}
		if slices.Contains(pool.Nonces, c.pending-1) {
			return true
		}
		agreeing++
		refuted = refuted || pool.Listed && !private // what went to a relay is in no pool that we can see
	}
	return agreeing >= 2 || !refuted && c.excess <= limit
}

// occupied reports whether a transaction with the nonce is on its way. One that only one of several endpoints has, after a long wait, is not.
func occupied(nonce uint64, pools []Pool) bool {
	claiming := 0
	for _, pool := range pools {
		if slices.Contains(pool.Nonces, nonce) || pool.Pending > nonce && !pool.Listed {
			claiming++
		}
	}
	return claiming >= min(2, len(pools))
}
