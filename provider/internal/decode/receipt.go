package decode

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/ethereum/go-ethereum/core/types"
)

type receiptFields struct {
	Type              quantity    `json:"type"`
	PostState         data        `json:"root"`
	Status            quantity    `json:"status"`
	CumulativeGasUsed quantity    `json:"cumulativeGasUsed"`
	Bloom             bloom       `json:"logsBloom"`
	Logs              receiptLogs `json:"logs"`
	TxHash            hash        `json:"transactionHash"`
	ContractAddress   address     `json:"contractAddress"`
	GasUsed           quantity    `json:"gasUsed"`
	EffectiveGasPrice amount      `json:"effectiveGasPrice"`
	BlobGasUsed       quantity    `json:"blobGasUsed"`
	BlobGasPrice      amount      `json:"blobGasPrice"`
	BlockHash         hash        `json:"blockHash"`
	BlockNumber       amount      `json:"blockNumber"`
	TransactionIndex  index       `json:"transactionIndex"`
}

type receiptLogs []*types.Log

func (r *receiptLogs) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	logs, err := readLogs(dec, func(read int) int { return read })
	*r = make(receiptLogs, len(logs))
	for i := range logs {
		(*r)[i] = &logs[i]
	}
	return err
}

func (f *receiptFields) read(dec *jsontext.Decoder) (*types.Receipt, error) {
	*f = receiptFields{}
	if err := json.UnmarshalDecode(dec, f); err != nil {
		return nil, err
	}
	if !f.CumulativeGasUsed.set || !f.Bloom.set || f.Logs == nil || !f.TxHash.set || !f.GasUsed.set {
		return nil, errRare
	}
	return &types.Receipt{
		Type: uint8(f.Type.value), PostState: f.PostState.value, Status: f.Status.value,
		CumulativeGasUsed: f.CumulativeGasUsed.value, Bloom: f.Bloom.value, Logs: f.Logs, TxHash: f.TxHash.value,
		ContractAddress: f.ContractAddress.value, GasUsed: f.GasUsed.value, EffectiveGasPrice: f.EffectiveGasPrice.pointer(),
		BlobGasUsed: f.BlobGasUsed.value, BlobGasPrice: f.BlobGasPrice.pointer(),
		BlockHash: f.BlockHash.value, BlockNumber: f.BlockNumber.pointer(), TransactionIndex: uint(f.TransactionIndex.value),
	}, nil
}

// Receipt reads one receipt.
func Receipt(dec *jsontext.Decoder) (*types.Receipt, error) { return new(receiptFields).read(dec) }

// Receipts reads the result of eth_getBlockReceipts.
func Receipts(dec *jsontext.Decoder) ([]*types.Receipt, error) {
	receipts, f := []*types.Receipt{}, new(receiptFields)
	err := each(dec, func() error {
		receipt, err := f.read(dec)
		receipts = append(receipts, receipt)
		return err
	})
	return receipts, err
}
