package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxBlocksSinceSend is how many of the newest blocks may have been made since a send. It does not
	// follow the chain's pace, as a chain that makes blocks on demand can make many at once.
	maxBlocksSinceSend = 32
	// fastestPace stands in for the time between blocks until that is known.
	fastestPace = 100 * time.Millisecond
)

// ofUsedNonce decides about a transaction that a node refused because its nonce is used. A vendor that
// sends twice says that of a transaction which it has just got mined. So the outcome is Rejected only if
// the chain shows that this send did not use the nonce, and no endpoint has the transaction.
func (o Outcomes) ofUsedNonce(ctx context.Context, n *node.Node, signed *dialect.Signed, reply call.Reply, sentAt time.Time) call.Outcome {
	refusal, fromNode := errors.AsType[rpc.Error](reply.Err)
	if !fromNode || reply.Class != rotation.Answer || signed == nil || signed.Tx == nil || dialect.RefusalOf(refusal.Error()) != dialect.NonceUsed {
		return call.Unknown
	}
	if o.History.recipientOf(signed.Hash) != nil { // an earlier send of ours may be what used it
		return call.Unknown
	}
	ctx, cancel := context.WithTimeout(ctx, LookupWindow*3/4) // the rest is for the usual lookup
	defer cancel()
	nodes, cheapestTier := o.Finder.whomToAsk(n)
	nodes = slices.DeleteFunc(nodes, func(other *node.Node) bool { return other != n && (other.WriteOnly || other.Tier > cheapestTier) })
	reader := slices.IndexFunc(nodes, func(other *node.Node) bool { return !other.WriteOnly })
	if reader < 0 {
		return call.Unknown
	}
	var (
		usedBefore bool
		reads      sync.WaitGroup
	)
	reads.Go(func() { usedBefore = o.usedBefore(ctx, nodes[reader], signed, sentAt) })
	findings := make([]finding, len(nodes))
	for i, other := range nodes {
		reads.Go(func() {
			findings[i] = o.Finder.ask(ctx, signed.ID, other, other == n)
			if findings[i] == found {
				cancel()
			}
		})
	}
	reads.Wait()
	switch best := slices.Max(findings); {
	case best == found:
		return call.Accepted
	case best == notFound && usedBefore:
		return call.Rejected
	}
	return call.Unknown
}

// usedBefore reports that the nonce is used at the head, and that no block which can have been made since the send holds the transaction.
func (o Outcomes) usedBefore(ctx context.Context, n *node.Node, signed *dialect.Signed, sentAt time.Time) bool {
	sender, err := dialect.Sender(signed.Tx)
	if err != nil {
		return false
	}
	ask := func(ctx context.Context, method, params string) []byte {
		return n.Ask(ctx, call.NewRequest(dialect.Ethereum, method, []byte(params))).Result
	}
	head, err := chain.ParseBlock(ask(ctx, "eth_getBlockByNumber", `["latest",false]`))
	blocksSinceSend := 2 + uint64(time.Since(sentAt)/max(cmp.Or(o.Heads.Pace(), fastestPace), fastestPace))
	if err != nil || blocksSinceSend > maxBlocksSinceSend {
		return false
	}
	numberAt := func(depth uint64) string { return hexutil.EncodeUint64(head.Number - min(depth, head.Number)) }
	depths, used := depthsOfUse(ctx, signed.Tx.Nonce(), func(ctx context.Context, depth uint64) (uint64, bool) {
		return dialect.Quantity(ask(ctx, "eth_getTransactionCount", fmt.Sprintf(`["%#x",%q]`, sender, numberAt(depth))))
	})
	clears, _ := background.Map(ctx, depths, func(ctx context.Context, depth uint64) (bool, error) {
		block, _ := chain.ParseBlock(ask(ctx, "eth_getBlockByNumber", fmt.Sprintf(`[%q,false]`, numberAt(depth))))
		return block != nil && block.Transactions != nil && !slices.Contains(block.Transactions, signed.Hash), nil
	})
	return used && !slices.Contains(clears, false)
}

// depthsOfUse reads an account's count at a few depths below the head, to narrow down the recent
// blocks that can have used a nonce. It returns none if the nonce was used before all of them.
func depthsOfUse(ctx context.Context, nonce uint64, countAt func(ctx context.Context, depth uint64) (uint64, bool)) (depths []uint64, used bool) {
	type reading struct {
		depth, count uint64
		ok           bool
	}
	readings, _ := background.Map(ctx, []uint64{0, 2, 6, 14, maxBlocksSinceSend}, func(ctx context.Context, depth uint64) (reading, error) {
		count, ok := countAt(ctx, depth)
		return reading{depth, count, ok}, nil
	})
	first, end := uint64(0), uint64(maxBlocksSinceSend)
	for _, r := range readings {
		if r.ok && r.count <= nonce {
			end = r.depth
			break
		} else if r.ok {
			first, used = r.depth, true
		}
	}
	for depth := first; used && depth < end; depth++ {
		depths = append(depths, depth)
	}
	return depths, used
}
