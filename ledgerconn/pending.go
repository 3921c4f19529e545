package ledgerconn

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
)

// Pending is a transaction that may be mined. It is safe for concurrent use.
// Nothing is ever sent again for it unless the caller asks.
type Pending struct {
	d    dispatcher
	slot *track.Slot
	tx   *types.Transaction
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
// nonce went to something else gives [ErrReplaced]. If it, or an earlier one of
// the account, has been dropped, the error is [ErrGap]: close the gap, and Wait again.
func (p *Pending) Wait(ctx context.Context, opts ...WaitOption) (*types.Receipt, error) {
	return p.d.wait(ctx, p.tx.Hash(), p, opts)
}

// Resend sends the same signed bytes again, which cannot pay twice.
// Its outcome is that of this send alone: the transaction stays pending whatever it is.
func (p *Pending) Resend(ctx context.Context) error {
	_, err := p.d.sendSigned(ctx, p.tx)
	return err
}

// SpeedUp sends the same transaction with fees high enough to replace it.
// Only one of the two can be mined, and Wait on either returns its receipt.
func (p *Pending) SpeedUp(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	return p.d.replace(ctx, p.slot.Account, p.slot.Nonce, signer, fees.ContentOf(p.tx))
}

// Cancel races the transaction with an empty one to its own sender. Wait on
// the result: it fails with [ErrReplaced] if the original won.
func (p *Pending) Cancel(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	return p.d.cancel(ctx, p.slot.Account, p.slot.Nonce, signer)
}

func (d dispatcher) cancel(ctx context.Context, account *track.Account, nonce uint64, signer bind.SignerFn) (*Pending, error) {
	return d.replace(ctx, account, nonce, signer, fees.Content{To: &account.Address})
}

func (d dispatcher) replace(ctx context.Context, account *track.Account, nonce uint64, signer bind.SignerFn, content fees.Content) (*Pending, error) {
	return d.inTurn(ctx, account, func() (*types.Transaction, error) {
		rivals, _ := account.Slot(nonce).Variants()
		content, least, err := content.Replacing(rivals)
		if err != nil {
			return nil, describe(ErrInvalid, err)
		}
		tx, err := read(ctx, d, func(ctx context.Context) (draft, error) {
			if mined, err := d.client.NonceAt(ctx, account.Address, nil); err != nil {
				return draft{}, err
			} else if mined > nonce {
				return draft{}, invalid("nonce %d of %s is already mined: Wait tells by which transaction", nonce, account.Address)
			}
			return d.draft(ctx, account.Address, content, least)
		})
		if err != nil {
			return nil, err
		}
		return d.sign(ctx, account.Address, signer, tx.chain, tx.with(nonce))
	})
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

	d       dispatcher
	account *track.Account
	foundAt time.Time
}

// Resend sends the bytes of Dropped and then of Later again, and stops at the first error. Many
// waits can be told of one gap, so it passes over any nonce that has been sent since the gap was found.
func (g *Gap) Resend(ctx context.Context) error {
	if g.Dropped == nil {
		return unsent(invalid("nonce %d of %s was not sent through this Conn: close it with Cancel", g.Nonce, g.Account))
	}
	for _, p := range append([]*Pending{g.Dropped}, g.Later...) {
		_, err := g.d.inTurn(ctx, g.account, func() (*types.Transaction, error) {
			if _, sentAt := p.slot.Variants(); !sentAt.Before(g.foundAt) {
				return nil, nil
			}
			return p.tx, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Cancel fills the gap with an empty transaction.
func (g *Gap) Cancel(ctx context.Context, signer bind.SignerFn) (*Pending, error) {
	return g.d.cancel(ctx, g.account, g.Nonce, signer)
}
