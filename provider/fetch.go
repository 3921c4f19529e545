package provider

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// fetch sends a parcel to n. It turns the answer to any read into a failure if
// that is from the wrong chain, or from too early a block.
func (c *RPC) fetch(ctx context.Context, n *node, p parcel, v *view) []answer {
	if verdict := c.verify(ctx, n); verdict.Class != rotation.OK {
		return failed(n, verdict, len(p.requests))
	}
	if block := p.requests[0].within; block != nil {
		if a := c.holds(ctx, n, *block); a.Class != rotation.OK {
			return []answer{a}
		}
	}
	var check *heads.Check
	for _, r := range p.requests {
		switch head := n.head.Head(); {
		case n.headless() || check != nil || r.within != nil:
		case r.needsBlock() && head < r.target.Number:
			// First, as a block that arrives after the list is made would vouch for a short one.
			check = c.heads.Check(&n.head)
			if check.Wait(ctx) == nil && !p.batch && n.head.Head() < r.target.Number {
				return []answer{c.behind(n, fmt.Errorf("%w; a range that is to end at the head must say latest", lacks(n.head.Head(), r.target.Number)))}
			}
		case r.followsHead() && !r.namesHead() && head < v.floor: // first too, for the same reason
			check = c.heads.Check(&n.head)
			if err := check.Wait(ctx); ctx.Err() != nil {
				return failed(n, rotation.Verdict{Class: rotation.Timeout, Err: fmt.Errorf("its head is unknown: %w", cmp.Or(err, ctx.Err())), NotSent: true}, len(p.requests))
			}
		case r.method.ByHash && head < v.floor:
			check = c.heads.Check(&n.head)
		}
	}
	vet := vetting{RPC: c, node: n, view: v, check: check, asked: time.Now(), had: n.head.Head()}
	losses := n.wire.Losses()
	answers := c.exchange(ctx, n, p)
	for i := range answers {
		a := &answers[i]
		if a.Class == rotation.Behind {
			c.heads.Recheck()
		}
		if !p.requests[i].isRead() || !a.Class.Final() && a.Class != rotation.Missing {
			continue
		}
		if losses != n.wire.Losses() { // the answer may be from a new server
			if verdict := c.verify(ctx, n); verdict.Class != rotation.OK {
				verdict.NotSent = false
				*a = answer{Verdict: verdict, from: n}
				continue
			}
			losses = n.wire.Losses()
		}
		if err := vet.pass(ctx, p.requests[i], a); ctx.Err() != nil && err != nil {
			*a = answer{Verdict: rotation.Verdict{Class: rotation.Timeout, Err: err}, from: n}
		} else if err != nil {
			*a = c.behind(n, err)
		}
	}
	return answers
}

// holds makes sure that n has a block, on whichever branch.
func (c *RPC) holds(ctx context.Context, n *node, hash common.Hash) answer {
	if n.blocks.Contains(hash) {
		return answer{Verdict: rotation.Verdict{Class: rotation.OK}}
	}
	_, _, a := query(ctx, c, n, dialect.Query[uint64]{Method: "eth_getBlockByHash", Params: `["` + hash.Hex() + `",false]`, Read: dialect.Quantity})
	switch a.Class {
	case rotation.OK:
		n.blocks.Add(hash, struct{}{})
	case rotation.Missing:
		return c.behind(n, fmt.Errorf("it lacks block %s", hash))
	}
	return a
}

func lacks(head, block uint64) error {
	return fmt.Errorf("it is at block %d, and lacks block %d", head, block)
}

func (c *RPC) behind(n *node, err error) answer {
	c.heads.Recheck()
	return answer{Verdict: rotation.Verdict{Class: rotation.Behind, Err: err, Wait: min(c.heads.Pace()/2, 2*time.Second)}, from: n, own: true}
}

// vetting is what is known of a node while its answers are checked.
type vetting struct {
	*RPC
	node  *node
	view  *view
	check *heads.Check
	asked time.Time
	had   uint64 // its head when it was asked
}

// pass returns an error if the answer must not reach the caller.
func (v *vetting) pass(ctx context.Context, r *request, a *answer) error {
	source := &v.node.head
	shown, shows := uint64(0), false
	if r.method.Shows != nil && a.Class == rotation.OK {
		shown, shows = r.method.Shows(a.result)
	}
	round := v.view.round
	if shows {
		if r.namesHead() {
			v.heads.Reported(source, shown, v.asked)
		}
		if v.heads.Holds(source, shown); heads.Leaps(v.had, shown) {
			round = v.heads.Compare()
		}
	}
	if !round.Clears(ctx, source) && (r.followsHead() || shows && shown > v.heads.Tip()) {
		return fmt.Errorf("its head, block %d, is not the other endpoints' %d", source.Head(), v.heads.Tip())
	}
	switch {
	case shows && r.namesHead():
		return v.reach(ctx, shown)
	case shows:
		v.heads.Served(source, shown)
	case v.node.headless() || r.within != nil:
	case r.needsBlock() && a.Class == rotation.OK && v.had < r.target.Number,
		a.Class == rotation.Missing && r.target.At == dialect.AtNumber && v.had < r.target.Number && r.target.Number <= v.heads.Floor():
		return lacks(v.had, r.target.Number)
	case r.followsHead(), r.method.ByHash && a.Class == rotation.Missing:
		if v.check != nil {
			if err := v.check.Wait(ctx); err != nil && !v.node.headless() {
				return fmt.Errorf("its head is unknown: %w", err)
			} else if err != nil {
				return nil
			}
		}
		if r.followsHead() && v.had < v.view.floor {
			return v.reach(ctx, v.had)
		}
		return v.reach(ctx, source.Head())
	}
	return nil
}

func (v *vetting) reach(ctx context.Context, head uint64) error {
	if !v.heads.Reaches(ctx, &v.node.head, head, v.view.floor) {
		return fmt.Errorf("it is at block %d, and block %d has already been seen", head, v.view.floor)
	}
	// A leap that no round has borne out must not become the floor.
	if !heads.Leaps(v.heads.Tip(), head) || len(v.nodes()) == 1 {
		v.heads.Served(&v.node.head, head)
	}
	return nil
}
