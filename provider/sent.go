package provider

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	maxRemembered = 8192
	// spreadTime is how long a transaction is given to reach other nodes. One
	// that they still lack then has probably been dropped, and its nonce is theirs to name.
	spreadTime = 2 * time.Minute
	// maxKept is the largest transaction that is kept until its sender is wanted.
	maxKept = 2 << 10
	// maxSearched bounds the senders that are recovered only to choose an endpoint.
	maxSearched = 64
)

// sentWrites remembers which endpoint took each recent write, as other
// endpoints may not have heard of it yet.
type sentWrites struct {
	used atomic.Bool // spares a client that only reads the lock

	mu     sync.Mutex
	byHash lru.BasicLRU[common.Hash, taking]
	// rejected holds the hashes that were Rejected at their first send, and not Accepted since.
	rejected lru.BasicLRU[common.Hash, struct{}]
	held     []taking // the Accepted ones, oldest first; only appended to, so a copy can be read without mu
}

type taking struct {
	by    *node
	at    time.Time // when it was added to held, if it was
	nonce uint64
	// sender costs as much as a send, so it waits until it is wanted. It is nil for a type that go-ethereum does not know.
	sender func() (common.Address, error)
}

func newSentWrites() *sentWrites {
	return &sentWrites{
		byHash:   lru.NewBasicLRU[common.Hash, taking](maxRemembered),
		rejected: lru.NewBasicLRU[common.Hash, struct{}](maxRemembered),
	}
}

func (s *sentWrites) add(r *request, by *node, outcome Outcome) {
	signed := r.signed
	if signed == nil || signed.Hash == (common.Hash{}) {
		return
	}
	s.noteRejection(signed.Hash, outcome)
	if outcome == Rejected {
		return
	}
	t := taking{by: by}
	if tx := signed.Tx; tx != nil {
		t.nonce, t.sender = tx.Nonce(), sync.OnceValues(func() (common.Address, error) { return dialect.Sender(tx) })
		if len(r.params)/2 > maxKept {
			_, _ = t.sender()
		}
	}
	s.mu.Lock()
	s.used.Store(true)
	s.byHash.Add(signed.Hash, t)
	s.mu.Unlock()
	if outcome == Accepted {
		s.accepted(signed.Hash)
	}
}

func (s *sentWrites) noteRejection(hash common.Hash, outcome Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome == Accepted {
		s.rejected.Remove(hash)
	} else if outcome == Rejected && !s.byHash.Contains(hash) {
		s.rejected.Add(hash, struct{}{})
	}
}

// wasRejected reports a transaction that an endpoint has refused, and none has accepted.
func (s *sentWrites) wasRejected(signed *dialect.Signed) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return signed != nil && s.rejected.Contains(signed.Hash)
}

// accepted marks the nonce of a remembered write as taken. That of an Unknown is
// not: a caller who signs it again does less harm with the same nonce than with the next.
func (s *sentWrites) accepted(hash common.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Lookups of one write must not crowd out the others.
	if t, _ := s.byHash.Peek(hash); t.sender != nil && time.Since(t.at) > spreadTime/2 {
		t.at = time.Now()
		s.byHash.Add(hash, t)
		s.held = append(newest(s.held, maxRemembered-1), t)
	}
}

func newest(held []taking, n int) []taking { return held[max(len(held)-n, 0):] }

// taker returns the endpoint that accepted the sender's latest write that matches, among the last n.
func (s *sentWrites) taker(sender common.Address, n int, matches func(nonce uint64) bool) *node {
	s.mu.Lock()
	held := newest(s.held, n)
	s.mu.Unlock()
	since := time.Now().Add(-spreadTime)
	for _, t := range slices.Backward(held) {
		if t.at.Before(since) {
			break
		} else if !matches(t.nonce) {
			continue
		}
		if from, err := t.sender(); err == nil && from == sender {
			return t.by
		}
	}
	return nil
}

func (s *sentWrites) takerOf(hash common.Hash) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, _ := s.byHash.Peek(hash)
	return t.by
}

// takerFor returns the endpoint that took the write which a read asks about, if any.
func (s *sentWrites) takerFor(r *request) *node {
	if !s.used.Load() {
		return nil
	}
	if r.method.ByHash {
		hash, _ := dialect.Hash(jsonrpc.Param(r.params, 0))
		return s.takerOf(hash)
	}
	sender, ok := r.pendingNonceOf()
	if !ok {
		return nil
	}
	return s.taker(sender, maxSearched, func(uint64) bool { return true })
}

func (r *request) pendingNonceOf() (sender common.Address, ok bool) {
	ok = r.method.Nonce && r.target.At == dialect.AtPending && sender.UnmarshalJSON(jsonrpc.Param(r.params, 0)) == nil
	return sender, ok
}

// mendNonce returns the answer's result. If that is a pending nonce, it is
// moved past the nonces that another endpoint has just accepted.
func (s *sentWrites) mendNonce(r *request, a answer) []byte {
	sender, ok := r.pendingNonceOf()
	if !ok || a.Class != rotation.OK {
		return a.result
	}
	nonce, ok := dialect.Quantity(a.result)
	if !ok {
		return a.result
	}
	// A node that took the nonce it names has dropped it. Later ones it may hold behind the gap.
	for named := nonce; ; nonce++ {
		by := s.taker(sender, maxRemembered, func(used uint64) bool { return used == nonce })
		if by == nil || by == a.from && nonce == named {
			return []byte(strconv.Quote(hexutil.EncodeUint64(nonce)))
		}
	}
}
