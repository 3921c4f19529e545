package decode

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

type headerFields struct {
	ParentHash          hash              `json:"parentHash"`
	UncleHash           hash              `json:"sha3Uncles"`
	Coinbase            address           `json:"miner"`
	Root                hash              `json:"stateRoot"`
	TxHash              hash              `json:"transactionsRoot"`
	ReceiptHash         hash              `json:"receiptsRoot"`
	Bloom               bloom             `json:"logsBloom"`
	Difficulty          amount            `json:"difficulty"`
	Number              amount            `json:"number"`
	GasLimit            quantity          `json:"gasLimit"`
	GasUsed             quantity          `json:"gasUsed"`
	Time                quantity          `json:"timestamp"`
	Extra               data              `json:"extraData"`
	MixDigest           hash              `json:"mixHash"`
	Nonce               *types.BlockNonce `json:"nonce"`
	BaseFee             amount            `json:"baseFeePerGas"`
	WithdrawalsHash     hash              `json:"withdrawalsRoot"`
	BlobGasUsed         quantity          `json:"blobGasUsed"`
	ExcessBlobGas       quantity          `json:"excessBlobGas"`
	ParentBeaconRoot    hash              `json:"parentBeaconBlockRoot"`
	RequestsHash        hash              `json:"requestsHash"`
	BlockAccessListHash hash              `json:"blockAccessListHash"`
	SlotNumber          quantity          `json:"slotNumber"`
}

func (f *headerFields) header() (*types.Header, error) {
	if !f.ParentHash.set || !f.UncleHash.set || !f.Root.set || !f.TxHash.set || !f.ReceiptHash.set || !f.Bloom.set ||
		!f.Difficulty.set || !f.Number.set || !f.GasLimit.set || !f.GasUsed.set || !f.Time.set || !f.Extra.set {
		return nil, errRare
	}
	h := &types.Header{
		ParentHash: f.ParentHash.value, UncleHash: f.UncleHash.value, Coinbase: f.Coinbase.value, Root: f.Root.value,
		TxHash: f.TxHash.value, ReceiptHash: f.ReceiptHash.value, Bloom: f.Bloom.value,
		Difficulty: f.Difficulty.pointer(), Number: f.Number.pointer(),
		GasLimit: f.GasLimit.value, GasUsed: f.GasUsed.value, Time: f.Time.value,
		Extra: f.Extra.value, MixDigest: f.MixDigest.value, BaseFee: f.BaseFee.pointer(),
		WithdrawalsHash: f.WithdrawalsHash.pointer(), BlobGasUsed: f.BlobGasUsed.pointer(),
		ExcessBlobGas: f.ExcessBlobGas.pointer(), ParentBeaconRoot: f.ParentBeaconRoot.pointer(),
		RequestsHash: f.RequestsHash.pointer(), BlockAccessListHash: f.BlockAccessListHash.pointer(), SlotNumber: f.SlotNumber.pointer(),
	}
	if f.Nonce != nil {
		h.Nonce = *f.Nonce
	}
	return h, nil
}

// Header reads the header of a block.
func Header(dec *jsontext.Decoder) (*types.Header, error) {
	var f headerFields
	if err := json.UnmarshalDecode(dec, &f); err != nil {
		return nil, err
	}
	return f.header()
}

type blockFields struct {
	headerFields
	Hash         hash                `json:"hash"`
	Transactions transactions        `json:"transactions"`
	Uncles       []common.Hash       `json:"uncles"`
	Withdrawals  []*withdrawalFields `json:"withdrawals"`
}

type withdrawalFields struct {
	Index     quantity `json:"index"`
	Validator quantity `json:"validatorIndex"`
	Address   address  `json:"address"`
	Amount    quantity `json:"amount"`
}

type transactions struct {
	list    []*types.Transaction
	senders []told
}

func (t *transactions) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	f := new(txFields)
	return each(dec, func() error {
		tx, err := f.read(dec)
		t.list, t.senders = append(t.list, tx), append(t.senders, told{from: f.From.value})
		return err
	})
}

// Block reads a sealed block with its transactions. One with uncles is rare, as those take more calls.
func Block(dec *jsontext.Decoder) (*types.Block, error) {
	var f blockFields
	if err := json.UnmarshalDecode(dec, &f); err != nil {
		return nil, err
	}
	h, err := f.header()
	if err != nil {
		return nil, err
	}
	noWithdrawals := h.WithdrawalsHash == nil || *h.WithdrawalsHash == types.EmptyWithdrawalsHash
	if !f.Hash.set || h.UncleHash != types.EmptyUncleHash || len(f.Uncles) > 0 ||
		(h.TxHash == types.EmptyTxsHash) != (len(f.Transactions.list) == 0) || noWithdrawals != (len(f.Withdrawals) == 0) {
		return nil, errRare
	}
	body := types.Body{Transactions: append([]*types.Transaction{}, f.Transactions.list...)}
	if f.Withdrawals != nil {
		body.Withdrawals = make([]*types.Withdrawal, len(f.Withdrawals))
	}
	for i, w := range f.Withdrawals {
		if w == nil {
			return nil, errRare
		}
		body.Withdrawals[i] = &types.Withdrawal{Index: w.Index.value, Validator: w.Validator.value, Address: w.Address.value, Amount: w.Amount.value}
	}
	for i, tx := range body.Transactions {
		sender := &f.Transactions.senders[i]
		sender.block = f.Hash.value
		_, _ = types.Sender(sender, tx)
	}
	return types.NewBlockWithHeader(h).WithBody(body), nil
}
