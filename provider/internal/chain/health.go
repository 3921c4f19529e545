package chain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errHidesHead = errors.New("it does not serve its head")

// Health makes the health checks that the rotor and the head tracker ask for.
type Health struct {
	Pool     *node.Pool
	Identity *Identity
	Heads    *heads.Tracker
	Dialect  *dialect.Dialect
}

// Probe is the rotor's trial of an endpoint. It makes one read: of the
// endpoint's chain if that is in doubt, and otherwise of its head.
func (h Health) Probe(ctx context.Context, n *node.Node) rotation.Verdict {
	if !n.Identified() || n.WriteOnly || n.HidesHead() || h.Identity.compare(n).Class != rotation.OK {
		v, ok := h.Identity.identify(ctx, n)
		switch {
		case !ok:
			return rotation.Verdict{Class: rotation.Timeout, Err: errUnidentified}
		case v.Class != rotation.OK:
			return v
		}
		return h.Identity.compare(n)
	}
	askedAt := time.Now()
	head, v := h.askHead(ctx, n)
	if v.Class == rotation.OK && !n.HidesHead() && h.Heads.Believes(ctx, &n.Head, head) {
		h.Heads.RecordHead(&n.Head, head, askedAt)
	}
	return v
}

// Track gives the head tracker its way to ask n for its head.
func (h Health) Track(n *node.Node) {
	n.Head.FetchHead = func(ctx context.Context) (uint64, error) { return h.checkHead(ctx, n) }
	n.Head.FetchTime = func(ctx context.Context) time.Time {
		if at, ok, _ := node.Check(ctx, n, h.Dialect.HeadTime(n.Head.Head())); ok {
			return at
		}
		return time.Time{}
	}
	if h.Dialect.Header != "" {
		n.Head.HasBlock = func(ctx context.Context, number uint64) bool { return hasBlock(ctx, n, number) }
		n.Head.FetchNewest = func(ctx context.Context) (uint64, time.Time, bool) { return h.fetchNewest(ctx, n) }
	}
}

func (h Health) fetchNewest(ctx context.Context, n *node.Node) (uint64, time.Time, bool) {
	if h.Identity.Verify(ctx, n).Class != rotation.OK {
		return 0, time.Time{}, false
	}
	made, ok, reply := node.Check(ctx, n, h.Dialect.HeadTime(0))
	return reply.Block, made, ok && reply.ShowsBlock
}

// MadeAt returns the timestamp of an Ethereum block, or the zero time.
func MadeAt(block []byte) time.Time {
	if made, ok := dialect.Ethereum.HeadTime(0).Read(block); ok {
		return made
	}
	return time.Time{}
}

// hasBlock is false only if n keeps saying that it lacks the block. Behind a load balancer, one of its nodes may.
func hasBlock(ctx context.Context, n *node.Node, number uint64) bool {
	const tries = 4
	for range tries {
		if _, _, reply := node.Check(ctx, n, hashAt(number)); reply.Class != rotation.Missing && reply.Class != rotation.Behind {
			return true
		}
	}
	if !n.Head.Unsteady() {
		n.Catches.Add(dialect.ShapeQuantity, verify.FalseHead, fmt.Sprintf("it named block %d, which it does not have", number))
	}
	return false
}

// hashAt is the query for the hash of a block.
func hashAt(number uint64) dialect.Query[common.Hash] {
	return dialect.Query[common.Hash]{
		Method: dialect.Ethereum.Header,
		Params: fmt.Sprintf(`["%#x",false]`, number),
		Read: func(result []byte) (common.Hash, bool) {
			got, _ := dialect.Quantity(jsonrpc.Field(result, "number"))
			hash, ok := dialect.Hash(jsonrpc.Field(result, "hash"))
			return hash, ok && got == number
		},
	}
}

// checkHead fetches the head of n, and reports that to the rotor as a health check.
func (h Health) checkHead(ctx context.Context, n *node.Node) (head uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeouts.Attempt)
	defer cancel()
	v := h.Identity.Verify(ctx, n)
	start := time.Now()
	if v.Class == rotation.OK {
		head, v = h.askHead(ctx, n)
	}
	h.Pool.Report(n, start, v)
	if v.Err == nil && n.HidesHead() {
		return 0, errHidesHead
	}
	return head, v.Err
}

// askHead gives the verdict OK also to an endpoint that works and refuses to give its head.
func (h Health) askHead(ctx context.Context, n *node.Node) (uint64, rotation.Verdict) {
	head, ok, reply := node.Check(ctx, n, h.Dialect.Head)
	if reply.Class != rotation.OK && reply.Class != rotation.Unsupported {
		return 0, node.CheckFailed(h.Dialect.Head.Method, reply.Verdict)
	}
	n.SetHidesHead(!ok)
	return head, rotation.Verdict{Class: rotation.OK}
}

// HeadSources lists the endpoints whose heads are worth comparing, best first.
func HeadSources(pool *node.Pool) []*heads.Source {
	nodes := node.CheapestTiers(pool.Usable(func(n *node.Node) rotation.Rank {
		if n.WriteOnly || n.HidesHead() || n.Head.Forked() {
			return rotation.Ineligible
		}
		return node.FreshFirst(n)
	}))
	sources := make([]*heads.Source, len(nodes))
	for i, n := range nodes {
		sources[i] = &n.Head
	}
	return sources
}
