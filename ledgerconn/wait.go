package ledgerconn

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// WaitOption adjusts one wait for a receipt.
type WaitOption func(*waiting)

// Confirmations waits until the chain has n blocks from the receipt's on, that one included. The default is 1.
func Confirmations(n uint64) WaitOption { return func(w *waiting) { w.confirmations = n } }

// Finality waits until the receipt's block is final, which can take a quarter of an hour.
func Finality() WaitOption { return func(w *waiting) { w.finality = true } }

// RetryTimeout replaces the chain's RetryTimeout.
func RetryTimeout(d time.Duration) WaitOption { return func(w *waiting) { w.step = d } }

// RetryAttempts replaces the chain's RetryAttempts.
func RetryAttempts(n int) WaitOption { return func(w *waiting) { w.attempts = n } }

// waiting is one wait for a receipt.
type waiting struct {
	dispatcher
	schedule
	confirmations uint64
	finality      bool
	hash          common.Hash
	pending       *Pending // nil if only the hash is known
	watch         watch
	confirmedAt   uint64             // the block that will confirm the receipt which the last poll found
	mined         *types.Transaction // the transaction of that receipt, if there is a Pending
}

var (
	errNoReceipt   = errors.New("no endpoint has a receipt")
	errUnconfirmed = errors.New("it is not confirmed")
)

func (d dispatcher) wait(ctx context.Context, hash common.Hash, p *Pending, opts []WaitOption) (*types.Receipt, error) {
	w := &waiting{dispatcher: d, confirmations: 1, hash: hash, pending: p}
	w.watch = watch{wake: make(chan struct{}, 1), hashes: w.hashes}
	if p != nil {
		w.watch.account, w.watch.nonce = p.account.Address(), p.tx.Nonce()
		defer p.account.Watch(p.payment)()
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
	receipt, err := retry(ctx, d.chain, w.schedule, w.poll)
	switch {
	case err == nil:
		return receipt.Receipt, w.judge(ctx, receipt)
	case ctx.Err() != nil:
		return nil, newError(ErrCanceled, "waiting for transaction %s: %w", hash, ctx.Err())
	case worthAnotherPoll(err):
		return nil, newError(ErrNotMined, "transaction %s is not mined after %d polls, and may still be: %w", hash, w.attempts, err)
	}
	return nil, wrap(err)
}

// worthAnotherPoll leaves out answers and bugs. An error that no rule knows is neither.
func worthAnotherPoll(err error) bool {
	if errors.Is(err, ErrReplaced) || errors.Is(err, ErrGap) {
		return false
	}
	return errors.Is(err, errNoReceipt) || errors.Is(err, errUnconfirmed) || gaveUp(err) || is[*workerpool.FullError](err) ||
		is[*provider.QuorumError](err) || errors.Is(err, context.DeadlineExceeded) || asError(err).Class == rotation.Unrecognized
}

func (w *waiting) poll(ctx context.Context) (*txmgr.Receipt, error) {
	covers := len(w.hashes())
	w.confirmedAt = 0
	receipt, err := w.find(ctx)
	if err == nil {
		err = w.confirm(ctx, receipt)
	}
	if err != nil && worthAnotherPoll(err) {
		w.watcher.polled(&w.watch, errors.Is(err, errNoReceipt) || w.confirmedAt > 0, covers, w.confirmedAt)
	}
	return receipt, err
}

// hashes lists what may be mined for the wait.
func (w *waiting) hashes() []common.Hash {
	if w.pending == nil {
		return []common.Hash{w.hash}
	}
	return w.pending.account.Hashes(w.pending.payment)
}

// find returns a receipt in a canonical block, or says why there is none.
func (w *waiting) find(ctx context.Context) (*txmgr.Receipt, error) {
	p := w.pending
	if p == nil {
		receipt, err := txmgr.FindReceipt(ctx, backend{w.dispatcher}, w.hash)
		if receipt == nil && err == nil {
			err = errNoReceipt
		}
		return receipt, err
	}
	progress, err := p.account.Check(ctx, w.withoutQuorum(ctx), p.payment)
	if err != nil || progress.Receipt != nil {
		w.mined = progress.Mined
		return progress.Receipt, err
	}
	w.watcher.used(p.account.Address(), progress.Count)
	return nil, w.whyNoReceipt(progress)
}

func (w *waiting) whyNoReceipt(progress txmgr.Progress) error {
	p, used := w.pending, progress.Inclusion
	from := p.account.Address()
	switch {
	case progress.Gap != nil:
		e := newError(ErrGap, "transaction %s waits for nonce %d of %s, which no endpoint has a transaction for: resend, speed up or cancel that one", w.hash, progress.Gap.Nonce, from)
		e.Gap = w.newGap(p, progress.Gap)
		return e
	case used.Result == txmgr.Displaced && progress.Final:
		return newError(ErrReplaced, "transaction %s was replaced: %s, from elsewhere, used nonce %d of %s", w.hash, used.Hash, p.tx.Nonce(), from)
	case used.Result == txmgr.Displaced:
		return fmt.Errorf("%w: %s used its nonce in block %d, which is not final", errUnconfirmed, used.Hash, used.Block)
	case used.Result == txmgr.Untraced:
		return fmt.Errorf("%w: its nonce is used, and the blocks since it was sent show no transaction that used it", errUnconfirmed)
	case used.Result != "":
		return fmt.Errorf("%w: %s is in block %d, so do not send it again, and no endpoint has its receipt", errUnconfirmed, used.Hash, used.Block)
	case progress.Searching:
		return fmt.Errorf("%w: its nonce is used, by a transaction that has not been found", errUnconfirmed)
	}
	return errNoReceipt
}

// confirm makes sure that the receipt's block is deep enough, and still on the chain after that.
func (w *waiting) confirm(ctx context.Context, receipt *txmgr.Receipt) error {
	block := receipt.BlockNumber.Uint64()
	lacking, err := txmgr.BlocksToConfirm(ctx, backend{w.dispatcher}, block, receipt.BlockHash, w.confirmations, w.finality)
	if err != nil || lacking.Blocks == 0 {
		return err
	}
	w.confirmedAt = lacking.Head + min(lacking.Blocks, math.MaxInt64)
	return errUnconfirmed
}

// judge returns an error unless the receipt is of what the caller meant, and of a success.
func (w *waiting) judge(ctx context.Context, receipt *txmgr.Receipt) error {
	if w.pending != nil && !fees.ContentOf(w.mined).SameEffect(fees.ContentOf(w.pending.tx)) {
		how := "which does something else"
		if to := w.mined.To(); to != nil && *to == w.pending.account.Address() && len(w.mined.Data()) == 0 && w.mined.Value().Sign() == 0 {
			how = "which was sent to cancel it, by Cancel or at its Deadline"
		}
		return newError(ErrReplaced, "transaction %s was replaced by %s, %s", w.hash, receipt.TxHash, how)
	}
	if receipt.Failed {
		return w.revertOf(ctx, receipt.Receipt)
	}
	return nil
}
