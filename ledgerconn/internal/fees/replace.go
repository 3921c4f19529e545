package fees

import (
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/holiman/uint256"
)

// Content is all of a transaction but its nonce and its fees.
type Content struct {
	To    *common.Address
	Value *big.Int
	Data  []byte
	Gas   uint64

	accessList     types.AccessList
	authorizations []types.SetCodeAuthorization
	blobsOf        *types.Transaction
}

// ContentOf returns the content of tx, for a transaction that does the same.
func ContentOf(tx *types.Transaction) Content {
	return Content{To: tx.To(), Value: tx.Value(), Data: tx.Data(), Gas: tx.Gas(), accessList: tx.AccessList(), authorizations: tx.SetCodeAuthorizations()}
}

// Replacing returns the least that must be offered to replace every one of the
// transactions, and the content as it must be to do so: pools let only blobs replace blobs.
func (c Content) Replacing(rivals []*types.Transaction) (Content, Offer, error) {
	var least Offer
	for _, tx := range rivals {
		percent := int64(10)
		if tx.Type() == types.BlobTxType {
			if percent, c.blobsOf = 100, tx; tx.BlobTxSidecar() == nil {
				return c, least, errors.New("a blob transaction cannot be replaced without its sidecar")
			}
		}
		least.Tip, least.Cap = highest(least.Tip, Bump(tx.GasTipCap(), percent)), highest(least.Cap, Bump(tx.GasFeeCap(), percent))
		least.Legacy = tx.Type() <= types.AccessListTxType && c.authorizations == nil
	}
	return c, least, nil
}

// Transaction puts an unsigned transaction together.
func (c Content) Transaction(chain *big.Int, nonce uint64, o Offer) *types.Transaction {
	wide := uint256.MustFromBig // values and fees have been bounded by now
	switch {
	case c.blobsOf != nil:
		return types.NewTx(&types.BlobTx{
			ChainID: wide(chain), Nonce: nonce, GasTipCap: wide(o.Tip), GasFeeCap: wide(o.Cap), Gas: c.Gas, To: *c.To, Value: wide(highest(c.Value)), Data: c.Data,
			AccessList: c.accessList, BlobFeeCap: wide(Bump(c.blobsOf.BlobGasFeeCap(), 100)), BlobHashes: c.blobsOf.BlobHashes(), Sidecar: c.blobsOf.BlobTxSidecar(),
		})
	case c.authorizations != nil:
		return types.NewTx(&types.SetCodeTx{
			ChainID: wide(chain), Nonce: nonce, GasTipCap: wide(o.Tip), GasFeeCap: wide(o.Cap), Gas: c.Gas, To: *c.To, Value: wide(highest(c.Value)), Data: c.Data,
			AccessList: c.accessList, AuthList: c.authorizations,
		})
	case !o.Legacy:
		return types.NewTx(&types.DynamicFeeTx{
			ChainID: chain, Nonce: nonce, GasTipCap: o.Tip, GasFeeCap: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data, AccessList: c.accessList,
		})
	case len(c.accessList) > 0:
		return types.NewTx(&types.AccessListTx{ChainID: chain, Nonce: nonce, GasPrice: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data, AccessList: c.accessList})
	}
	return types.NewTx(&types.LegacyTx{Nonce: nonce, GasPrice: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data})
}
