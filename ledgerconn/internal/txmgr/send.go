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
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// errOvertaken says that a send was dropped, as its entry changed while it was being prepared.
var errOvertaken = errors.New("the entry changed while its send was being prepared")

// transmit is the way of every send: it records the transaction, sends it once, and
// records the answer. An error with an empty Answer means that nothing left. The caller has the turn.
func (a *Account) transmit(ctx context.Context, p *Payment, tx *types.Transaction, empty bool) (Answer, error) {
	avoid, err := a.beforeSend(ctx, p, tx, empty)
	if err != nil {
		return Answer{}, err
	}
	result := sent{payment: p, tx: tx, Answer: a.backend.Send(ctx, tx, avoid)}
	if managed := inspect(a, func(*state, time.Time) bool { return p.managed() }); managed && result.Judged {
		a.explainRefusal(ctx, &result)
	}
	return result.Answer, a.observe(ctx, result)
}

// beforeSend saves the transaction, and returns the endpoints that it should not go to.
func (a *Account) beforeSend(ctx context.Context, p *Payment, tx *types.Transaction, empty bool) (avoid []string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := &a.state
	if p.managed() {
		first := len(p.Variants) == 0
		outdated := !first && (!s.has(p) || p.included()) || first && p.overdue(a.manager.now())
		if outdated || empty != p.cancelling() || a.stale || a.queue == nil {
			return nil, errOvertaken
		}
	} else if len(p.Variants) >= MaxVariants && p.variant(tx.Hash()) == nil {
		return nil, fail(ErrInvalid, "nonce %d already has %d transactions", tx.Nonce(), MaxVariants)
	}
	if err := a.observeLocked(ctx, leaving{p, tx, empty}); err != nil {
		sent{payment: p, tx: tx, Outcome: provider.NotSent}.apply(s, a.manager.now())
		s.changed = nil
		return nil, err
	}
	// Avoiding all but one of those that were tried goes round the endpoints.
	tried := p.delivery.tried
	return slices.Clone(tried[max(len(tried)-max(s.writers-1, 0), 0):]), nil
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
	offer, err := market.TaggedOffer(least, r.tag)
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
}

// replacementFor describes one that outbids every transaction which holds the payment's nonce.
func (s *state) replacementFor(p *Payment, content fees.Content, bump int64) replacement {
	r := replacement{nonce: p.Nonce, content: content, bump: bump, tag: p.feeTag()}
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

// newestBlock is the head, or the highest block that has held one of our transactions if that is higher.
func (a *Account) newestBlock(ctx context.Context) (uint64, error) {
	head, err := a.backend.Head(ctx)
	return max(head, inspect(a, func(s *state, _ time.Time) uint64 { return s.head })), err
}
