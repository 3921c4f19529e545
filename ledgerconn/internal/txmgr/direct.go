package txmgr

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Sent is one send of a direct payment. With a nil Payment, nothing was sent.
type Sent struct {
	Payment *Payment
	Tx      *types.Transaction
	Answer
}

// MayBeMined reports whether the caller should wait on the payment, and must not make it again.
func (s Sent) MayBeMined() bool {
	return s.Outcome == provider.Accepted || s.Outcome == provider.Unknown
}

// draft is a transaction that lacks only its nonce and its tag.
type draft struct {
	content    fees.Content
	market     fees.Market
	leastNonce uint64
}

// prepare reads all that a new transaction needs, side by side. Sends that overlap share all but their estimates.
func (a *Account) prepare(ctx context.Context, content fees.Content) (draft, error) {
	if v := content.Value; v != nil && (v.Sign() < 0 || v.BitLen() > 256) {
		return draft{}, fail(ErrInvalid, "the value %s is negative or too large", v)
	}
	d := draft{content: content}
	overlaps := a.sending.Load() > 1
	err := a.manager.together(
		func() (err error) {
			if content.Gas == 0 {
				d.content.Gas, err = a.estimate(ctx, content)
			}
			return err
		},
		func() (err error) {
			d.market, err = a.backend.Market(ctx)
			return err
		},
		func() (err error) {
			var maxAge time.Duration
			if overlaps {
				maxAge = sharedNonceAge
			}
			d.leastNonce, err = a.leastNonce(ctx, maxAge)
			return err
		},
		func() error { return a.priceBlobs(ctx, &d.content) },
		func() error {
			if overlaps || inspect(a, func(s *state, _ time.Time) bool { return s.moving() }) {
				a.checkDelegation(ctx)
			}
			return nil
		},
	)
	return d, err
}

// prepareFromMemory is prepare without a round trip. That takes a given gas limit, a recent quote, and an
// account whose nonces only we have been using. It reads both again in the background, for the next send.
func (a *Account) prepareFromMemory(ctx context.Context, content fees.Content) (draft, bool) {
	plain := content.Gas != 0 && len(content.BlobHashes) == 0 && (content.Value == nil || content.Value.Sign() >= 0 && content.Value.BitLen() <= 256)
	market, quoted := a.backend.RecentMarket()
	least, counted := a.recentLeastNonce(keptNonceAge)
	if !plain || !quoted || !counted || !inspect(a, (*state).keepsNonce) {
		return draft{}, false
	}
	a.manager.spawn(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), keptNonceAge)
		defer cancel()
		// What fails is read by a later send.
		_, _ = a.backend.Market(ctx)
		_, _ = a.leastNonce(ctx, sharedNonceAge)
		a.checkDelegation(ctx)
	})
	return draft{content, market, least}, true
}

// Build returns an unsigned transaction with the next nonce. It reserves nothing.
func (a *Account) Build(ctx context.Context, content fees.Content, pricing fees.Pricing) (*types.Transaction, error) {
	d, err := a.prepare(ctx, content)
	if err != nil {
		return nil, err
	}
	offer, err := d.market.For(pricing).Offer(fees.Offer{})
	if err != nil {
		return nil, err
	}
	nonce := inspect(a, func(s *state, _ time.Time) uint64 { return s.freeNonce(d.leastNonce) })
	return d.content.Transaction(d.market.Chain, nonce, offer), nil
}

// errRefusedEarlier says that a payment must wait until the chain shows what became of an earlier try.
var errRefusedEarlier = errors.New("an earlier try of this payment was refused, and its nonce has gone to another")

// Send signs a new payment, and sends it once.
//
// A refusal is only an endpoint's word. So a payment that does the same as one that was refused is
// taken for its retry: it gets that one's nonce, or waits until the chain shows what used that.
func (a *Account) Send(ctx context.Context, content fees.Content, options Options, sign Signer) (Sent, error) {
	a.choosesNonces.Store(true)
	a.sending.Add(1)
	defer a.sending.Add(-1)
	deadline := a.manager.now().Add(maxWait)
	for {
		sent, err := a.sendUnlessRefusedEarlier(ctx, content, options, sign)
		if !errors.Is(err, errRefusedEarlier) {
			return sent, err
		}
		if !a.manager.now().Before(deadline) {
			return Sent{}, fail(ErrBusy, "%w; no block has shown within %v whether the earlier try was mined after all", err, maxWait)
		}
		pause := inspect(a, func(s *state, _ time.Time) time.Duration { return s.pace() / 2 })
		if err := a.manager.sleep(ctx, pause); err != nil {
			return Sent{}, err
		}
	}
}

func (a *Account) sendUnlessRefusedEarlier(ctx context.Context, content fees.Content, options Options, sign Signer) (Sent, error) {
	// First, as the estimate of a payment that has already run may fail.
	if sent, err := a.settleRefused(ctx, content); sent.Payment != nil || err != nil {
		return sent, err
	}
	var err error
	a.preparing.Add(1)
	d, ready := a.prepareFromMemory(ctx, content)
	if !ready {
		d, err = a.prepare(ctx, content)
	}
	a.preparing.Add(-1)
	if err != nil {
		// It has read the count, which may only now show that the earlier try is what makes the estimate fail.
		if sent, earlier := a.settleRefused(ctx, content); sent.Payment != nil || errors.Is(earlier, errRefusedEarlier) {
			return sent, earlier
		}
		return Sent{}, err
	}
	return a.submit(&request{ctx: ctx, draft: d, options: options, sign: sign, done: make(chan struct{})})
}

// sendDirect is transmit for one direct payment. The caller has the turn.
func (a *Account) sendDirect(ctx context.Context, p *Payment, tx *types.Transaction) (Sent, error) {
	answers, err := a.transmit(ctx, []outgoing{{payment: p, tx: tx}})
	if len(answers) == 0 {
		return Sent{}, err
	}
	return Sent{Payment: p, Tx: tx, Answer: answers[0]}, nil
}

// makeRoom keeps the account's payments bounded, for a caller who never waits for receipts.
func (a *Account) makeRoom(ctx context.Context) error {
	full := func(s *state, _ time.Time) bool { return len(s.from(s.count)) >= MaxUnmined }
	crowded := inspect(a, func(s *state, now time.Time) bool { return len(s.payments) >= s.forgetAt || full(s, now) })
	if !crowded {
		return nil
	}
	count, err := a.backend.Count(ctx, a.address)
	if err != nil {
		return err
	}
	if err := a.observe(ctx, counted{count: count}); err != nil {
		return err
	}
	if inspect(a, full) {
		return fail(ErrBusy, "%s has %d transactions that are not mined", a.address, MaxUnmined)
	}
	return nil
}

// directAt returns the direct payment that a transaction with the nonce belongs to. It makes one if there is none.
func (a *Account) directAt(nonce uint64, tx *types.Transaction) (p *Payment, known bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.state.at(nonce) {
		if !p.managed() && (!p.Released || tx != nil && p.variant(tx.Hash()) != nil) {
			return p, true
		}
	}
	p = &Payment{Nonce: nonce, tag: a.manager.directTag()}
	if tx != nil {
		p.tag = fees.TagOf(tx.GasFeeCap()) // so that an entry knows a speed-up of its transaction
	}
	return p, false
}

// SendSigned sends a transaction that the caller signed, or sends it again. A resend keeps its route.
func (a *Account) SendSigned(ctx context.Context, tx *types.Transaction) (Sent, error) {
	return a.SendSignedUnlessSentSince(ctx, tx, time.Time{})
}

// SendSignedUnlessSentSince is SendSigned, but does nothing if the nonce has been sent since a time that is not zero.
func (a *Account) SendSignedUnlessSentSince(ctx context.Context, tx *types.Transaction, since time.Time) (Sent, error) {
	if err := a.takeTurn(ctx); err != nil {
		return Sent{}, err
	}
	defer a.endTurn()
	p, known := a.directAt(tx.Nonce(), tx)
	a.mu.Lock()
	sentAt := p.SentAt
	if p.variant(tx.Hash()) == nil { // another transaction's caller chose to pass over the relays
		p.Options.Route.Public = false
	}
	a.mu.Unlock()
	if !since.IsZero() && !sentAt.Before(since) {
		return Sent{}, nil
	}
	if !known {
		if err := a.makeRoom(ctx); err != nil {
			return Sent{}, err
		}
	}
	return a.sendDirect(ctx, p, tx)
}

// Track takes over a transaction that may have been sent, and keeps later payments off its nonce. It sends nothing.
func (a *Account) Track(tx *types.Transaction) *Payment {
	p, _ := a.directAt(tx.Nonce(), tx)
	a.mu.Lock()
	defer a.mu.Unlock()
	tracked{p, tx}.apply(&a.state, a.manager.now())
	return p
}

// Replace sends a transaction for a nonce, with fees high enough to replace every one that has it.
func (a *Account) Replace(ctx context.Context, nonce uint64, content fees.Content, sign Signer) (Sent, error) {
	if err := a.takeTurn(ctx); err != nil {
		return Sent{}, err
	}
	defer a.endTurn()
	count, err := a.backend.Count(ctx, a.address)
	if err != nil {
		return Sent{}, err
	}
	if count > nonce {
		return Sent{}, fail(ErrInvalid, "nonce %d of %s is already mined: Wait tells by which transaction", nonce, a.address)
	}
	p, _ := a.directAt(nonce, nil)
	r := inspect(a, func(s *state, _ time.Time) replacement { return s.replacementFor(p, content, fees.MinBump) })
	tx, err := a.signReplacement(ctx, sign, r)
	if err != nil {
		return Sent{}, err
	}
	return a.sendDirect(ctx, p, tx)
}

// Cancel is Replace with an empty transaction.
func (a *Account) Cancel(ctx context.Context, nonce uint64, sign Signer) (Sent, error) {
	return a.Replace(ctx, nonce, a.emptyContent(), sign)
}

// Unmined reports that no block is known to have used a direct payment's nonce. It sends nothing.
func (a *Account) Unmined(p *Payment) bool {
	return inspect(a, func(s *state, _ time.Time) bool { return s.unmined(p) })
}
