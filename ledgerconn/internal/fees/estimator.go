package fees

import (
	"context"
	"math/big"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	historyBlocks = 20
	// minSamples is the fewest tips whose median one outlier cannot set.
	minSamples = 3
	maxOwnTips = 4096
	// keptTips is how many different tips of the market are remembered.
	keptTips = 16
	// outlierFactor is how many times the usual tip an outlier is at least.
	outlierFactor = 10
)

// Estimator quotes a chain's fees from its recent blocks. It is safe for concurrent use.
//
// It remembers the tips of our own transactions and leaves them out. On a quiet
// chain they are all that the blocks show, so one high tip would be paid for ever.
type Estimator struct {
	client *provider.Client
	own    *lru.Cache[string, struct{}]
	source atomic.Int32 // of the last quote

	mu     sync.Mutex
	market []*big.Int // the latest different tips that came from others
	// lowest is the least of those within about a day, and lowestAt when it was seen.
	lowest   *big.Int
	lowestAt time.Time
}

// NewEstimator returns an Estimator that reads through the client.
func NewEstimator(client *provider.Client) *Estimator {
	return &Estimator{client: client, own: lru.NewCache[string, struct{}](maxOwnTips)}
}

// Sent records the tip of one of our transactions.
func (e *Estimator) Sent(tx *types.Transaction) { e.own.Add(tx.GasTipCap().String(), struct{}{}) }

func (e *Estimator) isOwn(tip *big.Int) bool { return e.own.Contains(tip.String()) }

// Quote takes the median of others' tips if most recent blocks have some, and otherwise the node's suggestion.
func (e *Estimator) Quote(ctx context.Context) (Quote, error) {
	// The suggestion that the last quote needed is read beside the history, which saves a round trip.
	suggestedTip := sync.OnceValues(func() (*big.Int, error) { return e.client.SuggestGasTipCap(ctx) })
	suggestedPrice := sync.OnceValues(func() (*big.Int, error) { return e.client.SuggestGasPrice(ctx) })
	switch source(e.source.Load()) {
	case fromSuggestedTip:
		go suggestedTip() //nolint:errcheck // a later call returns it
	case fromSuggestedPrice:
		go suggestedPrice() //nolint:errcheck // likewise
	case fromHistory:
	}
	h, err := e.history(ctx)
	if err != nil {
		return Quote{}, err
	}
	quote := Quote{BaseFee: h.baseFee}
	if len(h.highTips) >= minSamples {
		quote.HighTip = median(h.highTips)
	}
	var tip *big.Int
	switch {
	case h.baseFee == nil || h.baseFee.Sign() == 0:
		e.source.Store(int32(fromSuggestedPrice))
		quote.BaseFee = nil
		tip, err = suggestedPrice()
	case len(h.tips) >= max(minSamples, h.blocks/2):
		e.source.Store(int32(fromHistory))
		quote.Tip = distinct(e.remember(median(h.tips)))
		return quote, nil
	default:
		e.source.Store(int32(fromSuggestedTip))
		tip, err = suggestedTip()
		if unsupported(err) {
			tip, err = new(big.Int), nil
			if len(h.tips) >= minSamples {
				tip = median(h.tips)
			}
		}
	}
	if err != nil {
		return Quote{}, err
	}
	quote.Tip = distinct(e.checkSuggestion(tip, h.tips))
	return quote, nil
}

// source is where a quote's tip comes from.
type source int32

const (
	fromSuggestedTip source = iota
	fromSuggestedPrice
	fromHistory
)

// history is what the recent blocks show.
type history struct {
	baseFee *big.Int // of the next block
	blocks  int
	// tips has a typical tip of each block that has others' tips, and highTips the 90th percentile.
	tips, highTips []*big.Int
}

func (e *Estimator) history(ctx context.Context) (history, error) {
	recent, err := e.client.FeeHistory(ctx, historyBlocks, nil, []float64{10, 50, 90})
	if err != nil && !unsupported(err) {
		return history{}, err
	}
	if err != nil || len(recent.BaseFee) == 0 {
		header, err := e.client.HeaderByNumber(ctx, nil)
		if err != nil {
			return history{}, err
		}
		return history{baseFee: header.BaseFee}, nil
	}
	h := history{baseFee: recent.BaseFee[len(recent.BaseFee)-1], blocks: len(recent.Reward)}
	ofOthers := func(tip *big.Int) bool { return tip != nil && tip.Sign() > 0 && !e.isOwn(tip) }
	for _, reward := range recent.Reward {
		// The median or, where that is ours, what the cheapest in the block paid.
		for _, tip := range slices.Backward(reward[:min(len(reward), 2)]) {
			if ofOthers(tip) {
				h.tips = append(h.tips, tip)
				break
			}
		}
		if len(reward) > 2 && ofOthers(reward[2]) {
			h.highTips = append(h.highTips, reward[2])
		}
	}
	return h, nil
}

// checkSuggestion replaces a node's suggestion with an earlier tip of the market
// if it only repeats one of our tips, or an outlier among the few recent ones.
func (e *Estimator) checkSuggestion(suggested *big.Int, recent []*big.Int) *big.Int {
	usual := e.usual()
	if usual == nil {
		return e.remember(suggested)
	}
	farAbove := suggested.Cmp(new(big.Int).Mul(usual, big.NewInt(outlierFactor))) > 0
	asHigh := 0
	for _, tip := range recent {
		if tip.Cmp(suggested) >= 0 {
			asHigh++
		}
	}
	if e.isOwn(suggested) { // nobody is bidding against us
		return e.cheapest()
	}
	if farAbove && asHigh > 0 && asHigh < minSamples {
		return usual
	}
	return e.remember(suggested)
}

func (e *Estimator) remember(tip *big.Int) *big.Int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := len(e.market); n == 0 || e.market[n-1].Cmp(tip) != 0 {
		e.market = append(e.market[max(n-keptTips+1, 0):], tip)
	}
	if e.lowest == nil || tip.Cmp(e.lowest) <= 0 || time.Since(e.lowestAt) > 24*time.Hour {
		e.lowest, e.lowestAt = tip, time.Now()
	}
	return tip
}

func (e *Estimator) cheapest() *big.Int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lowest
}

// usual is the median of the market's latest tips, or nil before the first.
func (e *Estimator) usual() *big.Int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.market) == 0 {
		return nil
	}
	return median(e.market)
}

// distinct adds one wei, so that our tip can later be told from the one that it follows.
func distinct(tip *big.Int) *big.Int { return new(big.Int).Add(tip, common.Big1) }

// median takes the lower of two in the middle.
func median(tips []*big.Int) *big.Int {
	return slices.SortedFunc(slices.Values(tips), (*big.Int).Cmp)[(len(tips)-1)/2]
}

// unsupported reports that the chain does not have the method, as opposed to failing at it.
func unsupported(err error) bool {
	class := provider.ClassOf(err)
	return class == rotation.Unsupported || class == rotation.Answer || class == rotation.Unrecognized
}
