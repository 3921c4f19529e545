package ledgerconn

import (
	"context"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Account is a sender. Its key stays with its signer.
type Account struct {
	Address common.Address
	Signer  bind.SignerFn
}

// Tx is what a transaction does.
type Tx struct {
	To    common.Address // must not be the zero address, which is what a forgotten To would be
	Value *big.Int       // in wei; nil means none
	Data  []byte
	Gas   uint64 // 0 means the estimate, plus a fifth for anything but a plain transfer
}

// FeeOracle says what a unit of gas costs now: the next block's base fee, and
// the tip to offer. With a nil base fee, the tip is a legacy gas price.
type FeeOracle func(context.Context, *provider.Client) (baseFee, tip *big.Int, err error)

func (tx Tx) content() (fees.Content, error) {
	if tx.To == (common.Address{}) {
		return fees.Content{}, invalid("the transaction's To is the zero address")
	}
	return fees.Content{To: &tx.To, Value: tx.Value, Data: tx.Data, Gas: tx.Gas}, nil
}

// draft is a transaction that lacks only its nonce.
type draft struct {
	fees.Content
	chain *big.Int
	offer fees.Offer
}

func (d draft) with(nonce uint64) *types.Transaction { return d.Transaction(d.chain, nonce, d.offer) }

// draft fills in gas and fees. It runs inside a task.
func (c *chain) draft(ctx context.Context, from common.Address, content fees.Content, least fees.Offer) (d draft, err error) {
	if v := content.Value; v != nil && (v.Sign() < 0 || v.BitLen() > 256) {
		return d, invalid("the value %s is negative or too large", v)
	}
	if d.chain, err = c.client.ChainID(ctx); err != nil {
		return d, err
	}
	if d.Content = content; d.Gas == 0 {
		if d.Gas, err = c.client.EstimateGas(ctx, ethereum.CallMsg{From: from, To: d.To, Value: d.Value, Data: d.Data}); err != nil {
			return d, fees.EstimateError{Err: err}
		}
		d.Gas = withMargin(d.Gas)
	}
	var quote fees.Quote
	if c.cfg.Oracle != nil {
		quote.BaseFee, quote.Tip, err = c.cfg.Oracle(ctx, c.client)
	} else {
		quote, err = fees.FromHistory(ctx, c.client)
	}
	if err != nil {
		return d, err
	}
	limits := fees.Limits{MinTip: c.cfg.MinTip.big(), Ceiling: c.cfg.MaxFee.big()}
	if c.cfg.MinTip == 0 {
		limits.MinTip = fees.DefaultMinTip(d.chain.Uint64())
	}
	switch d.offer, err = limits.Offer(quote, least); {
	case errors.Is(err, fees.ErrCeiling):
		return d, describe(ErrFeeCeiling, err)
	case err != nil:
		return d, describe(ErrInvalid, err)
	}
	return d, nil
}

// withMargin allows for state that changes before the transaction is mined,
// without pushing it over the limit that some chains put on one transaction.
func withMargin(gas uint64) uint64 {
	switch {
	case gas <= params.TxGas:
		return gas
	case gas <= params.MaxTxGas:
		return min(gas+gas/5, params.MaxTxGas)
	}
	return gas + gas/5
}

// prepare drafts a new transaction, and reads the account's pending nonce.
func (d dispatcher) prepare(ctx context.Context, account *track.Account, content fees.Content) (tx draft, pending uint64, err error) {
	tx, err = read(ctx, d, func(ctx context.Context) (draft, error) {
		tx, err := d.draft(ctx, account.Address, content, fees.Offer{})
		if err == nil {
			pending, err = d.client.PendingNonceAt(ctx, account.Address)
		}
		return tx, err
	})
	return tx, pending, err
}

func (d dispatcher) build(ctx context.Context, from common.Address, content fees.Content) (*types.Transaction, error) {
	account := d.accounts.Account(from, false)
	tx, pending, err := d.prepare(ctx, account, content)
	if err != nil {
		return nil, err
	}
	return tx.with(account.Next(pending)), nil
}
