package sample

import (
	"encoding/json"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/trie"
)

// Whole is a block whose parts agree with each other, as those of a sound node do.
type Whole struct {
	Header *types.Header
	// Block has whole transactions, and Brief their hashes.
	Block, Brief Object
	Receipts     []Object
}

// Whole makes such a block, and sets the Source's Hash to that of its header.
func (s *Source) Whole(transactions int) Whole {
	w := Whole{Header: new(types.Header), Block: s.Block(transactions, true), Receipts: s.Receipts(transactions)}
	var (
		txs      types.Transactions
		receipts types.Receipts
		hashes   = []common.Hash{}
		logs     uint
	)
	convert(w.Block, w.Header)
	convert(w.Block["transactions"], &txs)
	convert(w.Receipts, &receipts)
	for i, receipt := range receipts {
		receipt.Type, receipt.TxHash, receipt.Bloom = txs[i].Type(), txs[i].Hash(), types.CreateBloom(receipt)
		hashes = append(hashes, receipt.TxHash)
	}
	w.Header.TxHash = types.DeriveSha(txs, trie.NewStackTrie(nil))
	w.Header.ReceiptHash = types.DeriveSha(receipts, trie.NewStackTrie(nil))
	w.Header.Bloom = types.MergeBloom(receipts)
	s.Hash = w.Header.Hash()

	for i, receipt := range receipts {
		receipt.BlockHash = s.Hash
		for _, log := range receipt.Logs {
			log.BlockHash, log.TxHash, log.TxIndex, log.Index = s.Hash, receipt.TxHash, uint(i), logs
			logs++
		}
		w.Receipts[i] = object(w.Receipts[i], object(receipt, nil))
		delete(w.Receipts[i], "root")
		w.Block["transactions"].([]any)[i].(Object)["blockHash"] = s.Hash
	}
	w.Block = object(w.Block, object(w.Header, nil))
	w.Brief = object(w.Block, Object{"transactions": hashes})
	return w
}

func convert(from, to any) {
	if err := json.Unmarshal(JSON(from), to); err != nil {
		panic(err) // this package made it
	}
}
