package provider

import (
	"context"
	"encoding/json"
	"math/big"

	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

// AnyBlock is a block of any chain with Ethereum's API, such as an OP-stack or
// Arbitrum one. Like the other Any types, it has the node's own hash, requires
// no member, keeps the rest in Extra, and is marshalled as the node's JSON.
type AnyBlock struct {
	Hash         common.Hash                `json:"hash,omitzero"`
	ParentHash   common.Hash                `json:"parentHash"`
	Number       hexutil.Uint64             `json:"number"`
	Time         hexutil.Uint64             `json:"timestamp"`
	GasLimit     hexutil.Uint64             `json:"gasLimit"`
	GasUsed      hexutil.Uint64             `json:"gasUsed"`
	BaseFee      *hexutil.Big               `json:"baseFeePerGas,omitzero"`
	Transactions []*AnyTransaction          `json:"transactions"`
	Extra        map[string]json.RawMessage `json:",embed"`
}

// AnyTransaction is a transaction of any type.
type AnyTransaction struct {
	Hash        common.Hash                `json:"hash"`
	Type        hexutil.Uint64             `json:"type"`
	From        common.Address             `json:"from"`
	To          *common.Address            `json:"to"`
	Nonce       *hexutil.Big               `json:"nonce,omitzero"` // wider than 64 bits on some chains
	Gas         hexutil.Uint64             `json:"gas"`
	Value       *hexutil.Big               `json:"value,omitzero"`
	Input       hexutil.Bytes              `json:"input"`
	BlockHash   *common.Hash               `json:"blockHash"` // nil while it is pending
	BlockNumber *hexutil.Uint64            `json:"blockNumber"`
	Extra       map[string]json.RawMessage `json:",embed"`
}

// AnyReceipt is a receipt with the members, such as l1Fee and gasUsedForL1, that types.Receipt drops.
type AnyReceipt struct {
	TxHash            common.Hash                `json:"transactionHash"`
	Type              hexutil.Uint64             `json:"type"`
	Status            *hexutil.Uint64            `json:"status,omitzero"` // nil before status codes
	GasUsed           hexutil.Uint64             `json:"gasUsed"`
	EffectiveGasPrice *hexutil.Big               `json:"effectiveGasPrice,omitzero"`
	ContractAddress   *common.Address            `json:"contractAddress"`
	Logs              []*types.Log               `json:"logs"`
	BlockHash         common.Hash                `json:"blockHash"` // zero if it is only preconfirmed
	BlockNumber       hexutil.Uint64             `json:"blockNumber"`
	Extra             map[string]json.RawMessage `json:",embed"`
}

// These have the fields without the methods.
type (
	plainBlock       AnyBlock
	plainTransaction AnyTransaction
	plainReceipt     AnyReceipt
)

// UnmarshalJSON keeps unknown members in Extra.
func (b *AnyBlock) UnmarshalJSON(data []byte) error {
	return jsonv2.Unmarshal(data, (*plainBlock)(b), decode.NullAsZero)
}

// MarshalJSON writes Extra's members beside the others.
func (b AnyBlock) MarshalJSON() ([]byte, error) { return jsonv2.Marshal(plainBlock(b), inOrder) }

// UnmarshalJSON keeps unknown members in Extra.
func (t *AnyTransaction) UnmarshalJSON(data []byte) error {
	return jsonv2.Unmarshal(data, (*plainTransaction)(t), decode.NullAsZero)
}

// MarshalJSON writes Extra's members beside the others.
func (t AnyTransaction) MarshalJSON() ([]byte, error) {
	return jsonv2.Marshal(plainTransaction(t), inOrder)
}

// UnmarshalJSON keeps unknown members in Extra.
func (r *AnyReceipt) UnmarshalJSON(data []byte) error {
	return jsonv2.Unmarshal(data, (*plainReceipt)(r), decode.NullAsZero)
}

// MarshalJSON writes Extra's members beside the others.
func (r AnyReceipt) MarshalJSON() ([]byte, error) { return jsonv2.Marshal(plainReceipt(r), inOrder) }

var inOrder = jsonv2.Deterministic(true)

// Standard returns go-ethereum's form of the transaction, or types.ErrTxTypeNotSupported.
func (t *AnyTransaction) Standard() (*types.Transaction, error) {
	data, err := t.MarshalJSON()
	if err != nil {
		return nil, err
	}
	var tx *types.Transaction
	err = json.Unmarshal(data, &tx)
	return tx, err
}

func anyFormat[T any]() decode.Format[T] {
	return decode.NewFormat(func(dec *jsontext.Decoder) (value T, err error) {
		err = jsonv2.UnmarshalDecode(dec, &value)
		return value, err
	})
}

// AnyBlockByNumber returns a block with its transactions, whatever their types; nil means the newest.
func (c *Client) AnyBlockByNumber(ctx context.Context, number *big.Int) (*AnyBlock, error) {
	return readAs(ctx, c, anyFormat[*AnyBlock](), "eth_getBlockByNumber", call.BlockArg(number), true)
}

// AnyBlockByHash is AnyBlockByNumber for a hash.
func (c *Client) AnyBlockByHash(ctx context.Context, hash common.Hash) (*AnyBlock, error) {
	return readAs(ctx, c, anyFormat[*AnyBlock](), "eth_getBlockByHash", hash, true)
}

// AnyTransactionByHash returns a transaction of any type.
func (c *Client) AnyTransactionByHash(ctx context.Context, hash common.Hash) (*AnyTransaction, error) {
	return readAs(ctx, c, anyFormat[*AnyTransaction](), "eth_getTransactionByHash", hash)
}

// AnyTransactionReceipt returns a receipt with all its members.
func (c *Client) AnyTransactionReceipt(ctx context.Context, hash common.Hash) (*AnyReceipt, error) {
	return readAs(ctx, c, anyFormat[*AnyReceipt](), "eth_getTransactionReceipt", hash)
}

// AnyBlockReceipts returns a block's receipts with all their members.
func (c *Client) AnyBlockReceipts(ctx context.Context, block rpc.BlockNumberOrHash) ([]*AnyReceipt, error) {
	return readAs(ctx, c, anyFormat[[]*AnyReceipt](), "eth_getBlockReceipts", block)
}
