package write

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// LookupWindow is how long a write may take to show: a node may still be
	// checking it, or a load balancer may send the question to another node.
	LookupWindow = 2 * time.Second
	// maxAsked bounds the endpoints that one lookup asks.
	maxAsked = 8
	// maxWindows bounds the times that an explicit lookup starts again because rate limits let it ask nobody.
	maxWindows = 15
)

// finding is what a lookup has learnt. A higher one outweighs a lower.
type finding uint8

const (
	noAnswer    finding = iota // no endpoint gave a clear answer
	rateLimited                // and one was not asked, as its RateLimit had no room
	notFound
	found
)

// Finder looks transactions up by their ids. It stands apart from the retry
// budget and holds no failure against an endpoint, but it obeys rate limits and tiers.
type Finder struct {
	Pool     *node.Pool
	Identity *chain.Identity
	History  *History
	Dialect  *dialect.Dialect
	Group    *background.Group
}

// Lookup is provider.RPC.LookupID.
func (f *Finder) Lookup(ctx context.Context, id string) (call.Outcome, error) {
	if f.Dialect.Find(id) == nil {
		return call.Unknown, fmt.Errorf("%.100q is not the id of a transaction of %s", id, f.Dialect.Name)
	}
	hash := common.HexToHash(id)
	recipient := f.History.recipientOf(hash)
	result := rateLimited
	for window := 0; window < maxWindows && result == rateLimited && ctx.Err() == nil; window++ {
		result = f.find(ctx, id, recipient, false)
	}
	switch {
	case result == found:
		f.History.markAccepted(hash)
		return call.Accepted, nil
	case result == notFound:
		return call.Unknown, nil
	case f.Group.Stopped():
		return call.Unknown, rotation.ErrClosed
	case result == rateLimited && ctx.Err() == nil:
		return call.Unknown, fmt.Errorf("looking up %s: %w: their RateLimit left no room for it", id, rotation.ErrUnavailable)
	}
	return call.Unknown, fmt.Errorf("looking up %s: %w", id, cmp.Or(ctx.Err(), rotation.ErrUnavailable))
}

// find polls several endpoints side by side, so that one which hangs delays no
// other, until one has the transaction or LookupWindow has passed. Recipient is the endpoint that it was sent to, or nil.
//
// Each costlier tier joins in a quarter of the time after the last, and only if no other has given a clear answer.
// If afterSend is set, a send is waiting for the result, so the recipient's first question may run ahead of its RateLimit.
func (f *Finder) find(ctx context.Context, id string, recipient *node.Node, afterSend bool) finding {
	ctx, unbind := f.Group.Bind(ctx)
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, LookupWindow)
	defer cancel()
	deadline, _ := ctx.Deadline()
	var (
		polling sync.WaitGroup
		mu      sync.Mutex
		best    finding
	)
	learn := func(result finding) finding {
		mu.Lock()
		defer mu.Unlock()
		best = max(best, result)
		return best
	}
	nodes, cheapestTier := f.whomToAsk(recipient)
	const firstPause = LookupWindow / 32
	quarter := time.Until(deadline) / 4
	for _, n := range nodes {
		polling.Go(func() {
			if steps := tiersBetween(nodes, cheapestTier, n.Tier); n != recipient && steps > 0 {
				if !background.Sleep(ctx, time.Duration(min(steps, 3))*quarter) || learn(noAnswer) >= notFound {
					return
				}
			}
			urgent := afterSend && n == recipient
			for pause := firstPause; ; pause *= 2 {
				askedAt := time.Now()
				if learn(f.ask(ctx, id, n, urgent)) == found {
					cancel()
				}
				urgent = false
				// The last question leaves as late as it can and still be answered.
				left := time.Until(deadline)
				spare := left - 2*time.Since(askedAt) - firstPause
				if spare <= 0 && left < pause {
					return
				}
				if !background.Sleep(ctx, min(pause, max(spare, firstPause))) {
					return
				}
			}
		})
	}
	polling.Wait()
	return best
}

// tiersBetween counts the different tiers of the nodes that are above low, up to high.
func tiersBetween(nodes []*node.Node, low, high int) int {
	tiers := map[int]bool{}
	for _, n := range nodes {
		if low < n.Tier && n.Tier <= high {
			tiers[n.Tier] = true
		}
	}
	return len(tiers)
}

// whomToAsk lists the recipient first, even if its failure has just put it out
// of service. Then come the endpoints in service, and then any that may have
// come back. It also returns the lowest tier that serves reads now.
func (f *Finder) whomToAsk(recipient *node.Node) (nodes []*node.Node, cheapestTier int) {
	usable := f.Pool.Usable(nil)
	cheapestTier = math.MaxInt
	for _, n := range usable {
		if !n.WriteOnly {
			cheapestTier = min(cheapestTier, n.Tier)
		}
	}
	for _, n := range slices.Concat([]*node.Node{recipient}, usable, f.Pool.Nodes()) {
		if n != nil && len(nodes) < maxAsked && !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	return nodes, cheapestTier
}

// ask asks one endpoint once, unless it has been removed from the list. An urgent question may run ahead of the RateLimit.
func (f *Finder) ask(ctx context.Context, id string, n *node.Node, urgent bool) finding {
	if !f.Pool.Has(n) || f.Identity.Verify(ctx, n).Class != rotation.OK {
		return noAnswer
	}
	query := node.Poll[bool]
	if urgent {
		query = node.Check[bool]
	}
	result := noAnswer
	for _, q := range f.Dialect.Find(id) {
		has, understood, reply := query(ctx, n, q)
		if has {
			return found
		}
		if understood || reply.Class == rotation.Missing {
			result = notFound
		} else if reply.Class == rotation.Resources {
			result = max(result, rateLimited)
		}
	}
	return result
}
