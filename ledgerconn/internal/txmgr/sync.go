package txmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// These bound the work of one Sync.
const (
	maxReceipts    = 256
	maxSearches    = 16
	maxLookups     = 128
	maxFinalBlocks = 32
	// maxLookedUp bounds the variants of one payment that are looked up, newest first.
	maxLookedUp = 4
)

// Sync brings the account's watched payments up to date with the chain. It reports whether there is more to do at once.
// Each step goes on whatever became of those before it, so that one failing method does not stop the account.
func (a *Account) Sync(ctx context.Context) (more bool, err error) {
	return a.syncUnlessNewerThan(ctx, 0)
}

// syncUnlessNewerThan is Sync, unless the last began less than maxAge ago. Many waits share one that way.
func (a *Account) syncUnlessNewerThan(ctx context.Context, maxAge time.Duration) (more bool, err error) {
	wanted := a.manager.now().Add(-maxAge)
	if err := a.syncing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer a.syncing.Release(1)
	if maxAge > 0 && a.syncedAt.After(wanted) {
		return false, nil
	}
	a.syncedAt = a.manager.now()
	if err := a.reload(ctx); err != nil {
		return false, err
	}
	head, err := a.backend.Head(ctx)
	if err != nil {
		return false, err
	}
	count, err := a.backend.Count(ctx, a.address)
	if err != nil {
		return false, err
	}
	if err := a.observe(ctx, counted{count, head}); err != nil {
		return false, err
	}
	reorgErr := a.checkForReorg(ctx)
	receiptErr := a.readReceipts(ctx)
	searching, searchErr := a.searchBlocks(ctx, head)
	lookupErr := a.lookUp(ctx)
	finalizing, finalErr := a.finalize(ctx)
	return searching || finalizing, cmp.Or(reorgErr, receiptErr, searchErr, lookupErr, finalErr)
}

// checkForReorg undoes the inclusions whose blocks have left the chain. While the newest holds, so do those before it.
func (a *Account) checkForReorg(ctx context.Context) error {
	for range maxReceipts {
		newest := inspect(a, func(s *state, _ time.Time) Inclusion {
			if p := s.newestIncluded(); p != nil {
				return p.Inclusion
			}
			return Inclusion{}
		})
		if newest.Result == "" {
			return nil
		}
		header, err := a.backend.Header(ctx, newest.Block)
		if errors.Is(err, ethereum.NotFound) { // the node may only lag
			return nil
		}
		if err != nil || header.Hash == newest.BlockHash {
			return err
		}
		if err := a.observe(ctx, orphaned{newest.BlockHash}); err != nil {
			return err
		}
	}
	return nil
}

// unresolved returns the watched payments whose nonce is used, by a transaction or with a result that is not yet known.
func (s *state) unresolved(now time.Time, limit int) []*Payment {
	var due []*Payment
	for _, p := range s.payments {
		if p.Nonce >= s.count || len(due) == limit {
			break
		}
		open := !p.included() || p.Inclusion.Result == NoReceipt && p.isEntry()
		if open && p.watched() && !now.Before(p.tracking.retryAt) {
			due = append(due, p)
		}
	}
	return due
}

// readReceipts asks for the receipt of every variant, refused ones too, whose nonce is used.
func (a *Account) readReceipts(ctx context.Context) error {
	var (
		hashes []common.Hash
		uses   []Use
	)
	a.mu.Lock()
	for _, p := range a.state.unresolved(a.manager.now(), maxReceipts) {
		for _, v := range p.Variants {
			hashes = append(hashes, v.Tx.Hash())
			uses = append(uses, Use{Nonce: p.Nonce, Hash: v.Tx.Hash(), Content: fees.ContentOf(v.Tx), FeeCap: v.Tx.GasFeeCap()})
		}
	}
	a.mu.Unlock()
	if len(hashes) == 0 {
		return nil
	}
	receipts, err := canonicalReceipts(ctx, a.backend, hashes)
	var found []observation
	for i, r := range receipts {
		if r != nil {
			found = append(found, a.outcomeOf(ctx, uses[i].in(r), r))
		}
	}
	return cmp.Or(a.observe(ctx, found...), err)
}

// in returns the use with the block of its receipt.
func (u Use) in(r *Receipt) Use {
	u.Block, u.BlockHash = r.BlockNumber.Uint64(), r.BlockHash
	return u
}

// searchBlocks looks in the blocks themselves for what used the nonces that no receipt explains.
func (a *Account) searchBlocks(ctx context.Context, head uint64) (more bool, err error) {
	due := inspect(a, func(s *state, now time.Time) []*Payment { return s.unresolved(now, maxSearches) })
	mayScan := true // for one payment only, as a scan finds the uses of the others as well
	for _, p := range due {
		before := inspect(a, func(*state, time.Time) Payment { return *p })
		progressed := false
		var searchErr error
		switch {
		case before.Inclusion.Result == NoReceipt:
			searchErr = a.retryReceipt(ctx, before)
		case before.included() || len(before.Variants) == 0: // an earlier search has found it
			continue
		case before.tracking.tries > 0: // the first try is left to the receipt, which is often only late
			progressed, searchErr = a.searchFor(ctx, p, before, head, mayScan)
			mayScan = mayScan && !progressed
		}
		more = more || progressed
		err = cmp.Or(err, searchErr, a.observe(ctx, notFound{p, progressed}))
	}
	return more, err
}

// retryReceipt asks again for the receipt of a transaction whose block is known.
func (a *Account) retryReceipt(ctx context.Context, p Payment) error {
	in := p.Inclusion
	uses, err := a.backend.Uses(ctx, a.address, in.Block, in.Block)
	return cmp.Or(err, a.observeUses(ctx, uses))
}

// searchFor takes one step toward the use of a payment's nonce. It reports whether a scan has more blocks to read.
func (a *Account) searchFor(ctx context.Context, p *Payment, before Payment, head uint64, mayScan bool) (more bool, err error) {
	scan := before.tracking.search
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		p.tracking.search = scan
	}()
	if !scan.midPass {
		uses, ahead := a.locate(ctx, before.Nonce, head)
		if ahead || hasTransaction(uses, before.Nonce) {
			return false, a.observeUses(ctx, uses)
		}
	}
	if !mayScan {
		return false, nil
	}
	if indirect := scan.indirect; indirect != nil && !indirect.final && !scan.midPass {
		err := indirect.anchor(ctx, a, head)
		if err != nil || !indirect.final {
			return false, err
		}
	}
	if err := scan.start(ctx, a.backend, before.Since, before.SignedAt, head); err != nil {
		return false, err
	}
	uses, more, err := scan.step(ctx, a, before.Nonce, head)
	if err != nil {
		return false, fmt.Errorf("searching the blocks for nonce %d: %w", before.Nonce, err)
	}
	if hasTransaction(uses, before.Nonce) {
		return false, a.observeUses(ctx, uses)
	}
	at := slices.IndexFunc(uses, func(u Use) bool { return u.Authorization && u.Nonce == before.Nonce })
	if scan.indirect == nil && (at >= 0 || scan.thorough()) {
		scan.indirect = &indirectUse{use: Use{Nonce: before.Nonce, Authorization: true}}
	}
	if at >= 0 {
		scan.indirect.use.Hash = uses[at].Hash
	}
	if indirect := scan.indirect; indirect != nil && indirect.final && !more && head >= indirect.use.Block {
		err = a.observe(ctx, used{use: indirect.use})
	}
	return more, cmp.Or(err, a.observeUses(ctx, uses))
}

func hasTransaction(uses []Use, nonce uint64) bool {
	return slices.ContainsFunc(uses, func(u Use) bool { return u.Nonce == nonce && !u.Authorization })
}

// observeUses takes in the transactions of blocks, with a receipt for each that paid one of our payments.
func (a *Account) observeUses(ctx context.Context, uses []Use) error {
	var found []observation
	for _, use := range uses {
		var wanted, ours bool
		a.mu.Lock()
		for _, p := range a.state.at(use.Nonce) {
			open := !p.included() || p.Inclusion.Result == NoReceipt
			wanted = wanted || open && !use.Authorization
			ours = ours || p.paidBy(use)
		}
		a.mu.Unlock()
		if wanted && ours {
			found = append(found, a.outcomeOf(ctx, use, a.receiptOf(ctx, use)))
		} else if wanted {
			found = append(found, used{use: use, result: NoReceipt})
		}
	}
	return a.observe(ctx, found...)
}

// dueLookups returns the unmined payments that it is time to look up. Of the direct
// ones, that is only the next to be mined, until it turns out to have been dropped.
func (s *state) dueLookups(now time.Time) []*Payment {
	awaited := slices.ContainsFunc(s.from(s.count), func(p *Payment) bool { return p.watchers > 0 })
	next := s.holder(s.count, nil)
	behindGap := next != nil && s.dropped(next)
	var due []*Payment
	for _, p := range s.from(s.count) {
		wanted := p.managed() || awaited && !p.Released && (p == next || behindGap && p.Nonce <= s.count+maxLookups)
		if wanted && !p.included() && !now.Before(p.delivery.lookAt) && len(p.wanted()) > 0 && len(due) < maxLookups {
			due = append(due, p)
		}
	}
	return due
}

// dropped reports a payment that no endpoint showed, when it had had time to reach them.
func (s *state) dropped(p *Payment) bool {
	unseenAt := p.delivery.unseenAt
	return !unseenAt.IsZero() && unseenAt.Sub(p.SentAt) >= s.gapAfter
}

// lookUp asks the endpoints whether they still have the transactions that are not mined.
func (a *Account) lookUp(ctx context.Context) error {
	// Twice, as finding the next one dropped makes those behind it due.
	for range 2 {
		var (
			asked []lookedUp
			lists [][]common.Hash
		)
		a.mu.Lock()
		for _, p := range a.state.dueLookups(a.manager.now()) {
			asked = append(asked, lookedUp{payment: p, sends: p.Sends})
			lists = append(lists, p.hashesToLookUp())
		}
		a.mu.Unlock()
		if len(asked) == 0 {
			return nil
		}
		sightings := a.backend.Lookup(ctx, lists)
		if err := ctx.Err(); err != nil {
			return err
		}
		results := make([]observation, len(asked))
		for i, result := range asked {
			result.Sighting = sightings[i]
			a.demoteIfSwallowed(result)
			results[i] = result
		}
		if err := a.observe(ctx, results...); err != nil {
			return err
		}
	}
	return nil
}

// hashesToLookUp lists the newest variants that should be mined, and the newest that a node took.
func (p *Payment) hashesToLookUp() []common.Hash {
	var hashes []common.Hash
	anyTaken := false
	for i, v := range p.wanted() {
		if i < maxLookedUp-1 || !anyTaken && !v.refused() {
			hashes = append(hashes, v.Tx.Hash())
			anyTaken = anyTaken || !v.refused()
		}
	}
	return hashes
}

func (a *Account) demoteIfSwallowed(result lookedUp) {
	taker := inspect(a, func(s *state, _ time.Time) string {
		if s.swallowed(result.payment, result.Sighting) {
			return result.payment.delivery.taker
		}
		return ""
	})
	if taker != "" {
		a.backend.Demote(taker, "it accepted a transaction that was not mined, and that reached no other endpoint")
	}
}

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
	final, err := a.backend.FinalBlock(ctx)
	if err != nil {
		return false, err
	}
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
			pause = min(max(4*s.pace(), now.Sub(p.tracking.usedSince)/8), 30*time.Second)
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
