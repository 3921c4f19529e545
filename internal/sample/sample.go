// Package sample makes seeded results in the shape that geth gives them, for tests and benchmarks.
package sample

import (
	"encoding/json"
	"maps"
	"math/big"
	"math/rand/v2"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/holiman/uint256"
)

// Object is a JSON object.
type Object = map[string]any

// Source makes results for one block.
type Source struct {
	*rand.Rand
	Number uint64
	Hash   common.Hash
}

// New returns a Source for the block of that number.
func New(seed, number uint64) *Source {
	s := &Source{Rand: rand.New(rand.NewPCG(seed, 1)), Number: number}
	s.Hash = s.hash()
	return s
}

var key = crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("sample")))

// Sender signs every transaction.
var Sender = crypto.PubkeyToAddress(key.PublicKey)

func (s *Source) bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(s.Uint32())
	}
	return b
}

func (s *Source) hash() common.Hash       { return common.Hash(s.bytes(32)) }
func (s *Source) address() common.Address { return common.Address(s.bytes(20)) }
func (s *Source) amount() *big.Int        { return new(big.Int).SetBytes(s.bytes(s.IntN(10))) }

// JSON encodes a result.
func JSON(result any) []byte {
	data, _ := json.Marshal(result) // all that this package makes can be
	return data
}

// object is a value's members, with more added, and without the nulls that a node leaves out.
func object(value any, more Object) Object {
	var o Object
	_ = json.Unmarshal(JSON(value), &o)
	maps.DeleteFunc(o, func(name string, v any) bool { return v == nil && name != "to" })
	maps.Copy(o, more)
	return o
}

// Logs are mostly like token transfers: three topics and one word.
func (s *Source) Logs(n int) []*types.Log {
	logs := make([]*types.Log, n)
	for i := range logs {
		logs[i] = &types.Log{
			Address: s.address(), Topics: []common.Hash{}, Data: s.bytes(32 * []int{0, 1, 1, 1, 1, 2, 4}[s.IntN(7)]), BlockNumber: s.Number,
			TxHash: s.hash(), TxIndex: s.UintN(240), BlockHash: s.Hash, BlockTimestamp: 1_800_000_000, Index: uint(i),
		}
		for range []int{0, 1, 2, 3, 3, 3, 3, 3, 4}[s.IntN(9)] {
			logs[i].Topics = append(logs[i].Topics, s.hash())
		}
	}
	return logs
}

// Kind draws a transaction type, about as often as mainnet has it.
func (s *Source) Kind() byte {
	switch n := s.IntN(100); {
	case n < 14:
		return types.LegacyTxType
	case n < 15:
		return types.AccessListTxType
	case n < 17:
		return types.BlobTxType
	case n < 18:
		return types.SetCodeTxType
	}
	return types.DynamicFeeTxType
}

// Transaction is a mined transaction of the type.
func (s *Source) Transaction(kind byte, index int) Object {
	var access types.AccessList
	for s.IntN(8) == 0 {
		access = append(access, types.AccessTuple{Address: s.address(), StorageKeys: []common.Hash{s.hash(), s.hash()}})
	}
	var (
		nonce, gas, to = s.Uint64N(1e5), 21_000 + s.Uint64N(1e6), s.address()
		input          = s.bytes([]int{0, 0, 68, 68, 68, 260, 708, 1604}[s.IntN(8)])
		wide           = func() *uint256.Int { return uint256.MustFromBig(s.amount()) }
		inner          types.TxData
	)
	switch kind {
	case types.LegacyTxType:
		inner = &types.LegacyTx{Nonce: nonce, GasPrice: s.amount(), Gas: gas, To: &to, Value: s.amount(), Data: input}
	case types.AccessListTxType:
		inner = &types.AccessListTx{Nonce: nonce, GasPrice: s.amount(), Gas: gas, Value: s.amount(), Data: input, AccessList: access}
	case types.BlobTxType:
		inner = &types.BlobTx{Nonce: nonce, GasTipCap: wide(), GasFeeCap: wide(), Gas: gas, To: to, Value: wide(), BlobFeeCap: wide(), BlobHashes: []common.Hash{s.hash()}}
	case types.SetCodeTxType:
		grant, _ := types.SignSetCode(key, types.SetCodeAuthorization{Address: to, Nonce: nonce})
		inner = &types.SetCodeTx{Nonce: nonce, GasTipCap: wide(), GasFeeCap: wide(), Gas: gas, To: to, Value: wide(), Data: input, AuthList: []types.SetCodeAuthorization{grant}}
	default:
		inner = &types.DynamicFeeTx{Nonce: nonce, GasTipCap: s.amount(), GasFeeCap: s.amount(), Gas: gas, To: &to, Value: s.amount(), Data: input, AccessList: access}
	}
	tx := types.MustSignNewTx(key, types.LatestSignerForChainID(common.Big1), inner)
	return object(tx, Object{
		"from": Sender, "gasPrice": (*hexutil.Big)(tx.GasPrice()), "blockHash": s.Hash, "blockNumber": hexutil.Uint64(s.Number),
		"blockTimestamp": hexutil.Uint64(1_800_000_000), "transactionIndex": hexutil.Uint(index),
	})
}

// Block has so many transactions, whole or as hashes.
func (s *Source) Block(transactions int, whole bool) Object {
	h := &types.Header{
		ParentHash: s.hash(), UncleHash: types.EmptyUncleHash, Coinbase: s.address(), Root: s.hash(), TxHash: s.hash(), ReceiptHash: s.hash(),
		Bloom: types.Bloom(s.bytes(256)), Difficulty: s.amount(), Number: new(big.Int).SetUint64(s.Number), GasLimit: 60e6, GasUsed: s.Uint64N(60e6),
		Time: 1_800_000_000, Extra: s.bytes(11), MixDigest: s.hash(), Nonce: types.BlockNonce(s.bytes(8)), BaseFee: s.amount(), WithdrawalsHash: new(s.hash()),
		BlobGasUsed: new(s.Uint64N(1e6)), ExcessBlobGas: new(s.Uint64N(1e8)), ParentBeaconRoot: new(s.hash()), RequestsHash: new(s.hash()),
		BlockAccessListHash: new(s.hash()), SlotNumber: new(s.Uint64N(1e7)),
	}
	if transactions == 0 {
		h.TxHash = types.EmptyTxsHash
	}
	txs := make([]any, transactions)
	for i := range txs {
		if txs[i] = s.hash(); whole {
			txs[i] = s.Transaction(s.Kind(), i)
		}
	}
	withdrawals := make([]*types.Withdrawal, min(1+transactions, 16))
	for i := range withdrawals {
		withdrawals[i] = &types.Withdrawal{Index: s.Uint64N(1e8), Validator: s.Uint64N(1e6), Address: s.address(), Amount: s.Uint64N(1e8)}
	}
	return object(h, Object{"hash": s.Hash, "size": "0x1f000", "transactions": txs, "uncles": []common.Hash{}, "withdrawals": withdrawals})
}

// Receipts have 2.5 logs each, on average.
func (s *Source) Receipts(n int) []Object {
	receipts := make([]Object, n)
	for i := range receipts {
		r := &types.Receipt{
			Type: s.Kind(), Status: min(s.Uint64N(20), 1), CumulativeGasUsed: s.Uint64N(60e6), Bloom: types.Bloom(s.bytes(256)), Logs: s.Logs(s.IntN(6)), TxHash: s.hash(),
			GasUsed: s.Uint64N(1e6), EffectiveGasPrice: s.amount(), BlockHash: s.Hash, BlockNumber: new(big.Int).SetUint64(s.Number), TransactionIndex: uint(i),
		}
		if r.Type == types.BlobTxType {
			r.BlobGasUsed, r.BlobGasPrice = 1<<17, s.amount()
		}
		receipts[i] = object(r, Object{"from": Sender, "to": s.address(), "contractAddress": nil})
		delete(receipts[i], "root")
	}
	return receipts
}
