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
	// maxKept is the largest transaction that is kept until its sender is wanted.
	maxKept = 2 << 10
)

// sentWrites remembers which endpoint took each recent write, as other
// endpoints may not have heard of it yet.
type sentWrites struct {
	used atomic.Bool // spares a client that only reads the lock

	mu     sync.Mutex
	byHash lru.BasicLRU[common.Hash, taking]
	// unfiled holds the Accepted writes that the next two lack. Recovering a sender
	// costs as much as a send, so it waits until a pending nonce is read.
	unfiled  []taking
	bySender lru.BasicLRU[common.Address, taking]
	byNonce  lru.BasicLRU[nonceOf, taking]
}

type nonceOf struct {
	sender common.Address
	nonce  uint64
}

type taking struct {
	by    *node
	at    time.Time
	nonce func() (nonceOf, error) // nil for a type that go-ethereum does not know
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
		byNonce:  lru.NewBasicLRU[nonceOf, taking](maxRemembered),
	}
}

func (s *sentWrites) add(r *request, by *node, outcome Outcome) {
	signed := r.signed
	if signed == nil || signed.Hash == (common.Hash{}) || outcome == Rejected {
		return
	}
	t := taking{by: by, at: time.Now()}
	if tx := signed.Tx; tx != nil {
		t.nonce = sync.OnceValues(func() (nonceOf, error) {
			sender, err := dialect.Sender(tx)
			return nonceOf{sender, tx.Nonce()}, err
		})
		if len(r.params)/2 > maxKept {
			_, _ = t.nonce()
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
	if t, _ := s.byHash.Peek(hash); t.nonce != nil {
		t.at = time.Now()
		s.unfiled = append(s.unfiled[max(len(s.unfiled)-maxRemembered+1, 0):], t)
	}
}

// file brings bySender and byNonce up to date. The caller holds mu.
func (s *sentWrites) file() {
	for _, t := range s.unfiled {
		if t.recent() == nil {
			continue
		}
		if used, err := t.nonce(); err == nil {
			s.bySender.Add(used.sender, t)
			s.byNonce.Add(used, t)
		}
	}
	s.unfiled = nil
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
	s.file()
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
	s.file()
	// A node that took the nonce it names has dropped it. Later ones it may hold behind the gap.
	for named := nonce; ; nonce++ {
		t, _ := s.byNonce.Peek(nonceOf{sender, nonce})
		if by := t.recent(); by == nil || by == a.from && nonce == named {
			return []byte(strconv.Quote(hexutil.EncodeUint64(nonce)))
		}
	}
}
