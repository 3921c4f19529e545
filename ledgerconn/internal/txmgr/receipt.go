package txmgr

import (
	"context"
	"errors"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
)

// FindReceipt returns the receipt of whichever of the transactions is in a canonical block, or nil.
func FindReceipt(ctx context.Context, chain Reader, hashes ...common.Hash) (*Receipt, error) {
	receipts, err := canonicalReceipts(ctx, chain, hashes)
	for _, r := range receipts {
		if r != nil {
			return r, nil
		}
	}
	return nil, err
}

// canonicalReceipts is Reader.Receipts without those whose block has left the chain.
// An endpoint that gives such a one may be on the old branch, so the others are asked.
func canonicalReceipts(ctx context.Context, chain Reader, hashes []common.Hash) ([]*Receipt, error) {
	receipts, failure := chain.Receipts(ctx, hashes)
	headers := map[uint64]Header{}
	canonical := func(r *Receipt) bool {
		number := r.BlockNumber.Uint64()
		header, ok := headers[number]
		if !ok {
			var err error
			header, err = chain.Header(ctx, number)
			if err != nil && !errors.Is(err, ethereum.NotFound) {
				failure = err
			}
			headers[number] = header
		}
		return header.Hash == r.BlockHash && (header.Transactions == nil || slices.Contains(header.Transactions, r.TxHash))
	}
	for i, r := range receipts {
		if r == nil || canonical(r) {
			continue
		}
		receipts[i] = nil
		others := chain.EveryReceipt(ctx, hashes[i])
		if at := slices.IndexFunc(others, canonical); at >= 0 {
			receipts[i] = others[at]
		}
	}
	return receipts, failure
}

// receiptOf finds the receipt of a transaction whose block is known, or returns nil.
func (a *Account) receiptOf(ctx context.Context, use Use) *Receipt {
	for _, r := range a.backend.EveryReceipt(ctx, use.Hash) {
		if r.BlockHash == use.BlockHash {
			return r
		}
	}
	return a.backend.BlockReceipt(ctx, use)
}

// lastPrecompile is above the address of every precompiled contract. Those have no code, and can fail.
var lastPrecompile = common.HexToAddress("0xfff")

// outcomeOf says how one of our transactions went, given its receipt or nil.
func (a *Account) outcomeOf(ctx context.Context, use Use, receipt *Receipt) used {
	switch {
	case receipt == nil && a.cannotFail(ctx, use):
		return used{use: use, result: Succeeded}
	case receipt == nil:
		return used{use: use, result: NoReceipt}
	case receipt.Failed:
		return used{use: use, result: Failed, reason: a.backend.RevertReason(ctx, receipt), receipt: receipt}
	}
	return used{use: use, result: Succeeded, receipt: receipt}
}

// cannotFail reports a transfer that runs no code, so that being in a block shows its success.
func (a *Account) cannotFail(ctx context.Context, use Use) bool {
	to := use.Content.To
	if to == nil || len(use.Content.Data) > 0 || to.Cmp(lastPrecompile) <= 0 {
		return false
	}
	hasCode, err := a.backend.HasCode(ctx, *to, use.Block)
	if err == nil {
		return !hasCode
	}
	// That block's state is gone. A transfer that could be estimated before it, to an address that has no code after it, has to do.
	a.mu.Lock()
	head := a.state.head
	estimated := slices.ContainsFunc(a.state.at(use.Nonce), func(p *Payment) bool { return p.isEntry() && p.Content.Gas == 0 && p.paidBy(use) })
	a.mu.Unlock()
	if !estimated {
		return false
	}
	hasCode, err = a.backend.HasCode(ctx, *to, max(head, use.Block))
	return err == nil && !hasCode
}
