package ledgerconn

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// WaitOption adjusts one wait for a receipt.
type WaitOption func(*waiting)

// Confirmations waits until the chain has n blocks from the receipt's on, that one included. The default is 1.
func Confirmations(n uint64) WaitOption { return func(w *waiting) { w.confirmations = n } }

// RetryTimeout replaces the chain's RetryTimeout.
func RetryTimeout(d time.Duration) WaitOption { return func(w *waiting) { w.step = d } }

// RetryAttempts replaces the chain's RetryAttempts.
func RetryAttempts(n int) WaitOption { return func(w *waiting) { w.attempts = n } }

// waiting is one wait for a receipt.
type waiting struct {
	dispatcher
	schedule
	confirmations uint64
	hash          common.Hash
	pending       *Pending // nil if only the hash is known
	watch         watch
	confirmedAt   uint64 // the block that will confirm the receipt which the last poll found
}

var (
	errNoReceipt   = errors.New("no endpoint has a receipt")
	errUnconfirmed = errors.New("its block is not confirmed")
)

func (d dispatcher) wait(ctx context.Context, hash common.Hash, p *Pending, opts []WaitOption) (*types.Receipt, error) {
	w := &waiting{dispatcher: d, confirmations: 1, hash: hash, pending: p}
	w.watch = watch{wake: make(chan struct{}, 1), hashes: w.hashes}
	if p != nil {
		w.watch.account, w.watch.nonce = p.slot.Account.Address, p.slot.Nonce
	}
	w.schedule = schedule{
		attempts: d.cfg.RetryAttempts, step: d.cfg.RetryTimeout, timeout: d.cfg.AttemptTimeout, again: worthAnotherPoll,
		wake: w.watch.wake, needed: func() bool { return d.watcher.needed(&w.watch, w.step) },
	}
	for _, opt := range opts {
		opt(w)
	}
	if w.attempts < 1 || w.step <= 0 || w.confirmations < 1 {
		return nil, invalid("Confirmations, RetryTimeout and RetryAttempts must be positive")
	}
	d.watcher.add(&w.watch)
	defer d.watcher.remove(&w.watch)
	receipt, err := retry(ctx, d, w.schedule, w.poll)
	switch {
	case err == nil:
		if p := w.pending; p != nil && p.slot.Account.Crowded() { // for a caller who tracks, and never sends
			p.slot.Account.Mined(p.slot.Nonce + 1)
		}
		return receipt, w.judge(ctx, receipt)
	case ctx.Err() != nil:
		return nil, newError(ErrCanceled, "waiting for transaction %s: %w", hash, ctx.Err())
	case worthAnotherPoll(err):
		return nil, newError(ErrNotMined, "transaction %s is not mined after %d polls, and may still be: %w", hash, w.attempts, err)
	}
	return nil, wrap(err)
}

// worthAnotherPoll leaves out answers and bugs. An error that no rule knows is neither.
func worthAnotherPoll(err error) bool {
	if _, decided := err.(*Error); decided { //nolint:errorlint // poll returns its verdicts bare
		return false
	}
	return errors.Is(err, errNoReceipt) || errors.Is(err, errUnconfirmed) || gaveUp(err) || is[*workerpool.FullError](err) ||
		errors.Is(err, context.DeadlineExceeded) || asError(err).Class == rotation.Unrecognized
}

func (w *waiting) poll(ctx context.Context) (*types.Receipt, error) {
	covers := len(w.hashes())
	w.confirmedAt = 0
	receipt, err := w.look(ctx)
	if err != nil && worthAnotherPoll(err) {
		w.watcher.polled(&w.watch, errors.Is(err, errNoReceipt) || w.confirmedAt > 0, covers, w.confirmedAt)
	}
	return receipt, err
}

func (w *waiting) look(ctx context.Context) (*types.Receipt, error) {
	receipt, err := w.find(ctx)
	if errors.Is(err, errNoReceipt) && w.pending != nil {
		return nil, w.diagnose(ctx)
	} else if err != nil {
		return nil, err
	}
	return receipt, w.confirm(ctx, receipt)
}

// hashes lists what may be mined for the wait, the last sent first.
func (w *waiting) hashes() []common.Hash {
	if w.pending == nil {
		return []common.Hash{w.hash}
	}
	variants, _ := w.pending.slot.Variants()
	hashes := make([]common.Hash, 0, len(variants))
	for _, tx := range slices.Backward(variants) {
		hashes = append(hashes, tx.Hash())
	}
	return hashes
}

// find returns the receipt of whichever variant has one.
func (w *waiting) find(ctx context.Context) (*types.Receipt, error) {
	for _, hash := range w.hashes() {
		switch receipt, err := w.client.TransactionReceipt(ctx, hash); {
		case err == nil && receipt.TxHash == hash:
			return receipt, nil
		case err != nil && !errors.Is(err, ethereum.NotFound):
			return nil, err
		}
	}
	return nil, errNoReceipt
}

// confirm makes sure that the receipt's block is sealed, deep enough, and still on the chain.
func (w *waiting) confirm(ctx context.Context, receipt *types.Receipt) error {
	if receipt.BlockHash == (common.Hash{}) || receipt.BlockNumber == nil {
		return errUnconfirmed
	}
	if w.confirmations > 1 {
		head, err := w.client.BlockNumber(ctx)
		if err != nil {
			return err
		}
		if block := receipt.BlockNumber.Uint64(); head < block || head-block < w.confirmations-1 {
			w.confirmedAt = block + min(w.confirmations-1, math.MaxInt64)
			return errUnconfirmed
		}
	}
	// Last, so that a reorg after the count is seen. The node's own hash is
	// used, as go-ethereum computes a wrong one where headers have other fields.
	var block struct{ Hash common.Hash }
	if err := w.client.CallContext(ctx, &block, "eth_getBlockByNumber", (*hexutil.Big)(receipt.BlockNumber), false); err != nil {
		return err
	}
	if block.Hash != receipt.BlockHash {
		return errUnconfirmed
	}
	return nil
}

// judge returns an error unless the receipt is of what the caller meant, and of a success.
func (w *waiting) judge(ctx context.Context, receipt *types.Receipt) error {
	if w.pending != nil {
		variants, _ := w.pending.slot.Variants()
		mined := variants[slices.IndexFunc(variants, func(tx *types.Transaction) bool { return tx.Hash() == receipt.TxHash })]
		if !sameEffect(mined, w.pending.tx) {
			return newError(ErrReplaced, "transaction %s was replaced by %s, which does something else", w.hash, receipt.TxHash)
		}
	}
	// Receipts from before status codes have a state root in its place.
	if receipt.Status == types.ReceiptStatusFailed && len(receipt.PostState) == 0 {
		return w.revertOf(ctx, receipt)
	}
	return nil
}

func sameEffect(a, b *types.Transaction) bool {
	sameTarget := a.To() == nil && b.To() == nil || a.To() != nil && b.To() != nil && *a.To() == *b.To()
	return sameTarget && a.Value().Cmp(b.Value()) == 0 && bytes.Equal(a.Data(), b.Data()) &&
		slices.Equal(a.SetCodeAuthorizations(), b.SetCodeAuthorizations())
}
