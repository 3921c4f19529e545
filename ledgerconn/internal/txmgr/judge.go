package txmgr

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

const (
	// maxFailedInARow is how many entries in a row may fail before the cause is taken to be one that they share.
	maxFailedInARow = 3
	// maxCompared bounds the queued entries among which others with the same target are sought.
	maxCompared = 64
	// The entries that were passed over are tried again after revisitAfter, or after revisitEach for each if that is longer.
	revisitAfter = 30 * time.Second
	revisitEach  = time.Second

	// failsNote begins the reason of an entry that fails by itself, and has yet to be rejected.
	failsNote = "it would fail, and "
	runNote   = "several entries in a row would fail, so they wait until they would not, or you cancel them: "
)

// failingEntry is what is known of the first queued entry, while it cannot be sent.
type failingEntry struct {
	key     string
	version uint64
	since   time.Time // when its estimate first failed with no earlier entry in flight
	// setAside says that it is held as part of a run of failures, and that those behind it may pass it.
	setAside bool
	// passedOver is the Sequence up to which those behind it have failed as well, since passedAt.
	passedOver uint64
	passedAt   time.Time
	passed     int // how many they are
	// heldThrough is the Sequence of the last entry that is known to be part of a run. It outlasts restart.
	heldThrough uint64
}

func (f *failingEntry) restart(p *Payment) {
	*f = failingEntry{key: p.Key, version: p.Version, heldThrough: f.heldThrough}
}

// gasFor returns the gas to give an entry. A Verdict says that it would fail.
func (q *Queue) gasFor(ctx context.Context, p *Payment, head uint64) (uint64, error) {
	a, content := q.account, p.Content
	if content.Gas != 0 {
		// The caller may know better than an estimate, but not while its entries revert one after another.
		// Nor can it know which account of a pool holds what the call needs.
		poolCall := p.movable() && len(content.Data) > 0
		trusted := !poolCall && inspect(a, func(s *state, _ time.Time) bool { return s.failedInARow < maxFailedInARow })
		if trusted || p.Options.Route.Private { // whose data no public endpoint may see
			return content.Gas, nil
		}
		_, err := a.estimate(ctx, content)
		return content.Gas, err
	}
	if len(content.Data) > 0 { // a call to an address without code succeeds, and its value is lost
		hasCode, err := a.backend.HasCode(ctx, *content.To, head)
		if err != nil {
			return 0, err
		}
		if !hasCode {
			err := fmt.Errorf("it has data, and there is no contract at %s; set its Gas to send it all the same", content.To)
			return 0, &Verdict{Err: err, Words: err.Error(), Certain: true}
		}
	}
	return a.estimate(ctx, content)
}

// judge decides about the first queued entry, whose estimate has failed. It is rejected only once
// earlier entries are mined, the failure has lasted, and the failure is its own.
func (q *Queue) judge(ctx context.Context, r *round, p *Payment, failure error) (outcome, string, error) {
	a, f := q.account, &q.failing
	verdict, _ := errors.AsType[*Verdict](failure)
	a.mu.Lock()
	now := a.manager.now()
	moving, inARow := a.state.moving(), a.state.failedInARow
	waitReason := a.state.whyWaiting("it waits for earlier transactions to be mined, as it would fail for now: "+verdict.Words, now)
	patience, longPatience := a.state.patience(verdict.Certain), a.state.patience(false)
	a.mu.Unlock()

	if moving && !f.setAside { // it may depend on them, as a swap does on its approval
		f.since = time.Time{}
		return waits, waitReason, nil
	}
	if f.since.IsZero() {
		f.since = now
	}
	q.parks = min(q.parks, 3) // the tries must come often enough to end it in time
	if now.Sub(f.since) < patience {
		return parked, failsNote + "is tried again before it is rejected: " + verdict.Words, nil
	}
	if p.movable() && q.cfg.TriedByAll != nil && !q.cfg.TriedByAll(*p) {
		return parked, failsNote + "waits for another account of its pool to try it: " + verdict.Words, nil
	}
	if !verdict.Certain {
		if _, err := a.backend.Estimate(ctx, a.address, a.emptyContent()); err != nil {
			return parked, "the endpoints estimate no transaction of the account: " + verdict.Words, nil
		}
	}
	shared, err := q.failureIsShared(ctx, p, inARow, r.head)
	if err != nil {
		return parked, "", err
	}
	if shared {
		q.parks++
		f.heldThrough = max(f.heldThrough, p.Sequence)
		f.setAside = now.Sub(f.since) >= longPatience
		return parked, runNote + verdict.Words, nil
	}
	a.mu.Lock()
	a.state.failedInARow++
	a.mu.Unlock()
	return dequeued, "", q.end(ctx, p, Rejected, verdict.Words)
}

// WouldFail reports that a queued entry's estimate fails at its account, with no earlier transaction to wait for.
func (p *Payment) WouldFail() bool {
	return strings.HasPrefix(p.Reason, failsNote) || strings.HasPrefix(p.Reason, runNote)
}

// failureIsShared reports that an entry is part of a run of failures, as when a token is paused.
// Until a run is found, a later entry that calls the same function of the same contract, and works, shows that it is not.
func (q *Queue) failureIsShared(ctx context.Context, p *Payment, inARow int, head uint64) (bool, error) {
	if p.Sequence <= q.failing.heldThrough || inARow >= maxFailedInARow {
		return true, nil
	}
	later, err := q.cfg.Journal.Queued(ctx, p.Sequence, maxCompared)
	if err != nil {
		return false, err
	}
	alike := 0
	for _, other := range later {
		if other.Given != nil || !sameTarget(other.Content, p.Content) || alike == maxFailedInARow {
			continue
		}
		_, err := q.gasFor(ctx, &other, head)
		if _, fails := errors.AsType[*Verdict](err); !fails {
			return false, err
		}
		alike++
	}
	return inARow+1+alike > maxFailedInARow, nil
}

// sameTarget reports two calls of the same function of the same contract, or two transfers to the same address.
func sameTarget(a, b fees.Content) bool {
	const selector = 4
	return a.To != nil && b.To != nil && *a.To == *b.To && bytes.Equal(a.Data[:min(len(a.Data), selector)], b.Data[:min(len(b.Data), selector)])
}

// overtake sends the entries that would succeed from behind those that are held.
func (q *Queue) overtake(ctx context.Context, r *round, first *Payment) error {
	f := &q.failing
	now := q.account.manager.now()
	if now.Sub(f.passedAt) >= max(revisitAfter, time.Duration(f.passed)*revisitEach) {
		f.passedOver, f.passedAt, f.passed = first.Sequence, now, 0
	}
	for range maxDrained {
		p, err := q.firstQueued(ctx, f.passedOver)
		if p == nil {
			return err
		}
		result, reason, err := q.try(ctx, r, p, false)
		verdict, fails := errors.AsType[*Verdict](err)
		switch {
		case result == dequeued && err == nil:
		case fails && !inspect(q.account, func(s *state, _ time.Time) bool { return s.moving() }):
			f.passedOver, f.heldThrough = p.Sequence, max(f.heldThrough, p.Sequence)
			f.passed++
			if err := q.saveReason(ctx, p, runNote+verdict.Words); err != nil {
				return err
			}
		case fails: // it may depend on one that has just overtaken
			return nil
		case err != nil:
			return err
		default:
			return q.saveReason(ctx, p, reason)
		}
	}
	q.Wake()
	return nil
}
