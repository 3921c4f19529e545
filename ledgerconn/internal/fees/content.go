package fees

import (
	"bytes"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/holiman/uint256"
)

// Content is all of a transaction but its nonce and the price of its gas.
type Content struct {
	To    *common.Address
	Value *big.Int
	Data  []byte
	Gas   uint64

	AccessList     types.AccessList
	Authorizations []types.SetCodeAuthorization
	// BlobHashes makes it a blob transaction. Sidecar is nil for one that was read from a block.
	BlobHashes []common.Hash
	Sidecar    *types.BlobTxSidecar
	BlobFeeCap *big.Int
}

// ContentOf returns the content of tx, for a transaction that does the same.
func ContentOf(tx *types.Transaction) Content {
	return Content{
		To: tx.To(), Value: tx.Value(), Data: tx.Data(), Gas: tx.Gas(), AccessList: tx.AccessList(), Authorizations: tx.SetCodeAuthorizations(),
		BlobHashes: tx.BlobHashes(), Sidecar: tx.BlobTxSidecar(), BlobFeeCap: tx.BlobGasFeeCap(),
	}
}

// SameEffect reports whether two transactions do the same, whatever their gas.
func (c Content) SameEffect(o Content) bool {
	sameTarget := c.To == o.To || c.To != nil && o.To != nil && *c.To == *o.To
	sameCall := highest(c.Value).Cmp(highest(o.Value)) == 0 && bytes.Equal(c.Data, o.Data)
	return sameTarget && sameCall && slices.Equal(c.Authorizations, o.Authorizations) && slices.Equal(c.BlobHashes, o.BlobHashes)
}

// AuthorizationBy returns the first authorization that an account has signed, or nil.
func (c Content) AuthorizationBy(account common.Address) *types.SetCodeAuthorization {
	for _, authorization := range c.Authorizations {
		if authority, err := authorization.Authority(); err == nil && authority == account {
			return &authorization
		}
	}
	return nil
}

// Transaction puts an unsigned transaction together.
func (c Content) Transaction(chain *big.Int, nonce uint64, o Offer) *types.Transaction {
	wide := uint256.MustFromBig // values and fees have been bounded by now
	switch {
	case len(c.BlobHashes) > 0:
		return types.NewTx(&types.BlobTx{
			ChainID: wide(chain), Nonce: nonce, GasTipCap: wide(o.Tip), GasFeeCap: wide(o.Cap), Gas: c.Gas, To: *c.To, Value: wide(highest(c.Value)), Data: c.Data,
			AccessList: c.AccessList, BlobFeeCap: wide(highest(c.BlobFeeCap)), BlobHashes: c.BlobHashes, Sidecar: c.Sidecar,
		})
	case len(c.Authorizations) > 0:
		return types.NewTx(&types.SetCodeTx{
			ChainID: wide(chain), Nonce: nonce, GasTipCap: wide(o.Tip), GasFeeCap: wide(o.Cap), Gas: c.Gas, To: *c.To, Value: wide(highest(c.Value)), Data: c.Data,
			AccessList: c.AccessList, AuthList: c.Authorizations,
		})
	case !o.Legacy:
		return types.NewTx(&types.DynamicFeeTx{
			ChainID: chain, Nonce: nonce, GasTipCap: o.Tip, GasFeeCap: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data, AccessList: c.AccessList,
		})
	case len(c.AccessList) > 0:
		return types.NewTx(&types.AccessListTx{ChainID: chain, Nonce: nonce, GasPrice: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data, AccessList: c.AccessList})
	}
	return types.NewTx(&types.LegacyTx{Nonce: nonce, GasPrice: o.Cap, Gas: c.Gas, To: c.To, Value: c.Value, Data: c.Data})
}
