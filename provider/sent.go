package provider

import (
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
)

// sentWrites remembers which endpoint took each recent write, as other
// endpoints may not have heard of it yet.
type sentWrites struct {
	used atomic.Bool // spares a client that only reads the lock

	mu       sync.Mutex
	byHash   lru.BasicLRU[common.Hash, taking]
	bySender lru.BasicLRU[common.Address, taking]
	byNonce  lru.BasicLRU[slotOf, taking] // Accepted writes only
}

type slotOf struct {
	sender common.Address
	nonce  uint64
}

type taking struct {
	by   *node
	at   time.Time
	slot *slotOf // nil if the sender is not known
}

func (t taking) recent() *node {
	if time.Since(t.at) > spreadTime {
		return nil
	}
	return t.by
}

func newSentWrites() *sentWrites {
	return &sentWrites{
		byHash:   lru.NewBasicLRU[common.Hash, taking](maxRemembered),
		bySender: lru.NewBasicLRU[common.Address, taking](maxRemembered),
		byNonce:  lru.NewBasicLRU[slotOf, taking](maxRemembered),
	}
}

func (s *sentWrites) add(signed *dialect.Signed, by *node, outcome Outcome) {
	if signed == nil || signed.Hash == (common.Hash{}) || outcome == Rejected {
		return
	}
	t := taking{by: by, at: time.Now()}
	if signed.Tx != nil {
		if sender, err := dialect.Sender(signed.Tx); err == nil {
			t.slot = &slotOf{sender, signed.Tx.Nonce()}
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

// accepted marks the nonce of a remembered write as taken. That of an Unknown is
// not: a caller who signs it again does less harm with the same nonce than with the next.
func (s *sentWrites) accepted(hash common.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t, _ := s.byHash.Peek(hash); t.slot != nil {
		t.at = time.Now()
		s.bySender.Add(t.slot.sender, t)
		s.byNonce.Add(*t.slot, t)
	}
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
	s.mu.Lock()
	defer s.mu.Unlock()
	t, _ := s.bySender.Peek(sender)
	return t.recent()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	// A node that took the nonce it names has dropped it. Later ones it may hold behind the gap.
	for named := nonce; ; nonce++ {
		t, _ := s.byNonce.Peek(slotOf{sender, nonce})
		if by := t.recent(); by == nil || by == a.from && nonce == named {
			return []byte(strconv.Quote(hexutil.EncodeUint64(nonce)))
		}
	}
}
