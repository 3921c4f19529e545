package decode

import (
	"encoding/json/jsontext"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
)

type txFields struct {
	Type       hexutil.Uint64 `json:"type"`
	ChainID    amount         `json:"chainId"`
	Nonce      quantity       `json:"nonce"`
	To         address        `json:"to"`
	Gas        quantity       `json:"gas"`
	GasPrice   amount         `json:"gasPrice"`
	GasTipCap  amount         `json:"maxPriorityFeePerGas"`
	GasFeeCap  amount         `json:"maxFeePerGas"`
	Value      amount         `json:"value"`
	Input      data           `json:"input"`
	AccessList []accessTuple  `json:"accessList"`
	V          amount         `json:"v"`
	R          amount         `json:"r"`
	S          amount         `json:"s"`
	YParity    quantity       `json:"yParity"`
	Hash       strictHash     `json:"hash"`

	BlobFeeCap        rare `json:"maxFeePerBlobGas"`
	BlobHashes        rare `json:"blobVersionedHashes"`
	AuthorizationList rare `json:"authorizationList"`
	Blobs             rare `json:"blobs"`
	Commitments       rare `json:"commitments"`
	Proofs            rare `json:"proofs"`

	BlockNumber quantity `json:"blockNumber"`
	BlockHash   hash     `json:"blockHash"`
	From        address  `json:"from"`
}

type accessTuple struct {
	Address     address       `json:"address"`
	StorageKeys []common.Hash `json:"storageKeys"`
}

// strictHash is never used, yet go-ethereum refuses a transaction whose hash is malformed or null.
type strictHash common.Hash

func (h *strictHash) UnmarshalJSON(raw []byte) error { return fill(h[:], raw) }

// rare notes a member that only go-ethereum reads.
type rare bool

func (r *rare) UnmarshalJSON(raw []byte) error {
	*r = raw[0] != 'n'
	return nil
}

func (f *txFields) read(dec *jsontext.Decoder) (*types.Transaction, error) {
	*f = txFields{}
	raw, err := keeping(dec, f)
	if err != nil {
		return nil, err
	}
	if inner := f.usual(); inner != nil {
		return types.NewTx(inner), nil
	} else if raw[0] != '{' {
		return nil, errRare
	}
	tx := new(types.Transaction)
	return tx, tx.UnmarshalJSON(raw)
}

// usual returns a whole and soundly signed transaction of one of the three common types, or nil.
func (f *txFields) usual() types.TxData {
	if f.BlobFeeCap || f.BlobHashes || f.AuthorizationList || f.Blobs || f.Commitments || f.Proofs {
		return nil
	}
	if !f.Nonce.set || !f.Gas.set || !f.Value.set || !f.Input.set || !f.V.set || !f.R.set || !f.S.set || !f.V.value.IsUint64() {
		return nil
	}
	var access types.AccessList
	for _, tuple := range f.AccessList {
		if !tuple.Address.set || tuple.StorageKeys == nil {
			return nil
		}
		access = append(access, types.AccessTuple{Address: tuple.Address.value, StorageKeys: tuple.StorageKeys})
	}
	var (
		nonce, gas, to = f.Nonce.value, f.Gas.value, f.To.pointer()
		value, price   = &f.Value.value, &f.GasPrice.value
		v, r, s        = &f.V.value, &f.R.value, &f.S.value
		typed          = f.ChainID.set && f.AccessList != nil && v.Uint64() <= 1 && (!f.YParity.set || f.YParity.value == v.Uint64())
	)
	switch {
	case !crypto.ValidateSignatureValues(0, r, s, false):
	case f.Type == types.LegacyTxType && f.GasPrice.set && (v.Uint64() == 27 || v.Uint64() == 28 || v.Uint64() >= 35):
		return &types.LegacyTx{Nonce: nonce, GasPrice: price, Gas: gas, To: to, Value: value, Data: f.Input.value, V: v, R: r, S: s}
	case f.Type == types.AccessListTxType && typed && f.GasPrice.set:
		return &types.AccessListTx{
			ChainID: &f.ChainID.value, Nonce: nonce, GasPrice: price, Gas: gas, To: to, Value: value, Data: f.Input.value, AccessList: access, V: v, R: r, S: s,
		}
	case f.Type == types.DynamicFeeTxType && typed && f.GasTipCap.set && f.GasFeeCap.set:
		return &types.DynamicFeeTx{
			ChainID: &f.ChainID.value, Nonce: nonce, GasTipCap: &f.GasTipCap.value, GasFeeCap: &f.GasFeeCap.value,
			Gas: gas, To: to, Value: value, Data: f.Input.value, AccessList: access, V: v, R: r, S: s,
		}
	}
	return nil
}

// Placed is a transaction, and whether it has yet to be mined.
type Placed struct {
	Tx      *types.Transaction
	Pending bool
}

// Transaction reads one transaction.
func Transaction(dec *jsontext.Decoder) (Placed, error) {
	f := new(txFields)
	tx, err := f.read(dec)
	if err == nil && f.From.set && f.BlockHash.set {
		_, _ = types.Sender(&told{from: f.From.value, block: f.BlockHash.value}, tx)
	}
	return Placed{tx, !f.BlockNumber.set}, err
}

// told is the node's word on who sent a transaction. It poses as a signer, as
// the only place in a transaction that can hold it is the cache of types.Sender.
type told struct {
	types.FrontierSigner
	from  common.Address
	block common.Hash
}

func (t *told) Equal(other types.Signer) bool {
	o, ok := other.(*told)
	return ok && o.block == t.block
}

func (t *told) Sender(*types.Transaction) (common.Address, error) {
	if t.from == (common.Address{}) {
		return t.from, errRare
	}
	return t.from, nil
}

// Sender returns the sender that the node named when the transaction was read from that block.
func Sender(tx *types.Transaction, block common.Hash) (common.Address, bool) {
	from, err := types.Sender(&told{block: block}, tx)
	return from, err == nil
}
