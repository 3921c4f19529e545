package ledgerconn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
)

// maxReceiptReads bounds the receipts that one task reads side by side.
const maxReceiptReads = 256

// BlockTime is asked at every step of every account, and a whole Status costs more than it is worth.
func (b backend) BlockTime() time.Duration {
	blockTime, _ := b.blockTime.Get(context.Background(), time.Now(), 100*time.Millisecond, func(context.Context) (time.Duration, error) {
		return b.client.Status().BlockTime, nil
	})
	return blockTime
}

func (b backend) Follow(wake chan<- struct{}) (stop func()) { return b.watcher.subscribe(wake) }

func (b backend) Head(ctx context.Context) (uint64, error) {
	return read(ctx, b.dispatcher, b.client.BlockNumber)
}

// header has the node's own hash, as go-ethereum computes a wrong one where headers have other fields.
type header struct {
	Number       hexutil.Uint64
	Hash         common.Hash
	ParentHash   common.Hash
	Timestamp    hexutil.Uint64
	GasLimit     hexutil.Uint64
	Transactions []common.Hash
}

// check fails unless the header is that of the block that was asked for.
func (h *header) check(number uint64) error {
	switch {
	case h == nil:
		return ethereum.NotFound
	case uint64(h.Number) != number || h.Hash == (common.Hash{}):
		return fmt.Errorf("block %d came in place of %d, or has no hash", h.Number, number)
	}
	return nil
}

func (b backend) Header(ctx context.Context, number uint64) (txmgr.Header, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (txmgr.Header, error) {
		var h *header
		err := b.client.CallContext(ctx, &h, "eth_getBlockByNumber", hexutil.Uint64(number), false)
		if err = cmp.Or(err, h.check(number)); err != nil {
			return txmgr.Header{}, err
		}
		return txmgr.Header{Hash: h.Hash, Time: time.Unix(int64(h.Timestamp), 0), Transactions: h.Transactions}, nil
	})
}

// FinalBlock is read once a block at most, for all of the chain's accounts.
func (b backend) FinalBlock(ctx context.Context, maxAge time.Duration) (uint64, error) {
	return b.finalBlock.Get(ctx, time.Now(), max(maxAge, b.BlockTime(), 100*time.Millisecond), func(ctx context.Context) (uint64, error) {
		return read(ctx, b.dispatcher, b.client.FinalBlock)
	})
}

// deepEnough is how many blocks a node that names no finalized block must have above those that it vouches for.
const deepEnough = 192

// FinalHashes asks a node for its own finalized block in the same request as the
// others. A node that still follows a branch which was given up cannot have finalized that.
func (b backend) FinalHashes(ctx context.Context, numbers []uint64) ([]common.Hash, error) {
	highest := slices.Max(numbers)
	return read(ctx, b.dispatcher, func(ctx context.Context) ([]common.Hash, error) {
		for _, endpoint := range b.endpoints().Readers() {
			anchor, hashes := b.hashesBeside(ctx, endpoint, "finalized", numbers)
			if anchor == nil {
				anchor, hashes = b.hashesBeside(ctx, endpoint, hexutil.EncodeUint64(highest+deepEnough), numbers)
			}
			if anchor != nil && uint64(anchor.Number) >= highest && hashes != nil {
				return hashes, nil
			}
		}
		return nil, txmgr.ErrNotFinal
	})
}

// hashesBeside reads one block, and the hashes of others, from one node. Each result is nil if it could not be read.
func (b backend) hashesBeside(ctx context.Context, endpoint, block string, numbers []uint64) (anchor *header, hashes []common.Hash) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	headers := make([]*header, len(numbers))
	calls := []rpc.BatchElem{{Method: "eth_getBlockByNumber", Args: []any{block, false}, Result: &anchor}}
	for i, number := range numbers {
		calls = append(calls, rpc.BatchElem{Method: "eth_getBlockByNumber", Args: []any{hexutil.Uint64(number), false}, Result: &headers[i]})
	}
	b.askMany(ctx, endpoint, calls)
	if calls[0].Error != nil {
		return nil, nil
	}
	for i, h := range headers {
		if calls[i+1].Error != nil || h.check(numbers[i]) != nil {
			return anchor, nil
		}
		hashes = append(hashes, h.Hash)
	}
	return anchor, hashes
}

func (b backend) Count(ctx context.Context, account common.Address) (uint64, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (uint64, error) { return b.client.NonceAt(ctx, account, nil) })
}

func (b backend) CountAt(ctx context.Context, account common.Address, block uint64) (uint64, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (uint64, error) {
		return b.client.NonceAt(ctx, account, new(big.Int).SetUint64(block))
	})
}

func (b backend) CountAtHash(ctx context.Context, account common.Address, block common.Hash) (uint64, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (uint64, error) { return b.client.NonceAtHash(ctx, account, block) })
}

func (b backend) HasCode(ctx context.Context, address common.Address, block uint64) (bool, error) {
	code, err := read(ctx, b.dispatcher, func(ctx context.Context) ([]byte, error) {
		return b.client.CodeAt(ctx, address, new(big.Int).SetUint64(block))
	})
	return len(code) > 0, err
}

func (b backend) Uses(ctx context.Context, account common.Address, first, last uint64) ([]txmgr.Use, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) ([]txmgr.Use, error) {
		var numbers []uint64
		for offset := range last - first + 1 {
			numbers = append(numbers, first+offset)
		}
		byBlock, err := background.Map(ctx, numbers, func(ctx context.Context, number uint64) ([]txmgr.Use, error) {
			return b.usesIn(ctx, account, number)
		})
		return slices.Concat(byBlock...), err
	})
}

// usesIn reads a block of any chain, and picks out what used the account's nonces.
func (b backend) usesIn(ctx context.Context, account common.Address, number uint64) ([]txmgr.Use, error) {
	block, err := b.client.AnyBlockByNumber(ctx, new(big.Int).SetUint64(number))
	if (errors.Is(err, ethereum.NotFound) || is[rpc.Error](err)) && b.skipped(ctx, number) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	got := header{Number: block.Number, Hash: block.Hash}
	if err := got.check(number); err != nil {
		return nil, err
	}
	var uses []txmgr.Use
	for _, tx := range block.Transactions {
		if tx == nil {
			continue
		}
		use := txmgr.Use{Hash: tx.Hash, Block: number, BlockHash: block.Hash}
		var (
			authorizations []types.SetCodeAuthorization
			blobHashes     []common.Hash
		)
		_ = json.Unmarshal(tx.Extra["authorizationList"], &authorizations) // most have none
		_ = json.Unmarshal(tx.Extra["blobVersionedHashes"], &blobHashes)
		if nonce, ok := nonceOf(tx); ok && tx.From == account {
			sent := use
			sent.Nonce, sent.FeeCap = nonce, feeCapOf(tx)
			sent.Content = fees.Content{To: tx.To, Value: tx.Value.ToInt(), Data: tx.Input, Authorizations: authorizations, BlobHashes: blobHashes}
			uses = append(uses, sent)
		}
		for _, authorization := range authorizations {
			if authority, err := authorization.Authority(); err == nil && authority == account {
				use.Nonce, use.Authorization = authorization.Nonce, true
				uses = append(uses, use)
			}
		}
	}
	return uses, nil
}

// skipped reports a height that has no block, as on Filecoin. A node that lacks
// the block gives the same answer, so the proof is a later block whose parent is below it.
func (b backend) skipped(ctx context.Context, number uint64) bool {
	const maxSkipped = 16
	for next := number + 1; next <= number+maxSkipped; next++ {
		var child, parent *header
		err := b.client.CallContext(ctx, &child, "eth_getBlockByNumber", hexutil.Uint64(next), false)
		if err == nil && child.check(next) == nil {
			err = b.client.CallContext(ctx, &parent, "eth_getBlockByHash", child.ParentHash, false)
			return err == nil && parent != nil && uint64(parent.Number) < number
		}
		if err != nil && !is[rpc.Error](err) {
			return false
		}
	}
	return false
}

// nonceOf returns the nonce that a transaction used, if it used one.
// Rollups list deposits that have no signature, and whose nonce of 0 only fills the member.
func nonceOf(tx *provider.AnyTransaction) (nonce uint64, ok bool) {
	if tx.Nonce == nil || !tx.Nonce.ToInt().IsUint64() {
		return 0, false
	}
	nonce = tx.Nonce.ToInt().Uint64()
	signed := strings.TrimLeft(jsonrpc.String(tx.Extra["r"]), "0x") != ""
	return nonce, nonce > 0 || signed
}

func feeCapOf(tx *provider.AnyTransaction) *big.Int {
	for _, member := range []string{"maxFeePerGas", "gasPrice"} {
		var price hexutil.Big
		if json.Unmarshal(tx.Extra[member], &price) == nil {
			return price.ToInt()
		}
	}
	return nil
}

// parseReceipt returns nil unless the result is a receipt of that transaction, in a sealed block, that says how it went.
func parseReceipt(result json.RawMessage, hash common.Hash) *txmgr.Receipt {
	receipt := new(types.Receipt)
	if receipt.UnmarshalJSON(result) != nil || receipt.TxHash != hash || receipt.BlockHash == (common.Hash{}) || receipt.BlockNumber == nil {
		return nil
	}
	// Receipts from before status codes have a state root in its place. Some chains give both.
	hasStatus := !jsonrpc.IsNull(jsonrpc.Field(result, "status"))
	if !hasStatus && len(receipt.PostState) == 0 {
		return nil
	}
	return &txmgr.Receipt{Receipt: receipt, Failed: hasStatus && receipt.Status == types.ReceiptStatusFailed, Fee: feeOf(receipt, result)}
}

// feeOf adds up what a transaction paid for gas, for blobs and, on an OP-stack chain, for its data on L1.
func feeOf(receipt *types.Receipt, result json.RawMessage) *big.Int {
	if receipt.EffectiveGasPrice == nil {
		return nil
	}
	fee := costOf(receipt.GasUsed, receipt.EffectiveGasPrice)
	fee.Add(fee, costOf(receipt.BlobGasUsed, receipt.BlobGasPrice))
	var l1Fee hexutil.Big
	if l1Fee.UnmarshalJSON(jsonrpc.Field(result, "l1Fee")) == nil {
		fee.Add(fee, l1Fee.ToInt())
	}
	return fee
}

func (b backend) Receipts(ctx context.Context, hashes []common.Hash) ([]*txmgr.Receipt, error) {
	receipts := make([]*txmgr.Receipt, len(hashes))
	_, err := read(ctx, b.dispatcher, func(ctx context.Context) (struct{}, error) {
		var reads errgroup.Group
		reads.SetLimit(maxReceiptReads)
		for i, hash := range hashes {
			reads.Go(func() error {
				var result json.RawMessage
				err := b.client.CallContext(ctx, &result, "eth_getTransactionReceipt", hash)
				receipts[i] = parseReceipt(result, hash)
				return err
			})
		}
		return struct{}{}, reads.Wait()
	})
	return receipts, err
}

func (b backend) EveryReceipt(ctx context.Context, hash common.Hash) []*txmgr.Receipt {
	receipts := askEach(ctx, b, func(ctx context.Context, endpoint string) *txmgr.Receipt {
		var result json.RawMessage
		_ = b.askOne(ctx, endpoint, &result, "eth_getTransactionReceipt", hash)
		return parseReceipt(result, hash)
	})
	return slices.DeleteFunc(receipts, func(r *txmgr.Receipt) bool { return r == nil })
}

func (b backend) BlockReceipt(ctx context.Context, use txmgr.Use) *txmgr.Receipt {
	found, _ := read(ctx, b.dispatcher, func(ctx context.Context) (*txmgr.Receipt, error) {
		// One endpoint after another, as the reply is large, and one that has pruned it may give an empty list.
		for _, endpoint := range b.endpoints().Readers() {
			var results []json.RawMessage
			_ = b.askOne(ctx, endpoint, &results, "eth_getBlockReceipts", hexutil.Uint64(use.Block))
			for _, result := range results {
				if r := parseReceipt(result, use.Hash); r != nil && r.BlockHash == use.BlockHash {
					return r, nil
				}
			}
		}
		return nil, nil
	})
	return found
}

func (b backend) RevertReason(ctx context.Context, receipt *txmgr.Receipt) string {
	return b.revertOf(ctx, receipt.Receipt).Error()
}
