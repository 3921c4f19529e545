package decode

import (
	"encoding/json"
	"errors"

	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// Format is the two ways to decode one type of result.
type Format[T any] struct {
	// Fast takes the usual shapes. It is the Decode of a call.Request.
	Fast jsonrpc.ResultReader
	// Fallback decides on whatever Fast refuses.
	Fallback func(result []byte) (T, error)
	// Validate reports whether a result that Fast refuses is at fault. It is the Validate of a call.Request, and sends nothing.
	Validate func(result []byte) error
}

// The formats whose fallback is encoding/json.
var (
	LogsFormat     = NewFormat(Logs)
	HeaderFormat   = NewFormat(Header)
	ReceiptFormat  = NewFormat(Receipt)
	ReceiptsFormat = NewFormat(Receipts)
)

// The formats whose Fallback is to be replaced with ethclient's, which alone can finish them.
var (
	BlockFormat       = Format[*types.Block]{Fast: NewFormat(Block).Fast, Validate: validateBlock}
	TransactionFormat = Format[Placed]{Fast: NewFormat(Transaction).Fast, Validate: validate[types.Transaction]}
)

// validate does not blame a result for a type of transaction that go-ethereum does not know.
func validate[T any](result []byte) error {
	err := json.Unmarshal(result, new(T))
	if errors.Is(err, types.ErrTxTypeNotSupported) {
		return nil
	}
	return err
}

func validateBlock(result []byte) error {
	type body struct {
		Transactions []*types.Transaction
		Withdrawals  []*types.Withdrawal
	}
	return errors.Join(validate[types.Header](result), validate[body](result))
}

// NewFormat returns a Format that falls back on encoding/json.
func NewFormat[T any](fast func(*jsontext.Decoder) (T, error)) Format[T] {
	return Format[T]{
		Fast: func(dec *jsontext.Decoder) (any, error) { return fast(dec) },
		Fallback: func(result []byte) (value T, err error) {
			err = json.Unmarshal(result, &value)
			return value, err
		},
		Validate: validate[T],
	}
}

// Request makes r decode its result in this format.
func (f Format[T]) Request(r *call.Request) *call.Request {
	r.Decode, r.Validate = f.Fast, f.Validate
	return r
}

// Decode returns a reply's result as a value that the caller alone owns, or the reply's error. A null is ethereum.NotFound.
func (f Format[T]) Decode(reply call.Reply) (T, error) {
	var none T
	switch {
	case reply.Err != nil:
		return none, reply.Err
	case jsonrpc.IsNull(reply.Result):
		return none, ethereum.NotFound
	}
	if value, ok := reply.Decoded.Take().(T); ok {
		return value, nil
	}
	if value, err := f.Fast.Read(reply.Result); err == nil {
		return value.(T), nil
	}
	return f.Fallback(reply.Result)
}

// NullAsZero takes a null for a zero, as pending blocks and system transactions have nulls where others do not.
var NullAsZero = jsonv2.JoinOptions(jsonrpc.Lenient, jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(
	skipNull[common.Hash](), skipNull[common.Address](), skipNull[hexutil.Uint64](), skipNull[hexutil.Bytes](),
)))

func skipNull[T any]() *jsonv2.Unmarshalers {
	return jsonv2.UnmarshalFromFunc(func(dec *jsontext.Decoder, _ *T) error {
		if dec.PeekKind() != 'n' {
			return errors.ErrUnsupported
		}
		return dec.SkipValue()
	})
}
