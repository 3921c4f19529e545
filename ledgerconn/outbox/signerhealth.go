package outbox

import (
	"context"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// signerMemory is how long a signer counts as failing after its last failure.
// Once its account is with another replica, nothing calls it to show that it works again.
const signerMemory = 10 * time.Minute

// signerHealth tracks which of a replica's signers keep failing. Its zero value is ready for use.
type signerHealth struct {
	mu       sync.Mutex
	failures map[common.Address]failureRun
}

// failureRun spans a signer's failed calls since its last signature.
type failureRun struct{ start, end time.Time }

// track returns a signer that records its results. A call that is still running
// is no failure, as the signer may be waiting for a person's approval.
func (h *signerHealth) track(from common.Address, sign txmgr.Signer) txmgr.Signer {
	return func(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
		start := time.Now()
		signed, err := sign(ctx, chain, tx)
		if ctx.Err() == nil {
			h.record(from, start, err)
		}
		return signed, err
	}
}

func (h *signerHealth) record(from common.Address, start time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		delete(h.failures, from)
		return
	}
	if run, ok := h.failures[from]; ok && start.Sub(run.end) < signerMemory {
		start = run.start
	}
	if h.failures == nil {
		h.failures = map[common.Address]failureRun{}
	}
	h.failures[from] = failureRun{start: start, end: time.Now()}
}

// failing returns the accounts whose signers have only failed for outageLimit or longer.
func (h *signerHealth) failing() (accounts []common.Address) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for from, run := range h.failures {
		if run.end.Sub(run.start) >= outageLimit && time.Since(run.end) < signerMemory {
			accounts = append(accounts, from)
		}
	}
	return accounts
}
