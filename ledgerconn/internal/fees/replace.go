package fees

import (
	"bytes"
	"errors"
	"math/big"
	"slices"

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

// SameEffect reports whether two transactions do the same, whatever their gas.
func (c Content) SameEffect(o Content) bool {
	sameTarget := c.To == o.To || c.To != nil && o.To != nil && *c.To == *o.To
	return sameTarget && highest(c.Value).Cmp(highest(o.Value)) == 0 && bytes.Equal(c.Data, o.Data) && slices.Equal(c.authorizations, o.authorizations)
}

// MinBump is the percentage by which pools want a replacement to pay more.
const MinBump = 10

// ErrNoSidecar is the error of a blob transaction that cannot be built again.
var ErrNoSidecar = errors.New("a blob transaction cannot be replaced without its sidecar")

// Replacing returns the least that must be offered to outbid every one of the transactions by
// a percentage, and the content as it must be to do so: pools let only blobs replace blobs.
func (c Content) Replacing(rivals []*types.Transaction, percent int64) (Content, Offer, error) {
	const blobBump = 100
	var least Offer
	for _, tx := range rivals {
		bump := percent
		if tx.Type() == types.BlobTxType {
			if tx.BlobTxSidecar() == nil {
				return c, least, ErrNoSidecar
			}
			bump, c.blobsOf = max(percent, blobBump), tx
		}
		least.Tip = highest(least.Tip, Bump(tx.GasTipCap(), bump))
		least.Cap = highest(least.Cap, Bump(tx.GasFeeCap(), bump))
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
