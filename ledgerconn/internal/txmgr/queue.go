package txmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// QueueConfig is what an outbox gives an account.
type QueueConfig struct {
	Journal Journal
	// Inherited is the highest Sequence that the journal's store had when it was opened.
	Inherited uint64
	// PoolInherited, if set, replaces it for the entries of pools: it is the highest Inherited of any queue that one can have come from.
	PoolInherited func() uint64
	// Signer is nil if the account's entries are all signed by the caller.
	Signer Signer
	// Resend and Raise are the caller's policies. They are called with no lock held.
	Resend, Raise func(Payment) bool
	// Ready is called before each round. While it returns an error, the account does nothing.
	Ready func(context.Context) error
	// Confirm, if set, is called before each batch is signed. If it fails, nothing is signed or sent.
	Confirm func(context.Context) error
	// Rounds, if set, bounds the rounds that run at once among the accounts that share it.
	Rounds *semaphore.Weighted
	// Pace is called before each send, and may wait.
	Pace func(context.Context) error
	// Paused, if set, reports that all accounts of the chain are. It must be quick.
	Paused func() bool
	// MaxBatch, if not 0, bounds the entries that leave at once.
	MaxBatch int
	// Siblings returns the queues of the other accounts in a pool.
	Siblings func(ctx context.Context, pool string) ([]*Queue, error)
	// TriedByAll, if set, reports that an entry has been with every account of its pool. Until then it is not rejected.
	TriedByAll func(Payment) bool
	// Abort ends a send whose bytes are saved. That outlasts the round's context, as cutting it would leave the entry in doubt.
	Abort context.Context
}

// Queue sends the entries of one account from its journal. It is safe for concurrent use.
type Queue struct {
	account *Account
	cfg     QueueConfig
	// wakeSender and wakeWatcher cut the pauses of Run short.
	wakeSender, wakeWatcher chan struct{}

	// Only Advance uses these, and it runs one at a time.
	failing failingEntry
	// lookAhead, if not 0, bounds the entries that are estimated together, after one of them has failed.
	lookAhead int
	parks     int       // rounds in a row in which the first queued entry could not be sent
	retryAt   time.Time // before which that is not tried again

	audit    audit
	auditing lock // lets one investigation run at a time, as the accounts of a pool ask each other
	// handedThrough is the Sequence up to which HandOver has looked.
	handedThrough uint64

	mu sync.Mutex // guards the causes that Problem reports
	// syncErr and sendErr are the errors of the last rounds, and blockedBy is why the first queued entry waits.
	syncErr, sendErr error
	blockedBy        string
	// signing counts the calls of the signer that are under way. None has returned since signingSince.
	signing      int
	signingSince time.Time
}

// Attach loads the account's entries, whose nonces are then kept from direct payments.
func (a *Account) Attach(ctx context.Context, cfg QueueConfig) (*Queue, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queue != nil {
		return nil, fail(ErrInvalid, "another open outbox already sends for %s on this Conn", a.address)
	}
	if cfg.Signer != nil {
		a.choosesNonces.Store(true)
	}
	a.queue = &Queue{account: a, cfg: cfg, auditing: make(lock, 1), wakeSender: make(chan struct{}, 1), wakeWatcher: make(chan struct{}, 1)}
	a.state.inherited, a.state.canSign, a.stale = cfg.Inherited, cfg.Signer != nil, true
	// Another process may have used the account since the chain was last read.
	a.state.counted, a.state.countProved = false, false
	a.nonces.Forget()
	if err := a.reloadLocked(ctx); err != nil {
		a.queue = nil
		return nil, err
	}
	return a.queue, nil
}

// Detach ends the use of the journal. The entries keep their nonces from direct payments. Run must have returned.
func (q *Queue) Detach() {
	q.account.mu.Lock()
	defer q.account.mu.Unlock()
	q.account.queue = nil
}

// Wake tells Run that an entry has been added or changed.
func (q *Queue) Wake() { background.Wake(q.wakeSender) }

// slowSigner is how long a signer may take before Problem tells of it.
const slowSigner = 5 * time.Second

// Problem says what keeps the account from making progress, or returns nil.
func (q *Queue) Problem() error {
	a := q.account
	stuck := inspect(a, func(s *state, _ time.Time) string {
		for _, p := range s.payments {
			if p.isEntry() && !p.State.Ended() && p.Reason != "" {
				return fmt.Sprintf("entry %q: %s", p.Key, p.Reason)
			}
		}
		return ""
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.signing > 0 && a.manager.now().Sub(q.signingSince) >= slowSigner {
		return errors.New("its signer is not answering")
	}
	if err := cmp.Or(q.sendErr, q.syncErr); err != nil {
		return err
	}
	if reason := cmp.Or(stuck, q.blockedBy); reason != "" {
		return errors.New(reason)
	}
	return nil
}
