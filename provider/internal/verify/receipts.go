package verify

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rlp"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

func (r *Report) checkReceipt(request *call.Request, result []byte, decoded any) {
	receipt, ok := decoded.(*types.Receipt)
	if !ok {
		value, err := decode.ReceiptFormat.Fast.Read(result)
		if err != nil {
			r.checkTxHash(request, hashIn(result, "transactionHash"))
			return
		}
		receipt = value.(*types.Receipt)
	}
	r.Block = receipt.BlockHash
	r.checkTxHash(request, receipt.TxHash)
	if !r.checkLogsOf(receipt) {
		return
	}
	if receipt.Bloom != (types.Bloom{}) && types.CreateBloom(receipt) != receipt.Bloom {
		r.doubt(Receipts, "the logs of transaction %s are not those of its bloom", receipt.TxHash)
	} else if len(receipt.Logs) > 0 {
		r.pass(Receipts)
	}
}

// checkLogsOf verifies that a receipt's logs are its own, with no gap between them.
func (r *Report) checkLogsOf(receipt *types.Receipt) bool {
	for i, log := range receipt.Logs {
		foreign := log.TxHash != receipt.TxHash || log.BlockHash != receipt.BlockHash
		if foreign || i > 0 && log.Index != receipt.Logs[i-1].Index+1 {
			r.doubt(Receipts, "log %d of transaction %s is another's, or out of turn", i, receipt.TxHash)
			return false
		}
	}
	if len(receipt.Logs) == 0 && receipt.Bloom != (types.Bloom{}) {
		r.doubt(Receipts, "transaction %s has a bloom, and no logs", receipt.TxHash)
		return false
	}
	return true
}

// checkReceipts returns the receipts as a Go value, unless decoded is another one.
func (r *Report) checkReceipts(request *call.Request, result []byte, decoded any) any {
	receipts, ok := decoded.([]*types.Receipt)
	if !ok {
		value, err := decode.ReceiptsFormat.Fast.Read(result)
		if err != nil {
			first := jsonrpc.Param(result, 0)
			r.checkPlace(request.Target, numberIn(first, "blockNumber"), hashIn(first, "blockHash"))
			return decoded
		}
		receipts = value.([]*types.Receipt)
	}
	r.Count, r.Counted = len(receipts), true
	r.checkSequence(request.Target, receipts)
	if request.Block != nil && len(r.Violations) == 0 {
		r.checkRoot(request.Block, receipts, result)
	}
	if decoded != nil {
		return decoded
	}
	return receipts
}

// checkSequence verifies that the receipts are those of the right block, in order, with no gap among them or their logs.
func (r *Report) checkSequence(target dialect.Target, receipts []*types.Receipt) {
	if len(receipts) == 0 || target.At == dialect.AtPending {
		return
	}
	r.Block = receipts[0].BlockHash
	target.Hash = cmp.Or(target.Hash, r.Block)
	for _, receipt := range receipts {
		if receipt.BlockNumber != nil && !r.checkPlace(target, receipt.BlockNumber.Uint64(), receipt.BlockHash) {
			return
		}
	}
	logs := uint(0)
	for i, receipt := range receipts {
		if receipt.TransactionIndex != uint(i) {
			r.doubt(Receipts, "block %s has receipt %d in place %d", r.Block, receipt.TransactionIndex, i)
			return
		}
		if !r.checkLogsOf(receipt) {
			return
		}
		if len(receipt.Logs) > 0 && receipt.Logs[0].Index != logs {
			r.doubt(Receipts, "block %s has log %d in place %d", r.Block, receipt.Logs[0].Index, logs)
			return
		}
		logs += uint(len(receipt.Logs))
	}
	if logs > 0 {
		r.pass(Receipts)
	}
}

func (r *Report) checkRoot(block *follow.Block, receipts []*types.Receipt, result []byte) {
	switch {
	case block.ReceiptsRoot == (common.Hash{}):
	case !MatchesRoot(block, receipts, result):
		r.doubt(ReceiptsRoot, "the %d receipts of block %d are not those of its header", len(receipts), block.Number)
	case !InOrderOf(block.Transactions, receipts):
		// Sound receipts fail this too if the list is wrong, so it must not count together with faults of the receipts themselves.
		r.doubt(Transactions, "the receipts of block %d are not those of its transactions", block.Number)
	case len(receipts) > 0:
		r.pass(ReceiptsRoot)
		r.pass(Transactions)
	}
}

// InOrderOf reports whether each receipt names the transaction in its place, which the root does not cover.
// Lists of other lengths, such as a nil one, cannot be compared.
func InOrderOf(txs []common.Hash, receipts []*types.Receipt) bool {
	return len(txs) != len(receipts) || slices.EqualFunc(txs, receipts, func(tx common.Hash, r *types.Receipt) bool { return r.TxHash == tx })
}

// MatchesRoot reports whether receipts, whose JSON is result, are all that a block's header commits to.
func MatchesRoot(block *follow.Block, receipts []*types.Receipt, result []byte) bool {
	if len(receipts) == 0 {
		return block.Empty()
	}
	const depositType = 0x7e
	var elements [][]byte
	if receipts[0].Type == depositType { // deposits come first
		elements, _ = jsonrpc.Elements(result)
	}
	return block.ReceiptsRoot == rootOf(len(receipts), func(i int, w *bytes.Buffer) {
		committed := consensusOf(receipts[i])
		if receipts[i].Type == depositType && len(elements) == len(receipts) {
			committed.addDeposit(elements[i])
		}
		if receipts[i].Type != types.LegacyTxType {
			w.WriteByte(receipts[i].Type)
		}
		_ = rlp.Encode(w, &committed) // it holds nothing that RLP cannot encode
	})
}

// consensusReceipt is the part of a receipt that goes into the root. go-ethereum encodes it only for Ethereum's own types.
type consensusReceipt struct {
	StatusOrState []byte
	CumulativeGas uint64
	Bloom         types.Bloom
	Logs          []*types.Log
	Deposit       []uint64 `rlp:"tail"`
}

func consensusOf(receipt *types.Receipt) consensusReceipt {
	c := consensusReceipt{CumulativeGas: receipt.CumulativeGasUsed, Bloom: receipt.Bloom, Logs: receipt.Logs}
	if receipt.Status == types.ReceiptStatusSuccessful {
		c.StatusOrState = []byte{1}
	} else if slices.ContainsFunc(receipt.PostState, func(b byte) bool { return b != 0 }) { // from before status codes
		c.StatusOrState = receipt.PostState
	}
	return c
}

// addDeposit adds what OP-stack chains commit to for a deposit whose receipt has a version.
func (c *consensusReceipt) addDeposit(receipt []byte) {
	if version, ok := dialect.Quantity(jsonrpc.Field(receipt, "depositReceiptVersion")); ok {
		c.Deposit = []uint64{numberIn(receipt, "depositNonce"), version}
	}
}

// FirstWithoutReceipt returns a transaction that the block lists, and that has none among the receipts.
func FirstWithoutReceipt(block *follow.Block, receipts []*types.Receipt) (tx common.Hash, found bool) {
	have := make(map[common.Hash]bool, len(receipts))
	for _, receipt := range receipts {
		have[receipt.TxHash] = true
	}
	for _, tx := range block.Transactions {
		if !have[tx] {
			return tx, true
		}
	}
	return tx, false
}
