package txmgr

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Watch makes Sync follow a direct payment, until stop is called.
func (a *Account) Watch(p *Payment) (stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p.watchers++
	if !p.Final() && !a.state.has(p) { // it was mined so long ago that it has been forgotten
		a.state.add(p)
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		p.watchers--
		a.state.forget(a.manager.now())
	}
}

// Hashes lists the transactions that may be mined for a payment, newest first.
func (a *Account) Hashes(p *Payment) []common.Hash {
	return inspect(a, func(*state, time.Time) []common.Hash { return p.hashes() })
}

// Progress is where a direct payment stands. The zero value means that there is no news.
type Progress struct {
	// Receipt is set once a variant is in a canonical block, and Mined is that variant.
	Receipt *Receipt
	Mined   *types.Transaction
	// Inclusion is set without a Receipt if the nonce's use is known. Final says that its block is final.
	Inclusion Inclusion
	Final     bool
	// Gap is set if the payment waits behind a transaction that was dropped, or is that one itself.
	Gap *Gap
	// Count is the account's next nonce to be mined, if that was read.
	Count uint64
	// Searching says that the nonce is used, and that the next check will read more blocks to find by what.
	Searching bool
}

// Gap is a nonce that the chain is waiting for, and that no endpoint has a transaction for.
type Gap struct {
	Nonce   uint64
	FoundAt time.Time
	// Dropped holds the last transaction of that nonce, and of each later one that was dropped too. It is empty if the nonce is not ours.
	Dropped []Sent
}

// Check finds out where a watched direct payment stands. Reads of its own receipts
// use ctx. Those that all of the account's payments share use shared, which must end with ctx.
func (a *Account) Check(ctx, shared context.Context, p *Payment) (Progress, error) {
	receipt, err := FindReceipt(ctx, a.backend, a.Hashes(p)...)
	if receipt != nil {
		return a.mined(ctx, p, receipt), nil
	}
	if err != nil {
		return Progress{}, err
	}
	a.mu.Lock()
	pace := a.state.pace()
	tooSoon := a.manager.now().Sub(p.SentAt) < min(4*pace, a.state.gapAfter) && p.Nonce >= a.state.count
	a.mu.Unlock()
	if tooSoon {
		return Progress{}, nil
	}
	// What Sync cannot find out only means another check.
	for more := true; more && shared.Err() == nil; pace = 0 {
		more, _ = a.syncUnlessNewerThan(shared, pace/2)
	}

	a.mu.Lock()
	progress := Progress{Inclusion: p.Inclusion, Final: p.Final(), Count: a.state.count, Searching: a.state.unexplained(p)}
	ours := p.variant(p.Inclusion.Hash) != nil
	late := a.manager.now().Sub(p.SentAt) >= a.state.gapAfter && a.state.unmined(p)
	a.mu.Unlock()
	if ours {
		in := progress.Inclusion
		if receipt := a.receiptOf(shared, Use{Hash: in.Hash, Block: in.Block, BlockHash: in.BlockHash}); receipt != nil {
			return a.mined(ctx, p, receipt), nil
		}
	}
	if late {
		progress.Gap = a.gap(shared)
	}
	return progress, nil
}

func (a *Account) mined(ctx context.Context, p *Payment, receipt *Receipt) Progress {
	tx := inspect(a, func(*state, time.Time) *types.Transaction { return p.variant(receipt.TxHash).Tx })
	result := Succeeded
	if receipt.Failed {
		result = Failed
	}
	// An error is the journal's, about an entry that shares the nonce. Sync finds that entry's end again.
	_ = a.observe(ctx, used{use: useOf(tx).in(receipt), result: result})
	return Progress{Receipt: receipt, Mined: tx}
}

// gap returns a Gap if no endpoint has a transaction for the next nonce to be mined.
func (a *Account) gap(ctx context.Context) *Gap {
	a.mu.Lock()
	s := &a.state
	gap := &Gap{Nonce: s.count, FoundAt: a.manager.now()}
	next := s.holder(s.count, nil)
	ours := next != nil && !next.allRefused()
	if ours && s.dropped(next) && !next.managed() {
		for _, p := range s.from(s.count) {
			if p.Nonce <= s.count+maxLookups && !p.managed() && !p.Released && s.dropped(p) {
				gap.Dropped = append(gap.Dropped, Sent{Payment: p, Tx: p.lastTaken().Tx})
			}
		}
	}
	counted := s.counted
	a.mu.Unlock()
	if len(gap.Dropped) > 0 {
		return gap
	}
	if ours || !counted {
		return nil
	}
	latest, pending, err := a.backend.Nonces(ctx, a.address)
	if err != nil || max(latest, pending) > gap.Nonce {
		return nil
	}
	return gap
}
