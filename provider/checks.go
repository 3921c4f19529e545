package provider

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errHeadless = errors.New("it does not serve its head")

// report passes a check's verdict to the rotor, unless Close caused it.
func (c *RPC) report(n *node, start time.Time, v rotation.Verdict) {
	if c.ctx.Err() == nil {
		c.rotor.Report(n, start, v)
	}
}

// probe is the trial of an endpoint: one read, of whatever is most worth knowing.
func (c *RPC) probe(ctx context.Context, n *node) rotation.Verdict {
	if n.current() == nil || n.spec.WriteOnly || n.headless() || c.compare(n).Class != rotation.OK {
		v, ok := c.identify(n).wait(ctx)
		switch {
		case !ok:
			return rotation.Verdict{Class: rotation.Timeout, Err: errUnidentified}
		case v.Class != rotation.OK:
			return v
		}
		return c.compare(n)
	}
	asked := time.Now()
	head, v := c.askHead(ctx, n)
	if v.Class == rotation.OK && !n.headless() {
		c.heads.Reported(&n.head, head, asked)
	}
	return v
}

func (c *RPC) askHead(ctx context.Context, n *node) (uint64, rotation.Verdict) {
	head, ok, a := query(ctx, c, n, c.dialect.Head)
	if a.Class != rotation.OK && a.Class != rotation.Unsupported {
		return 0, checkFailure(c.dialect.Head.Method, a.Verdict)
	}
	if n.refusedAt.Store(0); !ok {
		n.refusedAt.Store(time.Now().Unix())
	}
	return head, rotation.Verdict{Class: rotation.OK}
}

// checkHead is a health check that also serves the head tracker.
func (c *RPC) checkHead(ctx context.Context, n *node) (head uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.spec.Timeouts.Attempt)
	defer cancel()
	v := c.verify(ctx, n)
	start := time.Now()
	if v.Class == rotation.OK {
		head, v = c.askHead(ctx, n)
	}
	c.report(n, start, v)
	if v.Err == nil && n.headless() {
		return 0, errHeadless
	}
	return head, v.Err
}

func (c *RPC) headTime(ctx context.Context, n *node) time.Time {
	if at, ok, _ := query(ctx, c, n, c.dialect.HeadTime(n.head.Head())); ok {
		return at
	}
	return time.Time{}
}

// headSources lists the endpoints whose heads are worth comparing, most
// favoured first. A costly tier is left alone while two cheaper ones can be compared.
func (c *RPC) headSources() []*heads.Source {
	nodes := c.rotor.Usable(rotation.Call[*node]{Rank: func(n *node) rotation.Rank {
		if n.spec.WriteOnly || n.headless() {
			return rotation.Ineligible
		}
		return freshFirst(n)
	}})
	nodes = cheapestTiers(nodes)
	sources := make([]*heads.Source, len(nodes))
	for i, n := range nodes {
		sources[i] = &n.head
	}
	return sources
}

// cheapestTiers drops the endpoints of a higher tier than the first two have.
func cheapestTiers(nodes []*node) []*node {
	if len(nodes) <= 2 {
		return nodes
	}
	tier := max(nodes[0].spec.Tier, nodes[1].spec.Tier)
	return slices.DeleteFunc(nodes, func(n *node) bool { return n.spec.Tier > tier })
}

func freshFirst(n *node) rotation.Rank {
	if n.head.Suspect() {
		return rotation.LastResort
	}
	return rotation.Neutral
}
