package provider

import (
	"slices"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// recentState is how many blocks of state a node that prunes can be trusted to keep.
const recentState = 64

// view is what a call of reads needs of an endpoint's place on the chain.
type view struct {
	tip   uint64
	floor uint64       // the highest block that the caller may have seen
	round *heads.Round // a comparison of heads that answers must wait for
	block uint64       // the highest that is read by number
	size  uint64       // of a batch that was cut to an endpoint's rate limit
	old   bool         // it reads what a node may have pruned
	taker *node        // took the write that it asks about
}

// newView is the view of a call that is about to be made.
func (c *RPC) newView(requests []*request) view {
	v := c.viewOf(requests)
	if round := c.heads.Tick(); slices.ContainsFunc(requests, (*request).followsHead) {
		v.round = round
	}
	return v
}

func (c *RPC) viewOf(requests []*request) view {
	v := view{tip: c.heads.Tip(), floor: c.heads.Floor()}
	for _, r := range requests {
		if r.target.At == dialect.AtNumber {
			v.block = max(v.block, r.target.Number)
		}
		// While the tip is unknown, any numbered block may be old.
		v.old = v.old || r.target.Numbered && (v.tip == 0 || v.tip > recentState && r.target.First < v.tip-recentState)
		if taker := c.sent.takerFor(r); taker != nil {
			v.taker = taker
		}
	}
	return v
}

func (r *request) followsHead() bool {
	return r.target.At == dialect.AtLatest || r.target.At == dialect.AtPending
}

// namesHead reports a read whose result says which block is the newest.
func (r *request) namesHead() bool { return r.target.At == dialect.AtLatest && r.method.Shows != nil }

// needsBlock reports a range that a node which lacks its end may cut short without a word.
func (r *request) needsBlock() bool {
	return r.method.Range && r.target.At == dialect.AtNumber && !r.target.Reversed()
}

// call describes a parcel of reads to the rotor.
func (v *view) call(p parcel) rotation.Call[*node] {
	call := rotation.Call[*node]{Kind: p.kind(), Mode: rotation.Hedge, Size: len(p.requests), Heavy: p.heavy(), Cold: v.round != nil, Splits: p.splits, Rank: v.rank}
	if p.splits {
		v.size = uint64(len(p.requests))
	}
	if v.old {
		call.Kind += " at a numbered block" // a node can lack an old one while it serves the rest
	}
	if slices.ContainsFunc(p.requests, (*request).readsPool) {
		call.Mode = rotation.Repeat
	}
	return call
}

func (v *view) rank(n *node) rotation.Rank {
	switch head := n.head.Head(); {
	case n.spec.WriteOnly:
		return rotation.Ineligible
	case v.size > n.paced():
		return rotation.LastResort
	case v.old && n.spec.Archive && (head == 0 || head >= v.block || v.block > v.tip):
		return rotation.Preferred
	case n.head.Suspect(), v.tip > 0 && n.headless(), head != 0 && head < v.block && v.block <= v.tip:
		return rotation.LastResort
	case n == v.taker:
		return rotation.Preferred
	}
	return rotation.Neutral
}
