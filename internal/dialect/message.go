package dialect

import (
	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
)

// Message is the first parameter of eth_call and its kin.
type Message struct {
	From  common.Address  `json:"from"`
	To    *common.Address `json:"to"`
	Input hexutil.Bytes   `json:"input,omitempty"`
	// Data is the older name of Input. Every node knows it, and some ignore the newer.
	Data              hexutil.Bytes                `json:"data,omitempty"`
	Value             *hexutil.Big                 `json:"value,omitzero"`
	Gas               hexutil.Uint64               `json:"gas,omitzero"`
	GasPrice          *hexutil.Big                 `json:"gasPrice,omitzero"`
	GasFeeCap         *hexutil.Big                 `json:"maxFeePerGas,omitzero"`
	GasTipCap         *hexutil.Big                 `json:"maxPriorityFeePerGas,omitzero"`
	AccessList        types.AccessList             `json:"accessList,omitzero"`
	BlobFeeCap        *hexutil.Big                 `json:"maxFeePerBlobGas,omitzero"`
	BlobHashes        []common.Hash                `json:"blobVersionedHashes,omitzero"`
	AuthorizationList []types.SetCodeAuthorization `json:"authorizationList,omitzero"`
}

// MessageOf returns the parameter for a call.
func MessageOf(m ethereum.CallMsg) *Message {
	return &Message{
		From:              m.From,
		To:                m.To,
		Input:             m.Data,
		Value:             (*hexutil.Big)(m.Value),
		Gas:               hexutil.Uint64(m.Gas),
		GasPrice:          (*hexutil.Big)(m.GasPrice),
		GasFeeCap:         (*hexutil.Big)(m.GasFeeCap),
		GasTipCap:         (*hexutil.Big)(m.GasTipCap),
		AccessList:        m.AccessList,
		BlobFeeCap:        (*hexutil.Big)(m.BlobGasFeeCap),
		BlobHashes:        m.BlobHashes,
		AuthorizationList: m.AuthorizationList,
	}
}
