package ledgerconn

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Pending is a transaction that may be mined. It is safe for concurrent use.
// Nothing is ever sent again for it unless the caller asks, or has set a Deadline.
type Pending struct {
	chain   *chain
	account *txmgr.Account
	payment *txmgr.Payment
	tx      *types.Transaction
	sign    txmgr.Signer // nil if the caller signed it
}

// signerOr returns the given signer or, if that is nil, the one that signed the transaction.
func (p *Pending) signerOr(signer bind.SignerFn) txmgr.Signer {
	if signer == nil && p.sign != nil {
		return p.sign
	}
	return Account{Signer: signer}.signerFor(p.account)
}

// Tx returns the signed transaction.
func (p *Pending) Tx() *types.Transaction { return p.tx }

// Hash returns its hash. After a SpeedUp, the receipt may be of another.
func (p *Pending) Hash() common.Hash { return p.tx.Hash() }

// Wait returns once the transaction, or a speed-up of it, is in a sealed,
// canonical block. That block wakes it. With the defaults it fails with
// [ErrNotMined] after at least 49.5 minutes, and at most 79.5.
//
// A transaction that reverted gives its receipt and [ErrReverted]. One whose
// nonce a block shows to have gone to something else gives [ErrReplaced]. If it, or an
// earlier one of the account, has been dropped, the error is [ErrGap]: close the gap, and Wait again.
func (p *Pending) Wait(ctx context.Context, opts ...WaitOption) (*types.Receipt, error) {
	return p.chain.transactions().wait(ctx, p.tx.Hash(), p, opts)
}

// Resend sends the same signed bytes again, which cannot pay twice, to another endpoint if there is one.
// Its outcome is that of this send alone: the transaction stays pending whatever it is.
func (p *Pending) Resend(ctx context.Context) error {
	_, err := p.chain.sendSigned(ctx, p.tx)
	return err
}

// SpeedUp sends the same transaction with fees high enough to replace it.
// Only one of the two can be mined, and Wait on either returns its receipt.
// A nil signer, here and in Cancel, means that of the Account which sent it.
func (p *Pending) SpeedUp(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	sign := p.signerOr(signer)
	sent, err := p.account.Replace(p.chain.withoutQuorum(ctx), p.tx.Nonce(), fees.ContentOf(p.tx), sign)
	return p.chain.conclude(p.account, sign, sent, err)
}

// Cancel races the transaction with an empty one to its own sender. Wait on
// the result: it fails with [ErrReplaced] if the original won.
func (p *Pending) Cancel(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	return p.chain.cancel(ctx, p.account, p.tx.Nonce(), p.signerOr(signer))
}

// maxCancelTries bounds the cancellations that are made for one deadline.
const maxCancelTries = 8

// cancelAt cancels the transaction at its deadline, unless it is mined or the Conn is closed by then.
func (p *Pending) cancelAt(deadline time.Time) {
	c := p.chain
	for time.Now().Before(deadline) {
		// In steps, so that the goroutine of a transaction that has been mined does not stay until a far deadline.
		_, err := c.sleep(c.closing, time.Now().Add(min(time.Until(deadline), maxSleep)), nil)
		if err != nil || !p.account.Unmined(p.payment) {
			return
		}
	}
	s := schedule{attempts: maxCancelTries, step: time.Second, again: func(err error) bool { return !errors.Is(err, ErrInvalid) }}
	// ErrInvalid says that it is mined. After any other failure it stays pending, as its Wait tells.
	_, _ = retry(c.closing, c, s, func(ctx context.Context) (*Pending, error) { return p.Cancel(ctx, nil) })
}

func (c *chain) cancel(ctx context.Context, account *txmgr.Account, nonce uint64, sign txmgr.Signer) (*Pending, error) {
	sent, err := account.Cancel(c.withoutQuorum(ctx), nonce, sign)
	return c.conclude(account, sign, sent, err)
}

// Gap is a nonce that the chain is waiting for, and that no endpoint has a
// transaction for. Every later transaction of the account waits behind it.
type Gap struct {
	Account common.Address
	Nonce   uint64
	// Dropped is the last transaction sent with that nonce, with its signed
	// bytes in Tx. It is nil if the nonce was not sent through this Conn.
	Dropped *Pending
	// Later holds those among the next 128 that were dropped as well.
	Later []*Pending

	chain   *chain
	account *txmgr.Account
	waiter  *Pending
	foundAt time.Time
}

func (c *chain) newGap(waiter *Pending, found *txmgr.Gap) *Gap {
	account := waiter.account
	g := &Gap{Account: account.Address(), Nonce: found.Nonce, chain: c, account: account, waiter: waiter, foundAt: found.FoundAt}
	for i, dropped := range found.Dropped {
		p := &Pending{chain: c, account: account, payment: dropped.Payment, tx: dropped.Tx}
		if i == 0 {
			g.Dropped = p
		} else {
			g.Later = append(g.Later, p)
		}
	}
	return g
}

// Resend sends the bytes of Dropped and then of Later again, and stops at the first error. Many
// waits can be told of one gap, so it passes over any nonce that has been sent since the gap was found.
func (g *Gap) Resend(ctx context.Context) error {
	if g.Dropped == nil {
		return unsent(invalid("nonce %d of %s was not sent through this Conn: close it with Cancel", g.Nonce, g.Account))
	}
	for _, p := range append([]*Pending{g.Dropped}, g.Later...) {
		sent, err := g.account.SendSignedUnlessSentSince(g.chain.withoutQuorum(ctx), p.tx, g.foundAt)
		if _, err := g.chain.conclude(g.account, nil, sent, err); err != nil {
			return err
		}
	}
	return nil
}

// Cancel fills the gap with an empty transaction. A nil signer means that of the transaction whose Wait found the gap.
func (g *Gap) Cancel(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	return g.chain.cancel(ctx, g.account, g.Nonce, g.waiter.signerOr(signer))
}
