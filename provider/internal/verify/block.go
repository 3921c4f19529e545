package verify

import (
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

func (r *Report) checkBlock(request *call.Request, result []byte, decoded any) {
	if request.Target.At == dialect.AtPending {
		return
	}
	r.Block = hashIn(result, "hash")
	if !r.checkPlace(request.Target, numberIn(result, "number"), r.Block) {
		return
	}
	switch value := decoded.(type) {
	case *types.Header: // its caller gets no transactions
		r.checkHash(value)
	case *types.Block:
		r.checkHash(value.Header())
		r.checkTransactionsRoot(value.TxHash(), value.Transactions())
	default:
		r.checkRawBlock(result)
	}
}

// HeaderHashes reports whether a block's JSON has every member that goes into the hash which it names.
func HeaderHashes(block []byte) bool {
	header, err := decode.HeaderFormat.Fast.Read(block)
	return err == nil && header.(*types.Header).Hash() == hashIn(block, "hash")
}

func (r *Report) checkHash(header *types.Header) {
	if got := header.Hash(); got != r.Block {
		r.doubt(BlockHash, "the header of block %d hashes to %s, and not to %s", header.Number, got, r.Block)
	} else {
		r.pass(BlockHash)
	}
}

// checkRawBlock makes the checks that the block's members and its types of transaction allow.
func (r *Report) checkRawBlock(result []byte) {
	root := hashIn(result, "transactionsRoot")
	list, listed := jsonrpc.Elements(jsonrpc.Field(result, "transactions"))
	switch {
	case !listed:
	case len(list) == 0 && root != (common.Hash{}):
		r.checkTransactionsRoot(root, nil)
	case len(list) == 0:
	case list[0][0] == '"':
		r.checkDistinct(list)
	default:
		txs, ok := decodeTransactions(list)
		if !ok { // a chain with types of its own, whose roots cannot be recomputed
			r.checkIndexes(list)
			return
		}
		r.checkTransactionsRoot(root, txs)
	}
	if header, err := decode.HeaderFormat.Fast.Read(result); err == nil {
		r.checkHash(header.(*types.Header))
	} else if jsonrpc.Field(result, "receiptsRoot") != nil { // streams rely on that root
		r.doubt(BlockHash, "the header of block %s lacks a member that goes into its hash", r.Block)
	}
}

func decodeTransactions(list [][]byte) (types.Transactions, bool) {
	txs := make(types.Transactions, len(list))
	for i, element := range list {
		placed, err := decode.TransactionFormat.Fast.Read(element)
		if err != nil {
			return nil, false
		}
		txs[i] = placed.(decode.Placed).Tx
	}
	return txs, true
}

func (r *Report) checkTransactionsRoot(root common.Hash, txs types.Transactions) {
	r.Count, r.Counted = len(txs), true
	if rootOf(len(txs), txs.EncodeIndex) != root {
		r.doubt(Transactions, "the %d transactions of block %s are not those of its header", len(txs), r.Block)
	} else if len(txs) > 0 {
		r.pass(Transactions)
	}
}

// checkDistinct is all that can be checked of a list of hashes.
func (r *Report) checkDistinct(hashes [][]byte) {
	r.Count, r.Counted = len(hashes), true
	seen := make(map[common.Hash]bool, len(hashes))
	for _, element := range hashes {
		hash, ok := dialect.Hash(element)
		if !ok || seen[hash] {
			r.doubt(Transactions, "block %s lists a transaction twice, or something that is no hash", r.Block)
			return
		}
		seen[hash] = true
	}
}

func (r *Report) checkIndexes(txs [][]byte) {
	r.Count, r.Counted = len(txs), true
	for i, tx := range txs {
		if index, ok := dialect.Quantity(jsonrpc.Field(tx, "transactionIndex")); ok && index != uint64(i) {
			r.doubt(Transactions, "block %s has transaction %d in place %d", r.Block, index, i)
			return
		}
	}
}

func (r *Report) checkTransaction(request *call.Request, result []byte, decoded any) {
	placed, ok := decoded.(decode.Placed)
	if !ok {
		if value, err := decode.TransactionFormat.Fast.Read(result); err == nil { // it fails for a chain's own types
			placed = value.(decode.Placed)
		}
	}
	if named := hashIn(result, "hash"); placed.Tx != nil && placed.Tx.Hash() != named {
		r.doubt(Transactions, "the members of transaction %s hash to %s", named, placed.Tx.Hash())
	} else if placed.Tx != nil {
		r.pass(Transactions)
	}
	if request.Method.ByHash {
		r.checkTxHash(request, hashIn(result, "hash"))
		return
	}
	if !r.checkPlace(request.Target, numberIn(result, "blockNumber"), hashIn(result, "blockHash")) {
		return
	}
	want, asked := dialect.Quantity(jsonrpc.Param(request.Params, 1))
	got, given := dialect.Quantity(jsonrpc.Field(result, "transactionIndex"))
	if asked && given && got != want {
		r.reject(WrongTransaction, "transaction %d of the block came in place of %d", got, want)
	}
}

func (r *Report) checkTxHash(request *call.Request, got common.Hash) {
	if want, ok := dialect.Hash(jsonrpc.Param(request.Params, 0)); ok && got != want {
		r.reject(WrongTransaction, "transaction %s came in place of %s", got, want)
	}
}
