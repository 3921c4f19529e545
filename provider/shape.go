package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

// shape is the two ways to read one kind of result: ours for the usual, and go-ethereum's for the rest.
type shape[T any] struct {
	usual jsonrpc.ResultReader
	rare  func(ctx context.Context, c *Client, result []byte) (T, error)
}

func shapeOf[T any](usual func(*jsontext.Decoder) (T, error), rare func(context.Context, *Client, []byte) (T, error)) shape[T] {
	return shape[T]{func(dec *jsontext.Decoder) (any, error) { return usual(dec) }, rare}
}

func unmarshal[T any](_ context.Context, _ *Client, result []byte) (value T, err error) {
	err = json.Unmarshal(result, &value)
	return value, err
}

var (
	logsShape     = shapeOf(decode.Logs, unmarshal[[]types.Log])
	headerShape   = shapeOf(decode.Header, unmarshal[*types.Header])
	receiptShape  = shapeOf(decode.Receipt, unmarshal[*types.Receipt])
	receiptsShape = shapeOf(decode.Receipts, unmarshal[[]*types.Receipt])
	blockShape    = shapeOf(decode.Block, func(ctx context.Context, c *Client, result []byte) (*types.Block, error) {
		block, err := bare(c.ethClient.BlockByNumber(context.WithValue(ctx, replayKey{}, result), nil))
		return block, pointTo("AnyBlockByNumber or AnyBlockByHash", err)
	})
	transactionShape = shapeOf(decode.Transaction, func(ctx context.Context, c *Client, result []byte) (placed decode.Placed, err error) {
		placed.Tx, placed.Pending, err = c.ethClient.TransactionByHash(context.WithValue(ctx, replayKey{}, result), common.Hash{})
		return placed, pointTo("AnyTransactionByHash", err)
	})
)

func pointTo(method string, err error) error {
	if errors.Is(err, types.ErrTxTypeNotSupported) {
		return fmt.Errorf("%w: go-ethereum does not know this chain's own types; read it with %s", err, method)
	}
	return err
}

// get calls a method. A null result is ethereum.NotFound.
func (s shape[T]) get(ctx context.Context, c *Client, method string, args ...any) (value T, err error) {
	r, err := c.prepare(nil, method, args)
	if err != nil {
		return value, err
	}
	r.decode = s.usual
	return s.of(ctx, c, c.call(ctx, r))
}

func (s shape[T]) of(ctx context.Context, c *Client, resp response) (value T, err error) {
	switch {
	case resp.err != nil:
		return value, resp.err
	case jsonrpc.IsNull(resp.result):
		return value, ethereum.NotFound
	case resp.lent == nil: // it came in a batch
		if resp.value, err = s.usual.Read(resp.result); err != nil {
			resp.value = nil
		}
	}
	value, ok := resp.value.(T)
	if !ok {
		return s.rare(ctx, c, resp.result)
	}
	wire.Recycle(resp.lent)
	return value, nil
}
