package txmgr

import (
	"cmp"
	"context"
	"math/big"
	"runtime/debug"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

const (
	// maxSigning bounds the transactions of one batch that are being signed at a time.
	maxSigning = 32
	// maxHung is how many calls of an account's signers may hang before no more are made.
	maxHung = 4
)

// Signer signs a transaction for a chain.
type Signer = func(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error)

// UserAccount has the fields of ledgerconn.Account, which documents them, so that either converts to the other.
type UserAccount struct {
	Address     common.Address
	Signer      bind.SignerFn
	Sign        Signer
	SignTimeout time.Duration
}

// Signer wraps a caller's signer, so that its result is checked, and so that it returns soon
// after ctx ends, its time is up or the Conn closes. One that ignores its context is left behind in its goroutine.
func (a *Account) Signer(user UserAccount) Signer {
	sign, timeout := user.Sign, user.SignTimeout
	if sign == nil && user.Signer != nil {
		sign = func(_ context.Context, _ *big.Int, tx *types.Transaction) (*types.Transaction, error) {
			return user.Signer(a.address, tx)
		}
	}
	return func(ctx context.Context, chain *big.Int, tx *types.Transaction) (*types.Transaction, error) {
		if sign == nil {
			return nil, fail(ErrSigning, "the account %s has no signer", a.address)
		}
		if hung := a.hungSigners.Load(); hung >= maxHung {
			return nil, fail(ErrSigning, "the signer of %s has not returned from its last %d calls", a.address, hung)
		}
		closing := a.manager.closing
		if closing.Err() != nil {
			return nil, workerpool.ErrClosed
		}
		wait, cancel := withSignTimeout(ctx, timeout)
		defer cancel()
		defer context.AfterFunc(closing, cancel)()
		var (
			signed *types.Transaction
			err    error
		)
		done := make(chan struct{})
		go func() {
			defer close(done)
			signed, err = a.signChecked(wait, sign, chain, tx)
		}()
		select {
		case <-done:
			if err == nil || wait.Err() == nil {
				return signed, err
			}
		case <-wait.Done():
			a.hungSigners.Add(1)
			go func() {
				<-done
				a.hungSigners.Add(-1)
			}()
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if closing.Err() != nil {
			return nil, workerpool.ErrClosed
		}
		return nil, fail(ErrSigning, "the signer of %s did not answer within %v", a.address, cmp.Or(timeout, maxWait))
	}
}

// withSignTimeout bounds one call of a signer. A timeout of 0 is the default.
func withSignTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout > 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return withMaxWait(ctx)
}

// signChecked makes sure that the signer signed what it was given, as this account.
func (a *Account) signChecked(ctx context.Context, sign Signer, chain *big.Int, tx *types.Transaction) (signed *types.Transaction, err error) {
	defer func() {
		if value := recover(); value != nil {
			signed, err = nil, &workerpool.PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	scheme := types.LatestSignerForChainID(chain)
	asked := scheme.Hash(tx) // first, as a signer may decode into its argument
	signed, err = sign(ctx, new(big.Int).Set(chain), tx)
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
