package provider

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/provider/internal/settle"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// maxWitnesses bounds the endpoints that one lookup asks.
const maxWitnesses = 8

// Lookup settles an [Unknown]. It asks the endpoints for the transaction, all
// at once and for up to 2 s, and returns [Accepted] if one holds or has mined it.
//
// Otherwise it returns Unknown, as a transaction that no endpoint shows can
// still be mined. The error is nil unless no endpoint could even say "not found",
// as when all are down.
func (c *Client) Lookup(ctx context.Context, hash common.Hash) (Outcome, error) {
	return c.LookupID(ctx, hash.Hex())
}

// LookupID is [Client.Lookup] for any family. The id is a hash or a signature, as in [WriteError].
func (c *RPC) LookupID(ctx context.Context, id string) (Outcome, error) {
	if c.dialect.Find(id) == nil {
		return Unknown, fmt.Errorf("%.100q is not the id of a transaction of %s", id, c.dialect.Name)
	}
	hash := common.HexToHash(id)
	heard, found := c.find(ctx, id, c.sent.takerOf(hash))
	switch {
	case found:
		c.sent.accepted(hash)
		return Accepted, nil
	case heard:
		return Unknown, nil
	case c.ctx.Err() != nil:
		return Unknown, ErrClosed
	}
	return Unknown, fmt.Errorf("looking up %s: %w", id, cmp.Or(ctx.Err(), ErrUnavailable))
}

// find reports whether any endpoint gave a clear answer, and whether one has the transaction.
// It stands apart from the retry budget, and holds no failure against an endpoint.
func (c *RPC) find(ctx context.Context, id string, taker *node) (heard, found bool) {
	// The taker is asked even if its failure has just benched it. Then come
	// the endpoints in service, then any that may have come back.
	var witnesses []*node
	for _, n := range slices.Concat([]*node{taker}, c.rotor.Usable(rotation.Call[*node]{}), c.nodes()) {
		if len(witnesses) < maxWitnesses && n != nil && !slices.Contains(witnesses, n) {
			witnesses = append(witnesses, n)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	var denied atomic.Bool
	_, found = settle.Find(ctx, witnesses, func(ctx context.Context, n *node) bool {
		heard, found := c.findAt(ctx, id, n)
		if heard {
			denied.Store(true)
		}
		return found
	})
	return denied.Load(), found
}

// findAt asks one endpoint once. Its results are those of find.
func (c *RPC) findAt(ctx context.Context, id string, n *node) (heard, found bool) {
	if c.verify(ctx, n).Class != rotation.OK {
		return false, false
	}
	for _, q := range c.dialect.Find(id) {
		found, understood, a := query(ctx, c, n, q)
		heard = heard || understood || a.Class == rotation.Missing
		if found {
			return heard, true
		}
	}
	return heard, false
}
