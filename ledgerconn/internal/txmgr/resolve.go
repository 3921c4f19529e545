package txmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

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
// It reports whether it found all that it asked for, and more may be left.
func (a *Account) readReceipts(ctx context.Context) (more bool, err error) {
	var (
		hashes []common.Hash
		uses   []Use
	)
	a.mu.Lock()
	for _, p := range a.state.unresolved(a.manager.now(), maxReceipts) {
		for _, v := range p.Variants {
			hashes = append(hashes, v.Tx.Hash())
			uses = append(uses, useOf(v.Tx))
		}
	}
	a.mu.Unlock()
	if len(hashes) == 0 {
		return false, nil
	}
	receipts, err := canonicalReceipts(ctx, a.backend, hashes)
	var found []observation
	for i, r := range receipts {
		if r != nil {
			found = append(found, a.outcomeOf(ctx, uses[i].in(r), r))
		}
	}
	err = cmp.Or(a.observe(ctx, found...), err)
	return len(found) >= maxReceipts && err == nil, err
}

// useOf describes a transaction of ours whose block is not yet known.
func useOf(tx *types.Transaction) Use {
	return Use{Nonce: tx.Nonce(), Hash: tx.Hash(), Content: fees.ContentOf(tx), FeeCap: tx.GasFeeCap()}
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
