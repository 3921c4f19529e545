package txmgr

import (
	"context"
	"errors"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// errOvertaken says that a send was dropped, as its entry changed while it was being prepared.
var errOvertaken = errors.New("the entry changed while its send was being prepared")

// outgoing is a signed transaction that is about to be sent.
type outgoing struct {
	payment *Payment
	tx      *types.Transaction
	empty   bool
	// request is set if a caller of Send is waiting for it.
	request *request
}

// transmit is the way of every send: it records the transactions, sends them once and in order, and
// records the answers. It answers as many of them as could go in one batch, which is
// at least one unless there is an error. The rest did not leave. The caller has the turn.
func (a *Account) transmit(ctx context.Context, batch []outgoing) ([]Answer, error) {
	batch, route, err := a.beforeSend(ctx, batch)
	if err != nil {
		return nil, err
	}
	txs := make([]*types.Transaction, len(batch))
	for i, out := range batch {
		txs[i] = out.tx
	}
	answers := a.backend.Send(ctx, txs, route)

	firstFailure := slices.IndexFunc(answers, func(answer Answer) bool { return answer.Outcome != provider.Accepted })
	results := make([]sent, len(batch))
	a.manager.sideBySide(len(batch), maxBatch, func(i int) {
		p := batch[i].payment
		results[i] = sent{payment: p, tx: txs[i], Answer: answers[i], behindFailure: 0 <= firstFailure && firstFailure < i}
		if answers[i].Judged && inspect(a, func(*state, time.Time) bool { return p.managed() }) {
			a.explainRefusal(ctx, &results[i])
		}
	})

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, result := range results {
		if r := batch[i].request; r != nil {
			r.record(&a.state, result, a.manager.now())
		} else {
			result.apply(&a.state, a.manager.now())
		}
	}
	return answers, a.observeLocked(ctx)
}

// beforeSend saves the transactions that can go in one batch, from the first on, and returns them with their route.
func (a *Account) beforeSend(ctx context.Context, all []outgoing) (batch []outgoing, route direct.Route, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, first := &a.state, all[0].payment
	if err := a.mayLeave(all[0]); err != nil {
		return nil, route, err
	}
	var (
		leavings []observation
		size     uint64
	)
	for i, out := range all {
		size += out.tx.Size()
		if i > 0 && (size > maxBatchBytes || out.payment.Options.Route != first.Options.Route || a.mayLeave(out) != nil) {
			break
		}
		leavings = append(leavings, leaving{out.payment, out.tx, out.empty})
	}
	batch = all[:len(leavings)]
	if err := a.observeLocked(ctx, leavings...); err != nil {
		for _, out := range batch {
			sent{payment: out.payment, tx: out.tx, Outcome: provider.NotSent}.apply(s, a.manager.now())
		}
		s.changed = nil
		return nil, route, err
	}
	for _, out := range batch {
		if out.request != nil {
			out.request.left = Sent{Payment: out.payment, Tx: out.tx}
		}
	}
	// Avoiding all but one of those that were tried goes round the endpoints.
	tried := first.delivery.tried
	avoid := slices.Clone(tried[max(len(tried)-max(s.writers-1, 0), 0):])
	return batch, first.Options.Route.avoiding(avoid), nil
}

// mayLeave returns an error if things have changed since the transaction was prepared. The caller holds mu.
func (a *Account) mayLeave(out outgoing) error {
	s, p := &a.state, out.payment
	switch {
	case out.request != nil && out.request.abandoned:
		return errOvertaken
	case p.managed():
		if a.stale || a.queue == nil || out.empty != p.cancelling() {
			return errOvertaken
		}
		outdated := !s.has(p) || p.included()
		if len(p.Variants) == 0 {
			outdated = p.overdue(a.manager.now()) || p.isEntry() && a.queue.paused()
		}
		if outdated {
			return errOvertaken
		}
	case len(p.Variants) >= MaxVariants && p.variant(out.tx.Hash()) == nil:
		return fail(ErrInvalid, "nonce %d already has %d transactions", out.tx.Nonce(), MaxVariants)
	}
	return nil
}

// hiddenFees allows for what a chain charges beside gas, as rollups do for their data.
var hiddenFees = big.NewInt(params.Ether / 1000)

// explainRefusal reads what tells a refusal's cause, as its words may be unknown or untrue.
func (a *Account) explainRefusal(ctx context.Context, result *sent) {
	if result.Refusal == dialect.ReplacementUnderpriced || result.Refusal == dialect.NonceInPool {
		_, pending, err := a.backend.Nonces(ctx, a.address)
		result.pendingAbove = err != nil || pending > result.tx.Nonce()
		return
	}
	cost := result.tx.Cost()
	if result.Refusal == dialect.NoFunds {
		cost.Add(cost, hiddenFees)
	}
	balance, err := a.backend.Balance(ctx, a.address)
	if err != nil {
		result.poor = result.Refusal == dialect.NoFunds
		return
	}
	result.poor = balance.Cmp(cost) < 0 && !beyondAnyBalance(result.tx.Value())
}

// beyondAnyBalance reports a value that is a mistake, and that no top-up will cover.
func beyondAnyBalance(value *big.Int) bool { return value != nil && value.BitLen() > 128 }

// signReplacement signs a transaction for a nonce, with fees that outbid its rivals by a percentage.
func (a *Account) signReplacement(ctx context.Context, sign Signer, r replacement) (*types.Transaction, error) {
	content, least, err := r.content.Replacing(r.rivals, r.bump)
	if err != nil {
		return nil, fail(ErrInvalid, "%w", err)
	}
	if content.Gas == 0 {
		content.Gas, err = a.backend.Estimate(ctx, a.address, content)
		if err != nil {
			return nil, err
		}
	}
	market, err := a.backend.Market(ctx)
	if err != nil {
		return nil, err
	}
	offer, err := market.For(r.pricing).TaggedOffer(least, r.tag)
	if err != nil {
		return nil, err
	}
	return sign(ctx, market.Chain, content.Transaction(market.Chain, r.nonce, offer))
}

// replacement describes a transaction that is to take a nonce from others.
type replacement struct {
	nonce   uint64
	content fees.Content
	rivals  []*types.Transaction
	bump    int64
	tag     uint64
	pricing fees.Pricing
}

// replacementFor describes one that outbids every transaction which holds the payment's nonce.
func (s *state) replacementFor(p *Payment, content fees.Content, bump int64) replacement {
	r := replacement{nonce: p.Nonce, content: content, bump: bump, tag: p.feeTag()}
	// A price that the caller fixed would leave no room above it.
	r.pricing.Urgent = p.Options.Pricing.Urgent || p.RaiseOnce
	for _, other := range s.at(p.Nonce) {
		if other != p && other.Released {
			continue
		}
		for _, v := range other.Variants {
			// An empty transaction need not outbid what no node holds, unless a node has just said otherwise.
			if p.cancelling() && other == p && !v.Empty && (v.refused() || p.Cancel == ByRefusal) && !p.delivery.outbid {
				continue
			}
			r.rivals = append(r.rivals, v.Tx)
		}
	}
	return r
}

// emptyContent is that of a transaction which only uses a nonce.
func (a *Account) emptyContent() fees.Content { return fees.Content{To: &a.address} }

// estimate is Backend.Estimate, with a failure confirmed at the newest block that we know of.
// The node that failed it may lack a transaction on which this one depends.
func (a *Account) estimate(ctx context.Context, content fees.Content) (uint64, error) {
	gas, err := a.backend.Estimate(ctx, a.address, content)
	verdict, failed := errors.AsType[*Verdict](err)
	if !failed {
		return gas, err
	}
	block, err := a.newestBlock(ctx)
	if err == nil {
		gas, err = a.backend.EstimateAt(ctx, a.address, content, block)
	}
	if _, confirmed := errors.AsType[*Verdict](err); err == nil || confirmed {
		return gas, err
	}
	return 0, verdict.Err // which is no Verdict, as nothing confirmed it
}

// priceBlobs sets the fee cap of the content's blobs, if it has any.
func (a *Account) priceBlobs(ctx context.Context, content *fees.Content) (err error) {
	if len(content.BlobHashes) > 0 {
		content.BlobFeeCap, err = a.backend.BlobFeeCap(ctx)
	}
	return err
}

// newestBlock is the head, or the highest block that has held one of our transactions if that is higher.
func (a *Account) newestBlock(ctx context.Context) (uint64, error) {
	head, err := a.backend.Head(ctx)
	return max(head, inspect(a, func(s *state, _ time.Time) uint64 { return s.head })), err
}
