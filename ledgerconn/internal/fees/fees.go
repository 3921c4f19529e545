// Package fees prices transactions and their replacements.
package fees

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum/params"
)

// Quote is what a unit of gas costs now, in wei.
type Quote struct {
	// BaseFee is that of the next block. It is nil on a chain that has none,
	// where Tip is the whole gas price and transactions are legacy ones.
	BaseFee *big.Int
	Tip     *big.Int
	// HighTip is what the most eager tenth of a block pays, or nil if that is not known.
	HighTip *big.Int
}

// Pricing is a caller's wish for the price of one transaction. The zero value follows the market.
type Pricing struct {
	Urgent bool
	// Tip and Cap replace the market's if they are not 0.
	Tip, Cap Price
}

// Offer is what a transaction offers. For a legacy one, Tip and Cap are both its gas price.
type Offer struct {
	Tip, Cap *big.Int
	Legacy   bool
}

var (
	// ErrCeiling is wrapped when the ceiling leaves no price that would be mined.
	ErrCeiling = errors.New("the fee is above max_fee")
	// ErrBadQuote is the error of a Quote that cannot be used.
	ErrBadQuote = errors.New("the fee oracle gave a missing or negative fee")
)

// DefaultMinTip is the tip below which a chain's nodes usually drop a transaction.
func DefaultMinTip(chain uint64) *big.Int {
	const gnosis, polygon = 100, 137
	gwei := map[uint64]int64{gnosis: 1, polygon: 30}[chain]
	return big.NewInt(max(gwei*params.GWei, 1))
}

// Market is all that is needed to price a transaction on a chain now.
type Market struct {
	Chain *big.Int
	Quote
	MinTip, Ceiling *big.Int
	// headroom, if set, replaces the base fee as what the cap allows above today's price.
	headroom *big.Int
}

// For returns the market as it is for a transaction with the pricing.
//
// An urgent one tips twice the usual or, where the top of a block pays more, up to ten times.
// It also allows for the base fee to triple. An explicit cap is offered whole, and is the ceiling.
func (m Market) For(p Pricing) Market {
	if p.Urgent && m.Tip != nil {
		usual := highest(m.Tip, m.MinTip)
		eager := lowest(highest(times(usual, 2), m.HighTip), times(usual, 10))
		room := new(big.Int).Sub(m.Ceiling, highest(m.BaseFee))
		m.Tip, m.headroom = highest(usual, lowest(eager, room)), times(m.BaseFee, 2)
	}
	if p.Tip != 0 {
		m.Tip, m.MinTip = p.Tip.Big(), nil
	}
	if p.Cap != 0 {
		m.Ceiling = lowest(m.Ceiling, p.Cap.Big())
		m.headroom = m.Ceiling
	}
	return m
}

func times(price *big.Int, factor int64) *big.Int {
	return new(big.Int).Mul(highest(price), big.NewInt(factor))
}

// Offer prices a transaction. Its cap allows for the base fee to double, as
// far as the ceiling lets it. A replacement passes the least that it must offer.
func (m Market) Offer(least Offer) (Offer, error) {
	if m.Tip == nil || m.Tip.Sign() < 0 || m.BaseFee != nil && m.BaseFee.Sign() < 0 {
		return Offer{}, ErrBadQuote
	}
	o := Offer{Tip: highest(m.Tip, m.MinTip), Legacy: m.BaseFee == nil || least.Legacy}
	if !least.Legacy {
		o.Tip = highest(o.Tip, least.Tip)
	}
	base := highest(m.BaseFee)
	price := new(big.Int).Add(base, o.Tip)
	need := highest(price, least.Cap)
	if need.Cmp(m.Ceiling) > 0 {
		return Offer{}, fmt.Errorf("%w: it needs %s gwei for a unit of gas, and the most allowed is %s", ErrCeiling, gwei(need), gwei(m.Ceiling))
	}
	headroom := cmp.Or(m.headroom, base)
	if o.Legacy { // which pays all that it offers: allow for one block's rise only
		headroom = new(big.Int).Rsh(base, 3)
	}
	return o.withCap(lowest(highest(need, new(big.Int).Add(price, headroom)), m.Ceiling)), nil
}

func (o Offer) withCap(feeCap *big.Int) Offer {
	o.Cap = feeCap
	if o.Legacy {
		o.Tip = feeCap
	}
	return o
}

// Tags is how many different tags there are. A tag adds less than so many wei, about 0.001 gwei, to a fee cap.
const Tags = 1 << 20

// TagOf returns the tag that a fee cap carries.
func TagOf(feeCap *big.Int) uint64 {
	return new(big.Int).Mod(feeCap, big.NewInt(Tags)).Uint64()
}

// TaggedOffer is Offer, with the tag in the lowest bits of the cap. Two payments of the same amount
// to the same payee then differ in their bytes, even if a lagging node gave both the same nonce.
func (m Market) TaggedOffer(least Offer, tag uint64) (Offer, error) {
	o, err := m.Offer(least)
	if err != nil {
		return o, err
	}
	// The subtraction may wrap, which changes nothing modulo a power of two.
	up := new(big.Int).SetUint64((tag - TagOf(o.Cap)) % Tags)
	feeCap := up.Add(up, o.Cap)
	if feeCap.Cmp(m.Ceiling) > 0 {
		feeCap.Sub(feeCap, big.NewInt(Tags))
	}
	need := highest(least.Cap, o.Tip)
	if !o.Legacy {
		need = highest(need, new(big.Int).Add(m.BaseFee, o.Tip))
	}
	if feeCap.Cmp(need) < 0 { // the whole tag does not fit under the ceiling, so use the room that there is
		room := new(big.Int).Sub(m.Ceiling, need).Uint64()
		feeCap.Add(need, new(big.Int).SetUint64(tag%(room+1)))
	}
	return o.withCap(feeCap), nil
}

// Bump raises a price by a percentage, rounding up, and by at least one wei.
func Bump(price *big.Int, percent int64) *big.Int {
	raised := new(big.Int).Mul(price, big.NewInt(100+percent))
	raised.Add(raised, big.NewInt(99)).Div(raised, big.NewInt(100))
	return highest(raised, new(big.Int).Add(price, big.NewInt(1)))
}

// highest treats nil as zero.
func highest(prices ...*big.Int) *big.Int {
	best := new(big.Int)
	for _, p := range prices {
		if p != nil && p.Cmp(best) > 0 {
			best = p
		}
	}
	return best
}

func lowest(a, b *big.Int) *big.Int {
	if a.Cmp(b) < 0 {
		return a
	}
	return b
}

func gwei(wei *big.Int) string {
	return strings.TrimSuffix(strings.TrimRight(new(big.Rat).SetFrac(wei, big.NewInt(params.GWei)).FloatString(9), "0"), ".")
}
