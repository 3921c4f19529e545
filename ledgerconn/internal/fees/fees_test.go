package fees_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

func TestPadStaysWithinTheLimits(t *testing.T) {
	for _, tc := range []struct{ estimate, blockLimit, want uint64 }{
		{21_000, 0, 21_000},
		{100_000, 0, 120_000},
		{1_200_000, 1_280_000, 1_270_000},
		{1_275_000, 1_280_000, 1_275_000},
		{params.MaxTxGas - 1, 0, params.MaxTxGas},
	} {
		expect.Equal(t, fmt.Sprintf("%d padded for blocks of %d", tc.estimate, tc.blockLimit), fees.Pad(tc.estimate, tc.blockLimit), tc.want)
	}
}

// Celo's 25 gwei is the floor of its base fee, not a tip.
func TestDefaultMinTips(t *testing.T) {
	for chain, want := range map[uint64]int64{1: 1, 42220: 1, 100: params.GWei, 137: 30 * params.GWei} {
		expect.Equal(t, fmt.Sprint("the least tip on chain ", chain), fees.DefaultMinTip(chain).Int64(), want)
	}
}

func TestATaggedOfferIsStillEnoughAndUnderTheCeiling(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	price := func() *big.Int { return big.NewInt(random.Int64N(1 << random.IntN(34))) }
	for range 20_000 {
		m := fees.Market{BaseFee: price(), Tip: price(), MinTip: price(), Ceiling: price()}
		least, tag := fees.Offer{Tip: price(), Cap: price(), Legacy: random.IntN(4) == 0}, random.Uint64N(fees.Tags)
		plain, err := m.Offer(least)
		if err != nil {
			continue
		}
		tagged, err := m.TaggedOffer(least, tag)
		expect.OK(t, err)
		feeCap, what := tagged.Cap.Int64(), fmt.Sprintf("the cap for %v, at least %v, with tag %d", m, least, tag)
		need := max(least.Cap.Int64(), m.BaseFee.Int64()+max(m.Tip.Int64(), m.MinTip.Int64()), tagged.Tip.Int64())
		expect.Between(t, what, feeCap, need, min(m.Ceiling.Int64(), plain.Cap.Int64()+fees.Tags))
		if plain.Cap.Int64()+fees.Tags <= m.Ceiling.Int64() {
			expect.Equal(t, "the tag of "+what, fees.TagOf(tagged.Cap), tag)
		}
	}
}
