// Package fees prices transactions and their replacements.
package fees

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Quote is what a unit of gas costs now, in wei.
type Quote struct {
	// BaseFee is that of the next block. It is nil on a chain that has none,
	// where Tip is the whole gas price and transactions are legacy ones.
	BaseFee *big.Int
	Tip     *big.Int
}

// Offer is what a transaction offers. For a legacy one, Tip and Cap are both its gas price.
type Offer struct {
	Tip, Cap *big.Int
	Legacy   bool
}

// ErrCeiling is wrapped when the ceiling leaves no price that would be mined.
var ErrCeiling = errors.New("the fee is above max_fee")

const historyBlocks = 10

// FromHistory quotes the median tip of recent blocks that held transactions.
func FromHistory(ctx context.Context, c *provider.Client) (Quote, error) {
	var (
		q    Quote
		tips []*big.Int
	)
	switch history, err := c.FeeHistory(ctx, historyBlocks, nil, []float64{50}); {
	case err == nil && len(history.BaseFee) > 0:
		q.BaseFee = history.BaseFee[len(history.BaseFee)-1]
		for _, reward := range history.Reward {
			if len(reward) > 0 && reward[0] != nil && reward[0].Sign() > 0 {
				tips = append(tips, reward[0])
			}
		}
	case err == nil || refused(err):
		header, err := c.HeaderByNumber(ctx, nil)
		if err != nil {
			return q, err
		}
		q.BaseFee = header.BaseFee
	default:
		return q, err
	}
	var err error
	switch {
	case q.BaseFee == nil || q.BaseFee.Sign() == 0:
		q.BaseFee = nil
		q.Tip, err = c.SuggestGasPrice(ctx)
	case len(tips) > 0:
		slices.SortFunc(tips, (*big.Int).Cmp)
		q.Tip = tips[(len(tips)-1)/2]
	default:
		if q.Tip, err = c.SuggestGasTipCap(ctx); refused(err) {
			q.Tip, err = new(big.Int), nil
		}
	}
	return q, err
}

// refused reports that the chain does not have the method, as opposed to failing at it.
func refused(err error) bool {
	class := provider.ClassOf(err)
	return class == rotation.Unsupported || class == rotation.Answer || class == rotation.Unrecognized
}

// DefaultMinTip is the tip below which a chain's nodes usually drop a transaction.
func DefaultMinTip(chain uint64) *big.Int {
	const gnosis, polygon, celo = 100, 137, 42220
	gwei := map[uint64]int64{gnosis: 1, polygon: 30, celo: 25}[chain]
	return big.NewInt(max(gwei*params.GWei, 1))
}

// Limits bound an offer.
type Limits struct{ MinTip, Ceiling *big.Int }

// Offer prices a transaction. Its cap allows for the base fee to double, as
// far as the ceiling lets it. A replacement passes the least that it must offer.
func (l Limits) Offer(q Quote, least Offer) (Offer, error) {
	if q.Tip == nil || q.Tip.Sign() < 0 || q.BaseFee != nil && q.BaseFee.Sign() < 0 {
		return Offer{}, errors.New("the fee oracle gave a missing or negative fee")
	}
	o := Offer{Tip: highest(q.Tip, l.MinTip), Legacy: q.BaseFee == nil || least.Legacy}
	base := highest(q.BaseFee)
	if !least.Legacy {
		o.Tip = highest(o.Tip, least.Tip)
	}
	need := highest(new(big.Int).Add(base, o.Tip), least.Cap)
	if need.Cmp(l.Ceiling) > 0 {
		return Offer{}, fmt.Errorf("%w: it needs %s gwei for a unit of gas, and the most allowed is %s", ErrCeiling, gwei(need), gwei(l.Ceiling))
	}
	headroom := base
	if o.Legacy { // which pays all that it offers: allow for one block's rise only
		headroom = new(big.Int).Rsh(base, 3)
	}
	if o.Cap = highest(need, new(big.Int).Add(headroom, new(big.Int).Add(base, o.Tip))); o.Cap.Cmp(l.Ceiling) > 0 {
		o.Cap = l.Ceiling
	}
	if o.Legacy {
		o.Tip = o.Cap
	}
	return o, nil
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

func gwei(wei *big.Int) string {
	return strings.TrimSuffix(strings.TrimRight(new(big.Rat).SetFrac(wei, big.NewInt(params.GWei)).FloatString(9), "0"), ".")
}

// EstimateError marks a failure as that of the gas estimate, the one read before a send that judges the transaction itself.
type EstimateError struct{ Err error }

func (e EstimateError) Error() string { return e.Err.Error() }
func (e EstimateError) Unwrap() error { return e.Err }
