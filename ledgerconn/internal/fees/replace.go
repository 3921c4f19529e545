package fees

import (
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/core/types"
)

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
			bump = max(percent, blobBump)
			c.BlobHashes, c.Sidecar = tx.BlobHashes(), tx.BlobTxSidecar()
			c.BlobFeeCap = highest(c.BlobFeeCap, Bump(tx.BlobGasFeeCap(), blobBump))
		}
		least.Tip = highest(least.Tip, Bump(tx.GasTipCap(), bump))
		least.Cap = highest(least.Cap, Bump(tx.GasFeeCap(), bump))
		least.Legacy = tx.Type() <= types.AccessListTxType && len(c.Authorizations) == 0
	}
	return c, least, nil
}

// OffersNoMore reports that tx would be mined no sooner than other. It allows for their tags, and for a tip's last few wei.
func OffersNoMore(tx, other *types.Transaction) bool {
	slack := big.NewInt(Tags)
	return tx.GasTipCapIntCmp(Bump(other.GasTipCap(), 1)) <= 0 && tx.GasFeeCapIntCmp(times(other.GasFeeCap(), 2)) < 0 ||
		tx.GasFeeCapIntCmp(slack.Add(slack, other.GasFeeCap())) <= 0
}
