package write

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/background"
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
)

// finding is what a lookup has learnt.
type finding uint8

const (
	noAnswer finding = iota // no endpoint gave a clear answer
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
	switch result := f.find(ctx, id, f.History.recipientOf(hash)); {
	case result == found:
		f.History.markAccepted(hash)
		return call.Accepted, nil
	case result == notFound:
		return call.Unknown, nil
	case f.Group.Stopped():
		return call.Unknown, rotation.ErrClosed
	}
	return call.Unknown, fmt.Errorf("looking up %s: %w", id, cmp.Or(ctx.Err(), rotation.ErrUnavailable))
}

// find polls several endpoints side by side, so that one which hangs delays no
// other, until one has the transaction or LookupWindow has passed. Recipient is the endpoint that it was sent to, or nil.
//
// An endpoint of a costlier tier joins in after a quarter of the time, and only if no other has given a clear answer.
func (f *Finder) find(ctx context.Context, id string, recipient *node.Node) finding {
	ctx, unbind := f.Group.Bind(ctx)
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, LookupWindow)
	defer cancel()
	deadline, _ := ctx.Deadline()
	var (
		polling            sync.WaitGroup
		anyAnswer, anyFind atomic.Bool
	)
	nodes, cheapestTier := f.whomToAsk(recipient)
	for _, n := range nodes {
		polling.Go(func() {
			if n != recipient && n.Tier > cheapestTier {
				if !background.Sleep(ctx, time.Until(deadline)/4) || anyAnswer.Load() {
					return
				}
			}
			for pause := LookupWindow / 32; ; pause *= 2 {
				switch f.ask(ctx, id, n) {
				case found:
					anyFind.Store(true)
					cancel()
				case notFound:
					anyAnswer.Store(true)
				case noAnswer:
				}
				if time.Until(deadline) < pause || !background.Sleep(ctx, pause) {
					return
				}
			}
		})
	}
	polling.Wait()
	switch {
	case anyFind.Load():
		return found
	case anyAnswer.Load():
		return notFound
	}
	return noAnswer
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

// ask asks one endpoint once, unless it has been removed from the list.
func (f *Finder) ask(ctx context.Context, id string, n *node.Node) finding {
	if !f.Pool.Has(n) || f.Identity.Verify(ctx, n).Class != rotation.OK {
		return noAnswer
	}
	result := noAnswer
	for _, q := range f.Dialect.Find(id) {
		has, understood, reply := node.Lookup(ctx, n, q)
		if has {
			return found
		}
		if understood || reply.Class == rotation.Missing {
			result = notFound
		}
	}
	return result
}
