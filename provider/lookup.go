package provider

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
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
func (c *RPC) Lookup(ctx context.Context, hash common.Hash) (Outcome, error) {
	heard, found := c.find(ctx, hash, c.sent.takerOf(hash))
	switch {
	case found:
		c.sent.accepted(hash)
		return Accepted, nil
	case heard:
		return Unknown, nil
	case c.ctx.Err() != nil:
		return Unknown, ErrClosed
	}
	return Unknown, fmt.Errorf("looking up %s: %w", hash, cmp.Or(ctx.Err(), ErrUnavailable))
}

// find reports whether any endpoint gave a clear answer, and whether one has the transaction.
// It stands apart from the retry budget, and holds no failure against an endpoint.
func (c *RPC) find(ctx context.Context, hash common.Hash, taker *node) (heard, found bool) {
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
		if c.verify(ctx, n).Class != rotation.OK {
			return false
		}
		a := c.ask(ctx, n, c.dialect.Find, `["`+hash.Hex()+`"]`)
		if a.Class == rotation.Missing {
			denied.Store(true)
		}
		shown, _ := dialect.Hash(jsonrpc.Field(a.result, "hash"))
		return a.Class == rotation.OK && shown == hash && hash != common.Hash{}
	})
	return denied.Load(), found
}
