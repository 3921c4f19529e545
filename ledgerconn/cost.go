package ledgerconn

import (
	"cmp"
	"context"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
)

// Cost is what a transaction would cost now beside its value, in wei.
type Cost struct {
	// Gas is its gas limit.
	Gas uint64
	// Likely is the fee at today's prices if it uses all of that. Max is the most that its offer allows.
	Likely, Max *big.Int
	// L1Fee is the part of both that an OP-stack chain charges for publishing it. No offer bounds that. It is 0 on other chains.
	L1Fee *big.Int
}

// Cost estimates a transaction's fee. It sends nothing.
func (l *Ledger) Cost(ctx context.Context, from common.Address, tx Tx) (Cost, error) {
	built, err := l.Build(ctx, from, tx)
	if err != nil {
		return Cost{}, err
	}
	ctx = l.withoutQuorum(ctx)
	market, err := backend{l.dispatcher}.Market(ctx)
	if err != nil {
		return Cost{}, err
	}
	l1Fee, err := l.l1Fee(ctx, built)
	if err != nil {
		return Cost{}, err
	}
	price := new(big.Int).Add(cmp.Or(market.BaseFee, common.Big0), built.GasTipCap())
	if price.Cmp(built.GasFeeCap()) > 0 {
		price = built.GasFeeCap()
	}
	// The cap on blob gas is twice its base fee.
	blobFee := costOf(built.BlobGas(), built.BlobGasFeeCap())
	cost := Cost{Gas: built.Gas(), Likely: costOf(built.Gas(), price), Max: new(big.Int).Sub(built.Cost(), built.Value()), L1Fee: l1Fee}
	cost.Likely.Add(cost.Likely, blobFee.Rsh(blobFee, 1))
	cost.Likely.Add(cost.Likely, l1Fee)
	cost.Max.Add(cost.Max, l1Fee)
	return cost, nil
}

// costOf takes a nil price for 0.
func costOf(gas uint64, price *big.Int) *big.Int {
	return new(big.Int).Mul(new(big.Int).SetUint64(gas), cmp.Or(price, common.Big0))
}

// gasPriceOracle is the address of that contract on every OP-stack chain.
var gasPriceOracle = common.HexToAddress("0x420000000000000000000000000000000000000F")

// l1Fee asks the oracle, which takes a transaction without its signature. Where there is no oracle, the call returns nothing.
func (l *Ledger) l1Fee(ctx context.Context, unsigned *types.Transaction) (*big.Int, error) {
	const word = 32
	raw, err := unsigned.WithoutBlobTxSidecar().MarshalBinary()
	if err != nil {
		return nil, wrap(err)
	}
	selector := crypto.Keccak256([]byte("getL1Fee(bytes)"))[:4]
	offset, length := common.BigToHash(big.NewInt(word)), common.BigToHash(big.NewInt(int64(len(raw))))
	input := slices.Concat(selector, offset[:], length[:], common.RightPadBytes(raw, (len(raw)+word-1)/word*word))
	out, err := read(ctx, l.dispatcher, func(ctx context.Context) ([]byte, error) {
		return l.client.CallContract(ctx, ethereum.CallMsg{To: &gasPriceOracle, Data: input}, nil)
	})
	return new(big.Int).SetBytes(out[:min(len(out), word)]), err
}
