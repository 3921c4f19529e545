package read

import (
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// recentState is how many blocks of state a node that prunes can be trusted to keep.
const recentState = 64

// Router says which endpoints suit a batch of reads.
type Router struct {
	Pool  *node.Pool
	Heads *heads.Tracker
	// RecipientFor returns the endpoint that took the write which a read asks about, or nil.
	RecipientFor func(*call.Request) *node.Node
}

// route is what one batch needs of an endpoint.
type route struct {
	only      string        // the name of the only endpoint that it may use, if any
	except    string        // the name of one that it must not use, if any
	shape     dialect.Shape // of its first result
	tip       uint64        // the chain's highest block
	block     uint64        // the highest block that it reads by number
	old       bool          // it reads state that a node may have pruned
	size      uint64        // its length, if it could be split to suit a rate limit
	recipient *node.Node    // took the write that it asks about
}

func (r Router) route(b call.Batch) *route {
	rt := &route{only: b.Endpoint, except: b.Except, shape: b.Requests[0].Method.Shape, tip: r.Heads.Tip()}
	if b.Splittable {
		rt.size = uint64(len(b.Requests))
	}
	for _, request := range b.Requests {
		target := request.Target
		if target.At == dialect.AtNumber {
			rt.block = max(rt.block, target.Number)
		}
		// While the tip is unknown, any numbered block may be old.
		if target.Numbered && (rt.tip == 0 || rt.tip > recentState && target.First < rt.tip-recentState) {
			rt.old = true
		}
		if recipient := r.RecipientFor(request); recipient != nil {
			rt.recipient = recipient
		}
	}
	return rt
}

// Readers lists the endpoints in service that take reads, best first.
func (r Router) Readers() []*node.Node { return r.Pool.Usable(new(route).rank) }

// candidates lists the endpoints in the order in which a batch would try them. If none is in service, it gives the first of the list.
func (r Router) candidates(b call.Batch) []*node.Node {
	if usable := r.Pool.Rotor.Usable(r.route(b).describe(b)); len(usable) > 0 {
		return usable
	}
	return r.Pool.Nodes()[:1]
}

// describe tells the rotor about a batch.
func (rt *route) describe(b call.Batch) rotation.Call[*node.Node] {
	c := rotation.Call[*node.Node]{
		Kind:     b.Kind(),
		Method:   b.Method(),
		Mode:     rotation.Hedge,
		Size:     len(b.Requests),
		Heavy:    b.Heavy(),
		Cold:     b.Baseline.Round != nil,
		Splits:   b.Splittable,
		FailFast: rt.only != "" || rt.except != "",
		Rank:     rt.rank,
	}
	if rt.old {
		c.Kind += " at a numbered block" // a node can refuse old blocks, and serve the method otherwise
	}
	if b.OneAttempt {
		c.Mode = rotation.Once
	} else if b.Any((*call.Request).ReadsPool) {
		c.Mode = rotation.Repeat // a hedge would answer from another node's pool
	}
	return c
}

func (rt *route) rank(n *node.Node) rotation.Rank {
	head := n.Head.Head()
	lacksBlock := head != 0 && head < rt.block && rt.block <= rt.tip
	switch {
	case rt.only == n.Name:
		return rotation.Neutral
	case rt.only != "" || n.WriteOnly || rt.except == n.Name || n.Head.Forked():
		return rotation.Ineligible
	case rt.size > n.PacedBatch(), n.Catches.Distrusts(rt.shape):
		return rotation.LastResort
	case rt.old && n.Archive && !lacksBlock:
		return rotation.Preferred
	case lacksBlock, n.Head.Suspect(), rt.tip > 0 && n.HidesHead():
		return rotation.LastResort
	case n == rt.recipient:
		return rotation.Preferred
	}
	return rotation.Neutral
}
