package txmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// QueueConfig is what an outbox gives an account.
type QueueConfig struct {
	Journal Journal
	// Inherited is the highest Sequence that the journal's store had when it was opened.
	Inherited uint64
	// Signer is nil if the account's entries are all signed by the caller.
	Signer Signer
	// Resend and Raise are the caller's policies. They are called with no lock held.
	Resend, Raise func(Payment) bool
	// Ready is called before each round. While it returns an error, the account does nothing.
	Ready func(context.Context) error
	// Rounds, if set, bounds the rounds that run at once among the accounts that share it.
	Rounds *semaphore.Weighted
	// Pace is called before each send, and may wait.
	Pace func(context.Context) error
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
	audit   audit
	parks   int       // rounds in a row in which the first queued entry could not be sent
	retryAt time.Time // before which that is not tried again

	mu sync.Mutex // guards the causes that Problem reports
	// syncErr and sendErr are the errors of the last rounds, and blockedBy is why the first queued entry waits.
	syncErr, sendErr error
	blockedBy        string
	signingSince     time.Time // zero unless the signer is at work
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
	a.queue = &Queue{account: a, cfg: cfg, wakeSender: make(chan struct{}, 1), wakeWatcher: make(chan struct{}, 1)}
	a.state.inherited, a.state.canSign, a.stale = cfg.Inherited, cfg.Signer != nil, true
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
func (q *Queue) Wake() { signal(q.wakeSender) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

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
	if !q.signingSince.IsZero() && a.manager.now().Sub(q.signingSince) >= slowSigner {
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

// activity is how much an account has to do.
type activity uint8

const (
	idle             activity = iota // every entry is final
	awaitingFinality                 // every entry that has a nonce is in a block
	unsettled                        // some are not, and no block is expected to change that soon
	active
)

// dormantAfter is how many sends of a payment must fail in a row before new blocks are no longer watched for it.
const dormantAfter = 8

// dormantPause is the pause between looks at the chain while no block is expected to matter.
const dormantPause = 10 * time.Second

func (s *state) activity(time.Time) activity {
	most := idle
	for _, p := range s.payments {
		switch {
		case !p.managed():
		case s.unexplained(p), !p.included() && !p.Released && (p.delivery.inPool || p.delivery.failures < dormantAfter):
			return active
		case !p.included(), p.tracking.awaitsAudit:
			most = unsettled
		case !p.Held || p.Inclusion.Result == NoReceipt:
			most = max(most, awaitingFinality)
		}
	}
	return most
}

// Run watches and sends until ctx ends, or until every entry is final. It makes no call when there is nothing to do.
// Watching has a goroutine of its own, so that a signer that hangs does not hide what is mined.
func (q *Queue) Run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { q.watch(ctx) })
	defer watcher.Wait()
	defer cancel()

	for failures := 0; ctx.Err() == nil; {
		queued, err := q.round(ctx, q.Advance)
		q.mu.Lock()
		q.sendErr = err
		q.mu.Unlock()
		failures++
		if err == nil {
			failures = 0
		}
		q.account.mu.Lock()
		busy := q.account.state.activity(time.Time{})
		stale := q.account.stale
		pause := q.account.state.backoff(failures, 8*time.Second)
		q.account.mu.Unlock()
		switch {
		case err != nil:
			_ = q.account.manager.sleep(ctx, pause)
		case queued || busy >= unsettled || stale:
			waitFor(ctx, q.wakeSender, pause)
		case busy == awaitingFinality:
			waitFor(ctx, q.wakeSender, time.Minute)
		default:
			q.mu.Lock()
			q.syncErr = nil
			q.mu.Unlock()
			return
		}
	}
}

// round runs Advance or Sync, in its turn among the accounts that share Rounds.
func (q *Queue) round(ctx context.Context, run func(context.Context) (bool, error)) (bool, error) {
	if rounds := q.cfg.Rounds; rounds != nil {
		if err := rounds.Acquire(ctx, 1); err != nil {
			return false, err
		}
		defer rounds.Release(1)
	}
	return run(ctx)
}

// watch runs Sync at each new block while entries are in flight, and more and more rarely while they only await finality.
func (q *Queue) watch(ctx context.Context) {
	a := q.account
	var unfollow func()
	defer func() {
		if unfollow != nil {
			unfollow()
		}
	}()
	for failures := 0; ctx.Err() == nil; {
		if inspect(a, (*state).activity) == idle {
			waitFor(ctx, q.wakeWatcher, time.Minute)
			continue
		}
		more, err := false, q.cfg.Ready(ctx)
		if err == nil {
			more, err = q.round(ctx, a.Sync)
		}
		if ctx.Err() != nil {
			return
		}
		q.mu.Lock()
		q.syncErr = err
		q.mu.Unlock()
		q.Wake()

		failures++
		if err == nil {
			failures = 0
		}
		a.mu.Lock()
		busy := a.state.activity(time.Time{})
		least := a.state.pace() / 4
		pause := a.state.backoff(failures, 8*time.Second) * 3 / 2 // by then the next block should have woken it
		if busy != active {
			_, pause = a.state.awaitingFinality(a.manager.now())
		}
		a.mu.Unlock()
		if busy == active && unfollow == nil {
			unfollow = a.backend.Follow(q.wakeWatcher)
		} else if busy != active && unfollow != nil {
			unfollow()
			unfollow = nil
		}
		_ = a.manager.sleep(ctx, min(least, 100*time.Millisecond))
		if !more {
			waitFor(ctx, q.wakeWatcher, pause)
		}
	}
}

func waitFor(ctx context.Context, wake <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
	}
}
