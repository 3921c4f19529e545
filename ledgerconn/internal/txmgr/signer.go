package txmgr

import (
	"context"
	"math/big"
	"runtime/debug"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// maxSigning bounds the calls of one account's signers that have not returned.
const maxSigning = 4

// Signer signs a transaction for a chain. It returns soon after ctx ends.
type Signer func(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error)

// Signer adapts a caller's function. That has no context, so it runs in a goroutine which is left behind if it hangs.
func (a *Account) Signer(sign bind.SignerFn) Signer {
	return func(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
		if sign == nil {
			return nil, fail(ErrSigning, "the account %s has no signer", a.address)
		}
		if !a.signing.TryAcquire(1) {
			return nil, fail(ErrSigning, "the signer of %s has not returned from its last %d calls", a.address, maxSigning)
		}
		type result struct {
			tx  *types.Transaction
			err error
		}
		done := make(chan result, 1)
		go func() {
			signed, err := a.signChecked(sign, chain, tx)
			a.signing.Release(1)
			done <- result{signed, err}
		}()
		wait, cancel := withMaxWait(ctx)
		defer cancel()
		select {
		case r := <-done:
			return r.tx, r.err
		case <-wait.Done():
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, fail(ErrSigning, "the signer of %s did not answer within %v", a.address, maxWait)
	}
}

// signChecked makes sure that the signer signed what it was given, as this account.
func (a *Account) signChecked(sign bind.SignerFn, chain *big.Int, tx *types.Transaction) (signed *types.Transaction, err error) {
	defer func() {
		if value := recover(); value != nil {
			signed, err = nil, &workerpool.PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	scheme := types.LatestSignerForChainID(chain)
	asked := scheme.Hash(tx) // first, as a signer may decode into its argument
	signed, err = sign(a.address, tx)
	if err != nil {
		return nil, fail(ErrSigning, "signing as %s: %w", a.address, err)
	}
	signed, sender, err := dialect.Adopt(signed)
	switch {
	case err != nil:
		return nil, fail(ErrSigning, "the signer of %s did not sign: %w", a.address, err)
	case scheme.Hash(signed) != asked:
		return nil, fail(ErrSigning, "the signer of %s returned another transaction than it was given", a.address)
	case sender != a.address:
		return nil, fail(ErrSigning, "the signer of %s did not sign with that account's key", a.address)
	}
	return signed, nil
}
