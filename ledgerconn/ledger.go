package ledgerconn

import (
	"context"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/provider"
)

// Ledger reads a chain's accounts and transactions, and sends to it.
type Ledger struct{ dispatcher }

// Balance returns an account's balance in wei, at the newest block.
func (l *Ledger) Balance(ctx context.Context, account common.Address) (*big.Int, error) {
	return read(ctx, l.dispatcher, func(ctx context.Context) (*big.Int, error) { return l.client.BalanceAt(ctx, account, nil) })
}

// State calls any read method, and decodes its result into result. It refuses any other method.
func (l *Ledger) State(ctx context.Context, result any, method string, args ...any) error {
	if !l.client.IsRead(method) {
		return unsent(invalid("%q is not known to be a read; if it is one, list it in read_methods", method))
	}
	_, err := read(ctx, l.dispatcher, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.client.CallContext(ctx, result, method, args...)
	})
	return err
}

// Transaction returns a transaction, and whether it has yet to be mined. It
// fails with [ErrNotFound] if two endpoints lack it.
func (l *Ledger) Transaction(ctx context.Context, hash common.Hash) (tx *types.Transaction, pending bool, err error) {
	tx, err = read(ctx, l.dispatcher, func(ctx context.Context) (tx *types.Transaction, err error) {
		tx, pending, err = l.client.TransactionByHash(ctx, hash)
		return tx, err
	})
	return tx, pending, err
}

// Build returns an unsigned transaction, with its gas, its fees and the
// account's next nonce. It reserves nothing, so two builds can get the same nonce.
func (l *Ledger) Build(ctx context.Context, from common.Address, tx Tx) (*types.Transaction, error) {
	content, err := tx.content()
	if err != nil {
		return nil, err
	}
	return l.build(ctx, from, content, tx.Options)
}

// Send builds a transaction, signs it through the account's signer, and sends it once.
//
// The Pending is non-nil whenever the transaction may be mined: with a nil
// error, and also with one whose outcome is Unknown. Wait on it then, and do
// not send the payment again. Sends of one account that overlap leave together, in nonce order.
//
// With a nil Pending you may send the payment again. If it was refused, and the endpoint
// passed it on all the same, the next Send with the same To, Value and Data returns that
// transaction and makes no other. That holds for an hour, and for this Conn only. If another
// payment has taken its nonce, the retry waits for one block and not for finality, so a reorg
// can still let both tries through. The outbox has none of these limits.
func (l *Ledger) Send(ctx context.Context, from Account, tx Tx) (*Pending, error) {
	content, err := tx.content()
	if err != nil {
		return nil, unsent(err)
	}
	return l.send(ctx, from, content, tx.Options)
}

// SendSigned sends a signed transaction once. Its results are those of Send.
func (l *Ledger) SendSigned(ctx context.Context, tx *types.Transaction) (*Pending, error) {
	return l.sendSigned(ctx, tx)
}

// Track takes over a transaction that may have been sent, as before a restart.
// It sends nothing, and keeps later sends off its nonce.
func (l *Ledger) Track(tx *types.Transaction) (*Pending, error) {
	tx, account, err := l.adopt(tx)
	if err != nil {
		return nil, err
	}
	return &Pending{chain: l.chain, account: account, payment: account.Track(tx), tx: tx}, nil
}

// Sent is what became of one transaction of SendAll.
type Sent struct {
	Outcome provider.Outcome
	Pending *Pending // unless it was NotSent or Rejected
	Err     error
}

// SendAll sends signed transactions in order, and stops at the first that is
// not accepted, whose error it returns. The rest are NotSent. Each has its entry in the result.
func (l *Ledger) SendAll(ctx context.Context, txs ...*types.Transaction) ([]Sent, error) {
	sent := make([]Sent, len(txs))
	var first, skipped error
	for i, tx := range txs {
		if sent[i].Err = skipped; first == nil {
			sent[i].Pending, sent[i].Err = l.sendSigned(ctx, tx)
		}
		if sent[i].Outcome = provider.OutcomeOf(sent[i].Err); first == nil && sent[i].Err != nil {
			stopped := *asError(sent[i].Err)
			stopped.Message = fmt.Sprintf("transaction %d of %d: %s", i+1, len(txs), stopped.Message)
			first, skipped = &stopped, unsent(newError(ErrCanceled, "not sent, as transaction %d was not accepted", i+1))
		}
	}
	return sent, first
}

// Receipt waits for a transaction's receipt; see [Pending.Wait], which also
// follows replacements and finds gaps.
func (l *Ledger) Receipt(ctx context.Context, hash common.Hash, opts ...WaitOption) (*types.Receipt, error) {
	return l.wait(ctx, hash, nil, opts)
}
