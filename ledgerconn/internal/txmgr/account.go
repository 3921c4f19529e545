package txmgr

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// The kinds of error that the manager makes itself. Those of a Backend or a Journal pass through.
var (
	ErrBusy    = errors.New("the account has too much waiting")
	ErrInvalid = errors.New("the request is invalid")
	ErrSigning = errors.New("signing failed")
	ErrRefused = errors.New("the entry's state does not allow it")
)

// ErrDetached is the error of a change to an entry after Detach.
var ErrDetached = errors.New("this outbox no longer sends for the account")

// failure is an error of one of the kinds above, in words of its own.
type failure struct{ kind, words error }

func fail(kind error, format string, args ...any) error {
	return failure{kind, fmt.Errorf(format, args...)}
}

func (f failure) Error() string        { return f.words.Error() }
func (f failure) Unwrap() error        { return f.words }
func (f failure) Is(target error) bool { return target == f.kind }

// Account drives the state machine of one sender on one chain. It is safe for concurrent use.
type Account struct {
	address common.Address
	manager *Manager
	backend Backend

	// turn is held from choosing the nonces of a batch to the end of its send. One batch at a time keeps nonces in order on the wire.
	turn *semaphore.Weighted
	// hungSigners counts the calls of a signer that were given up, and have not returned.
	hungSigners atomic.Int64
	// preparing counts the direct sends that have yet to join a batch, and sending all that have not returned.
	preparing, sending atomic.Int64
	nonces             background.Shared[nonceReading]
	delegation         background.Shared[bool]
	// syncing lets one Sync run at a time, and guards the three fields below it.
	syncing  *semaphore.Weighted
	syncedAt time.Time
	finalAt  time.Time // when the final block is next read
	checked  reorgMark // as of the last whole Sync

	choosesNonces atomic.Bool

	// mu guards the rest, and every field of the account's payments. It is held while the journal saves, but not while the Backend works.
	mu    lock
	state state
	queue *Queue // nil unless an outbox is attached
	// stale says that a save has failed, so that the entries in memory must be read from the journal again.
	stale      bool
	falseClaim claim
	// waiting holds the direct sends that are ready for a nonce, and dispatching says that a goroutine is sending them.
	waiting     []*request
	dispatching bool
}

// lock is a mutex made of a channel. A save waits on a timer while it is held, and under
// testing/synctest the clock would never reach that while a goroutine waits for a sync.Mutex.
type lock chan struct{}

func (l lock) Lock()   { l <- struct{}{} }
func (l lock) Unlock() { <-l }

func newAccount(m *Manager, address common.Address) *Account {
	return &Account{
		address: address, manager: m, backend: m.backend, state: state{gapAfter: m.gapAfter, forgetAt: forgetEvery},
		mu: make(lock, 1), turn: semaphore.NewWeighted(1), syncing: semaphore.NewWeighted(1),
	}
}

// Address returns the account's address.
func (a *Account) Address() common.Address { return a.address }

// inspect reads the state under the lock.
func inspect[T any](a *Account, read func(s *state, now time.Time) T) T {
	a.mu.Lock()
	defer a.mu.Unlock()
	return read(&a.state, a.manager.now())
}

// observe applies observations, and saves the entries that they change.
func (a *Account) observe(ctx context.Context, observations ...observation) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.observeLocked(ctx, observations...)
}

func (a *Account) observeLocked(ctx context.Context, observations ...observation) error {
	a.state.blockTime = a.backend.BlockTime()
	a.state.writers, a.state.private = a.backend.Writers()
	for _, o := range observations {
		o.apply(&a.state, a.manager.now())
	}
	changed := a.state.changed
	a.state.changed = nil
	if a.queue == nil { // direct payments go on beside the entries that were left behind
		return nil
	}
	return a.saveLocked(ctx, changed...)
}

// saveLocked saves entries with the account's record. What was observed is saved even if ctx has ended.
func (a *Account) saveLocked(ctx context.Context, entries ...*Payment) error {
	if len(entries) == 0 {
		return nil
	}
	return a.saveRecordLocked(ctx, entries...)
}

// saveRecordLocked is saveLocked, and saves the record even without entries.
func (a *Account) saveRecordLocked(ctx context.Context, entries ...*Payment) error {
	if a.queue == nil {
		return ErrDetached
	}
	snapshots := make([]Payment, len(entries))
	for i, p := range entries {
		snapshots[i] = p.Snapshot()
	}
	if err := a.queue.cfg.Journal.Save(context.WithoutCancel(ctx), a.state.Record, snapshots); err != nil {
		a.stale = true
		return err
	}
	for _, p := range entries {
		p.Version++
	}
	return nil
}

// reloadLocked recovers from a save that failed as from a crash, as the save may or may not have happened.
func (a *Account) reloadLocked(ctx context.Context) error {
	if !a.stale || a.queue == nil {
		return nil
	}
	record, entries, err := a.queue.cfg.Journal.Load(ctx)
	if err != nil {
		return err
	}
	a.stale = false
	return a.observeLocked(ctx, loaded{record, entries})
}

func (a *Account) reload(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reloadLocked(ctx)
}

// maxWait bounds a wait for the account's turn, or for its signer, if the context does not.
const maxWait = 2 * time.Minute

func withMaxWait(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, maxWait)
}

// takeTurn waits for the account's turn to send. The caller must call endTurn, unless there is an error.
func (a *Account) takeTurn(ctx context.Context) error {
	if ctx.Err() == nil && a.turn.TryAcquire(1) {
		return nil
	}
	wait, cancel := withMaxWait(ctx)
	defer cancel()
	err := a.turn.Acquire(wait, 1)
	if err != nil && ctx.Err() == nil {
		return fail(ErrBusy, "earlier sends of %s did not finish within %v", a.address, maxWait)
	}
	return err
}

func (a *Account) endTurn() { a.turn.Release(1) }
