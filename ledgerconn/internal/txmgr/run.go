package txmgr

import (
	"context"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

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
			background.SleepOrWake(ctx, pause, q.wakeSender)
		case busy == awaitingFinality:
			background.SleepOrWake(ctx, time.Minute, q.wakeSender)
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
			background.SleepOrWake(ctx, time.Minute, q.wakeWatcher)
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
			if _, reorgPause := a.state.onlyAwaitingFinality(a.manager.now()); reorgPause > 0 {
				pause = min(pause, reorgPause)
			}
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
			background.SleepOrWake(ctx, pause, q.wakeWatcher)
		}
	}
}
