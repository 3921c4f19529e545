package write

import (
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
)

const (
	// maxRemembered bounds the transactions, and the filters, that are remembered.
	maxRemembered = 8192
	// propagationTime is how long a transaction is given to reach other nodes.
	// If they still lack it then, it has probably been dropped, and their pending nonce is right.
	propagationTime = 2 * time.Minute
	// maxKeptBytes is the largest transaction that is kept until its sender is wanted.
	maxKeptBytes = 2 << 10
	// maxRecoveries bounds the senders that are recovered only to choose an endpoint.
	maxRecoveries = 64
)

// History remembers which endpoint took each recent transaction, as the others may not have heard of it yet.
type History struct {
	mu     sync.Mutex
	byHash lru.BasicLRU[common.Hash, sentTx]
	// rejected holds the hashes that were Rejected at their first send, and not Accepted since.
	rejected lru.BasicLRU[common.Hash, struct{}]
	// accepted is oldest first. Its elements never change, so a copy of the slice can be read without mu.
	accepted []sentTx
}

type sentTx struct {
	hash       common.Hash
	recipient  *node.Node
	acceptedAt time.Time // zero unless it is in History.accepted
	nonce      uint64
	// sender recovers the signer when first called, as that costs as much as a send.
	// It is nil for a type of transaction that go-ethereum does not know.
	sender func() (common.Address, error)
}

// NewHistory returns an empty History.
func NewHistory() *History {
	return &History{
		byHash:   lru.NewBasicLRU[common.Hash, sentTx](maxRemembered),
		rejected: lru.NewBasicLRU[common.Hash, struct{}](maxRemembered),
	}
}

func (h *History) add(r *call.Request, recipient *node.Node, outcome call.Outcome) {
	signed := r.Signed
	if signed == nil || signed.Hash == (common.Hash{}) {
		return
	}
	if outcome == call.Rejected {
		h.markRejected(signed.Hash)
		return
	}
	sent := sentTx{hash: signed.Hash, recipient: recipient}
	if tx := signed.Tx; tx != nil {
		sent.nonce = tx.Nonce()
		sent.sender = sync.OnceValues(func() (common.Address, error) { return dialect.Sender(tx) })
		if len(r.Params)/2 > maxKeptBytes {
			_, _ = sent.sender() // which lets go of the transaction
		}
	}
	h.mu.Lock()
	h.byHash.Add(signed.Hash, sent)
	if outcome == call.Accepted {
		h.rejected.Remove(signed.Hash)
	}
	h.mu.Unlock()
	if outcome == call.Accepted {
		h.markAccepted(signed.Hash)
	}
}

func (h *History) markRejected(hash common.Hash) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.byHash.Contains(hash) {
		h.rejected.Add(hash, struct{}{})
	}
}

// wasRejected reports a transaction that an endpoint has refused, and none has accepted.
func (h *History) wasRejected(signed *dialect.Signed) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return signed != nil && h.rejected.Contains(signed.Hash)
}

// markAccepted counts the nonce of a remembered transaction as used. That of an Unknown is
// not counted: a caller who signs it again does less harm with the same nonce than with the next.
func (h *History) markAccepted(hash common.Hash) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sent, _ := h.byHash.Peek(hash)
	// Repeated lookups of one transaction must not crowd out the others.
	if sent.sender != nil && time.Since(sent.acceptedAt) > propagationTime/2 {
		sent.acceptedAt = time.Now()
		h.byHash.Add(hash, sent)
		h.accepted = append(newest(h.accepted, maxRemembered-1), sent)
	}
}

func newest(txs []sentTx, n int) []sentTx { return txs[max(len(txs)-n, 0):] }

// RecipientFor returns the endpoint that took the transaction which a read asks about, or nil.
func (h *History) RecipientFor(r *call.Request) *node.Node {
	if r.Method.ByHash {
		hash, _ := dialect.Hash(jsonrpc.Param(r.Params, 0))
		return h.recipientOf(hash)
	}
	if account, ok := pendingNonceAccount(r); ok {
		sent, _ := h.latestSent(account, maxRecoveries, func(uint64) bool { return true })
		return sent.recipient
	}
	return nil
}

func (h *History) recipientOf(hash common.Hash) *node.Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	sent, _ := h.byHash.Peek(hash)
	return sent.recipient
}

// forget stops counting the nonce of a transaction as used, until it is accepted again.
func (h *History) forget(hash common.Hash) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.accepted = slices.DeleteFunc(slices.Clone(h.accepted), func(sent sentTx) bool { return sent.hash == hash })
	if sent, ok := h.byHash.Peek(hash); ok {
		sent.acceptedAt = time.Time{}
		h.byHash.Add(hash, sent)
	}
}

// latestSent searches the last n accepted transactions for the account's latest with a matching nonce.
func (h *History) latestSent(account common.Address, n int, matches func(nonce uint64) bool) (sentTx, bool) {
	h.mu.Lock()
	recent := newest(h.accepted, n)
	h.mu.Unlock()
	cutoff := time.Now().Add(-propagationTime)
	for _, sent := range slices.Backward(recent) {
		if sent.acceptedAt.Before(cutoff) {
			break
		}
		if !matches(sent.nonce) {
			continue
		}
		if sender, err := sent.sender(); err == nil && sender == account {
			return sent, true
		}
	}
	return sentTx{}, false
}
