package provider

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// SendTransaction sends a signed transaction, at most once. It goes on to
// another endpoint only on proof that no byte of it left. If the reply is lost,
// it looks for the transaction for up to 2 s. [OutcomeOf] tells what became of it.
func (c *Client) SendTransaction(ctx context.Context, tx *types.Transaction) error {
	raw, err := encodeTx(tx)
	if err != nil {
		return err
	}
	// The hash comes from the bytes: a Transaction that is decoded into again keeps its first.
	return c.CallContext(ctx, nil, "eth_sendRawTransaction", hexutil.Bytes(raw))
}

// Broadcast sends the same signed bytes to every endpoint at once or, if there are private
// relays, to every relay. Each gets them at most once, and each bills the call.
//
// It returns as soon as one has accepted the transaction, and the other sends go on until their
// timeouts. If none accepts it, [OutcomeOf] is Unknown if any send's is, then Rejected, and then NotSent.
func (c *Client) Broadcast(ctx context.Context, tx *types.Transaction) error {
	b, err := c.pipeline.batchOfSends([]*types.Transaction{tx})
	if err != nil {
		return err
	}
	b.Route.Broadcast = true
	replies, _ := c.pipeline.dispatch(ctx, b)
	return replies[0].Err
}

func (p *pipeline) batchOfSends(txs []*types.Transaction) (call.Batch, error) {
	b := call.Batch{Array: len(txs) > 1}
	for _, tx := range txs {
		raw, err := encodeTx(tx)
		if err != nil {
			return b, err
		}
		r, err := call.Encode(p.dialect, "eth_sendRawTransaction", hexutil.Bytes(raw))
		if err != nil {
			return b, r.Refuse(err)
		}
		b.Requests = append(b.Requests, r)
	}
	return b, nil
}

// SendTransactionSync is SendTransaction, and waits for the receipt. If a node
// holds the transaction but gave no receipt, the error's outcome is [Accepted].
func (c *Client) SendTransactionSync(ctx context.Context, tx *types.Transaction, timeout *time.Duration) (*types.Receipt, error) {
	raw, err := encodeTx(tx)
	if err != nil {
		return nil, err
	}
	return c.SendRawTransactionSync(ctx, raw, timeout)
}

// SendRawTransactionSync is SendTransactionSync for an encoded transaction.
func (c *Client) SendRawTransactionSync(ctx context.Context, rawTx []byte, timeout *time.Duration) (*types.Receipt, error) {
	var millis *int64
	if timeout != nil && *timeout >= time.Millisecond {
		millis = new(timeout.Milliseconds())
	}
	receipt := new(types.Receipt)
	if err := c.CallContext(ctx, receipt, "eth_sendRawTransactionSync", hexutil.Bytes(rawTx), millis); err != nil {
		return nil, err
	}
	return receipt, nil
}

func encodeTx(tx *types.Transaction) ([]byte, error) {
	if tx == nil {
		return nil, &WriteError{Outcome: NotSent, Class: rotation.Local, Err: errors.New("the transaction is nil")}
	}
	raw, err := tx.MarshalBinary()
	if err != nil {
		return nil, &WriteError{Outcome: NotSent, Class: rotation.Local, Tx: tx, Err: err}
	}
	return raw, nil
}

// Lookup resolves an [Unknown]. It asks several endpoints for the transaction
// for up to 2 s, within their rate limits and tiers, and returns
// [Accepted] if one holds or has mined it.
//
// If their RateLimit lets it ask nobody in that time, it waits for its turn, for up to 30 s.
//
// Otherwise it returns Unknown, as a transaction that no endpoint shows can
// still be mined. The error is nil unless no endpoint could even say "not found",
// as when all are down.
func (c *Client) Lookup(ctx context.Context, hash common.Hash) (Outcome, error) {
	return c.LookupID(ctx, hash.Hex())
}

// LookupID is [Client.Lookup] for any family. The id is a hash or a signature, as in [WriteError].
func (c *RPC) LookupID(ctx context.Context, id string) (Outcome, error) {
	return c.pipeline.finder.Lookup(ctx, id)
}
