package txmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

// finalize ends the payments whose blocks have become final. It reports whether more are ready.
func (a *Account) finalize(ctx context.Context) (more bool, err error) {
	now := a.manager.now()
	a.mu.Lock()
	waiting, pause := a.state.awaitingFinality(now)
	a.mu.Unlock()
	if len(waiting) == 0 || now.Before(a.finalAt) {
		return false, nil
	}
	a.finalAt = now.Add(pause)
	final, err := a.backend.FinalBlock(ctx, pause)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	a.state.final = final
	a.mu.Unlock()
	waiting = slices.DeleteFunc(waiting, func(in Inclusion) bool { return in.Block > final })
	if len(waiting) == 0 {
		return false, nil
	}
	numbers := make([]uint64, len(waiting))
	for i, in := range waiting {
		numbers[i] = in.Block
	}
	hashes, err := a.backend.FinalHashes(ctx, numbers)
	if errors.Is(err, ErrNotFinal) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	results := make([]observation, len(waiting))
	for i, in := range waiting {
		if hashes[i] == in.BlockHash {
			results[i] = finalized{in.BlockHash}
		} else {
			results[i] = orphaned{in.BlockHash}
		}
	}
	more = len(waiting) == maxFinalBlocks
	if more {
		a.finalAt = now
	}
	return more, a.observe(ctx, results...)
}

// awaitingFinality returns the first blocks that must become final for a payment to end,
// and how long to leave between looks. That grows with the wait, as finality can take half an hour.
func (s *state) awaitingFinality(now time.Time) (blocks []Inclusion, pause time.Duration) {
	pause = dormantPause
	for _, p := range s.payments {
		result := p.Inclusion.Result
		// A direct payment needs finality only to be called replaced.
		if !p.included() || p.Held || p.tracking.awaitsAudit || !p.managed() && (p.watchers == 0 || result != Displaced) {
			continue
		}
		if len(blocks) == 0 {
			waited := now.Sub(p.tracking.usedSince)
			pause = waited / 8
			if result == Succeeded || result == Failed { // its caller has the result, so finality is worth fewer calls
				pause = max(waited, s.halfwayToFinal(p.Inclusion.Block))
			}
			pause = min(max(pause, 4*s.pace()), maxFinalityPause)
		}
		if len(blocks) == 0 || blocks[len(blocks)-1].BlockHash != p.Inclusion.BlockHash {
			blocks = append(blocks, p.Inclusion)
		}
		if len(blocks) == maxFinalBlocks {
			break
		}
	}
	return blocks, pause
}

const maxFinalityPause = 30 * time.Second

// halfwayToFinal is half of the time that a block needs to become final, at the chain's pace.
func (s *state) halfwayToFinal(block uint64) time.Duration {
	if s.final == 0 || block <= s.final {
		return 0
	}
	return time.Duration(min(block-s.final, 1<<20)) * s.blockTime / 2
}

// finalized says that a block is on the chain for good.
type finalized struct{ block common.Hash }

func (o finalized) apply(s *state, now time.Time) {
	s.accountForNonces() // before the payments leave, and Floor passes them
	var ended []*Payment
	for _, p := range s.payments {
		if p.included() && p.Inclusion.BlockHash == o.block && !p.Held {
			ended = append(ended, p)
		}
	}
	for _, p := range ended {
		s.Floor = max(s.Floor, p.Nonce+1)
		s.touch(p)
		result := p.Inclusion.Result
		p.Held = p.isEntry() && (result == NoReceipt || result == Lookalike || result == Untraced)
		p.tracking.awaitsAudit = len(s.laterSpans(p)) > 0
		if p.Held || p.tracking.awaitsAudit {
			s.review(p, now)
			continue
		}
		s.remove(p)
		p.conclude(now)
	}
	s.setCount(max(s.count, s.Floor))
}

// conclude ends a payment whose nonce a final block has used.
func (p *Payment) conclude(now time.Time) {
	in := p.Inclusion
	displaced := fmt.Sprintf("transaction %s used nonce %d", in.Hash, p.Nonce)
	// The nonce was never this payment's to lose if no node took it, or if it was used before it was chosen.
	staleNonce := !p.Accepted || in.Block <= p.Since
	signedByUs := p.isEntry() && p.Given == nil
	switch {
	case in.Result == Succeeded, in.Result == NoReceipt:
		p.end(Mined, "", now)
	case in.Result == Failed:
		p.end(Reverted, p.Reason, now)
	case p.Cancel == ByExpiry:
		p.end(Expired, p.CancelNote, now)
	case p.Cancel == ByCaller:
		p.end(Replaced, p.CancelNote, now)
	case in.Result == Cancelled && signedByUs && p.Requeue, in.Result == Displaced && signedByUs && staleNonce:
		p.requeue("")
	case in.Result == Cancelled:
		p.end(Replaced, p.CancelNote, now)
	default:
		p.end(Replaced, displaced, now)
	}
}
