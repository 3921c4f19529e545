package ledgerconn

import (
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// maxTurnWait bounds the wait for an account's earlier sends, if the context does not.
const maxTurnWait = 2 * time.Minute

func (d dispatcher) send(ctx context.Context, from Account, content fees.Content) (*Pending, error) {
	account := d.accounts.Account(from.Address, true)
	tx, pending, err := d.prepare(ctx, account, content)
	if err != nil {
		return nil, unsent(err)
	}
	return d.inTurn(ctx, account, func() (*types.Transaction, error) {
		if err := d.makeRoom(ctx, account); err != nil {
			return nil, err
		}
		return d.sign(ctx, from.Address, from.Signer, tx.chain, tx.with(account.Next(max(pending, track.JournalOf(ctx).Floor()))))
	})
}

func (d dispatcher) sendSigned(ctx context.Context, tx *types.Transaction) (*Pending, error) {
	tx, account, err := d.adopt(tx)
	if err != nil {
		return nil, unsent(err)
	}
	return d.inTurn(ctx, account, func() (*types.Transaction, error) {
		if account.Slot(tx.Nonce()) != nil {
			return tx, nil
		}
		return tx, d.makeRoom(ctx, account)
	})
}

// adopt returns a copy of a caller's transaction, and the record of its sender.
func (c *chain) adopt(given *types.Transaction) (*types.Transaction, *track.Account, error) {
	tx, from, err := dialect.Adopt(given)
	if err != nil {
		return nil, nil, invalid("%w", err)
	}
	return tx, c.accounts.Account(from, false), nil
}

// inTurn is the way of every send. In the account's turn it gets a signed
// transaction from next, sends it once, and records what that means for its nonce.
// If next returns neither a transaction nor an error, there is nothing to send.
func (d dispatcher) inTurn(ctx context.Context, account *track.Account, next func() (*types.Transaction, error)) (*Pending, error) {
	unlock, err := d.awaitTurn(ctx, account)
	if err != nil {
		return nil, unsent(err)
	}
	defer unlock()
	tx, err := next()
	if err != nil {
		return nil, unsent(err)
	} else if tx == nil {
		return nil, nil
	}
	slot := account.Slot(tx.Nonce())
	if variants, _ := slot.Variants(); len(variants) >= track.MaxVariants && !slot.Has(tx) {
		return nil, unsent(invalid("nonce %d already has %d transactions", tx.Nonce(), track.MaxVariants))
	}

	journal := track.JournalOf(ctx)
	if err := journal.Leaving(tx); err != nil {
		return nil, unsent(err)
	}
	began := false
	_, err = workerpool.Do(ctx, d.lane, func(ctx context.Context) (struct{}, error) {
		began = true
		return struct{}{}, d.client.SendTransaction(ctx, tx)
	})
	if !began {
		err = unsent(err)
	}
	outcome := provider.OutcomeOf(err)
	var p *Pending
	if outcome == provider.Accepted || outcome == provider.Unknown || journal.Stayed(tx, outcome == provider.Rejected) != nil {
		p = &Pending{d, account.Hold(tx.Nonce(), tx), tx}
	} else if node, ok := errors.AsType[rpc.Error](err); ok && outcome == provider.Rejected && dialect.NonceTaken(node.Error()) {
		account.Hold(tx.Nonce(), nil)
	}
	if err == nil {
		return p, nil
	}
	e := asError(d.explain(err))
	e.Outcome = outcome
	return p, e
}

func (d dispatcher) awaitTurn(ctx context.Context, account *track.Account) (unlock func(), err error) {
	wait := ctx
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, maxTurnWait)
		defer cancel()
	}
	if unlock, err = account.Lock(wait); err != nil && ctx.Err() == nil {
		return nil, newError(ErrBusy, "earlier sends of %s did not finish within %v", account.Address, maxTurnWait)
	}
	return unlock, err
}

// makeRoom keeps the account's record bounded, for a caller who never waits for receipts.
func (d dispatcher) makeRoom(ctx context.Context, account *track.Account) error {
	if !account.Crowded() {
		return nil
	}
	mined, err := read(ctx, d, func(ctx context.Context) (uint64, error) { return d.client.NonceAt(ctx, account.Address, nil) })
	if err != nil {
		return err
	}
	if account.Mined(mined) >= track.MaxUnmined {
		return newError(ErrBusy, "%s has %d transactions that are not mined", account.Address, track.MaxUnmined)
	}
	return nil
}

// sign also makes sure that the signer signed what it was given, as the account that was named.
func (d dispatcher) sign(ctx context.Context, from common.Address, signer bind.SignerFn, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
	return workerpool.Do(ctx, d.lane, func(context.Context) (*types.Transaction, error) {
		if signer == nil {
			return nil, newError(ErrSigning, "the account %s has no signer", from)
		}
		scheme := types.LatestSignerForChainID(chain)
		asked := scheme.Hash(tx) // first, as a signer may decode into its argument
		signed, err := signer(from, tx)
		if err != nil {
			return nil, newError(ErrSigning, "signing as %s: %w", from, err)
		}
		signed, sender, err := dialect.Adopt(signed)
		if err != nil {
			return nil, newError(ErrSigning, "the signer of %s did not sign: %w", from, err)
		}
		if scheme.Hash(signed) != asked {
			return nil, newError(ErrSigning, "the signer of %s returned another transaction than it was given", from)
		}
		if sender != from {
			return nil, newError(ErrSigning, "the signer of %s did not sign with that account's key", from)
		}
		return signed, nil
	})
}
