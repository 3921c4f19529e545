package ledgerconn

import (
	"context"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Account is a sender. Its key stays with its signer, which is Sign or else Signer. Package
// signer makes accounts from keys, keystore files, remote signers and key management services.
//
// A signer is called for up to 32 transactions at a time. What it returns is checked against what it was given.
type Account struct {
	Address common.Address
	// Signer is the kind that bind.TransactOpts holds. It has no context, so one that hangs is left behind.
	Signer bind.SignerFn
	// Sign should return once its context has ended.
	Sign func(ctx context.Context, chainID *big.Int, tx *types.Transaction) (*types.Transaction, error)
	// SignTimeout bounds each call of the signer. The default is the caller's deadline, or else 2 minutes.
	SignTimeout time.Duration
}

func (a Account) signerFor(account *txmgr.Account) txmgr.Signer {
	return account.Signer(txmgr.UserAccount(a))
}
