package ledgerconn

import (
	"context"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Tx is what a transaction does.
type Tx struct {
	To    common.Address // must not be the zero address, which is what a forgotten To would be
	Value *big.Int       // in wei; nil means none
	Data  []byte
	Gas   uint64 // 0 means the estimate, plus a fifth for anything but a plain transfer
	Options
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

// withoutQuorum is the context for a send. Fees, estimates and pending nonces are each node's own, so no quorum can agree on them.
func (c *chain) withoutQuorum(ctx context.Context) context.Context {
	return direct.Of(c.client).WithoutQuorum(ctx)
}

func (c *chain) build(ctx context.Context, from common.Address, content fees.Content, o Options) (*types.Transaction, error) {
	content, options, err := o.apply(content)
	if err != nil {
		return nil, wrap(err)
	}
	tx, err := c.manager.Guest(from).Build(c.withoutQuorum(ctx), content, options.Pricing)
	return tx, wrap(err)
}

func (c *chain) send(ctx context.Context, from Account, content fees.Content, o Options) (*Pending, error) {
	content, options, err := o.apply(content)
	if err != nil {
		return nil, unsent(err)
	}
	account := c.manager.Own(from.Address)
	sign := from.signerFor(account)
	sent, err := account.Send(c.withoutQuorum(ctx), content, options, sign)
	p, err := c.conclude(account, sign, sent, err)
	if p != nil && !o.Deadline.IsZero() {
		go p.cancelAt(o.Deadline)
	}
	return p, err
}

func (c *chain) sendSigned(ctx context.Context, tx *types.Transaction) (*Pending, error) {
	tx, account, err := c.adopt(tx)
	if err != nil {
		return nil, unsent(err)
	}
	sent, err := account.SendSigned(c.withoutQuorum(ctx), tx)
	return c.conclude(account, nil, sent, err)
}

// adopt returns a copy of a caller's transaction, and the account of its sender.
func (c *chain) adopt(given *types.Transaction) (*types.Transaction, *txmgr.Account, error) {
	tx, from, err := dialect.Adopt(given)
	if err != nil {
		return nil, nil, invalid("%w", err)
	}
	return tx, c.manager.Guest(from), nil
}

// conclude turns what the manager made of a send into the results of Send.
func (c *chain) conclude(account *txmgr.Account, sign txmgr.Signer, sent txmgr.Sent, err error) (*Pending, error) {
	if err != nil {
		return nil, unsent(err)
	}
	var p *Pending
	if sent.MayBeMined() {
		p = &Pending{chain: c, account: account, payment: sent.Payment, tx: sent.Tx, sign: sign}
	}
	if sent.Err == nil {
		return p, nil
	}
	cause := sent.Err
	if write, ok := errors.AsType[*provider.WriteError](cause); ok && write.Outcome != sent.Outcome {
		revised := *write // the manager knows of earlier sends, and the provider does not
		revised.Outcome = sent.Outcome
		cause = &revised
	}
	e := asError(c.explain(cause))
	e.Outcome = sent.Outcome
	return p, e
}
