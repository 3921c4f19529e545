package provider

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
)

// FinalBlock returns the newest block that no reorg is expected to undo. That
// is the finalized one, by the word of two endpoints if two answer. On a chain
// that names none, it is the block 256 below the head. The result never goes down.
//
// A call that fails is an error, and does not make the chain one that names none.
func (c *Client) FinalBlock(ctx context.Context) (uint64, error) {
	head, err := c.BlockNumber(read.WithoutQuorum(ctx))
	if err != nil {
		return 0, err
	}
	return c.pipeline.final.fetch(ctx, head)
}

// finalBlocks is what a client knows of its final block. It implements read.FinalBlocks.
type finalBlocks struct {
	pipeline    *pipeline
	finality    chain.Finality
	refreshedAt atomic.Int64 // in Unix seconds
}

func (f *finalBlocks) fetch(ctx context.Context, head uint64) (uint64, error) {
	pool := f.pipeline.pool
	return f.finality.Block(ctx, directEndpoints{pipeline: f.pipeline}, head, func() bool {
		return !slices.ContainsFunc(pool.Nodes(), func(n *node.Node) bool {
			status, _ := pool.Rotor.Status(n)
			return status.Reason != ""
		})
	})
}

func (f *finalBlocks) Known() uint64 { return f.finality.Finalized() }

func (f *finalBlocks) Refresh() {
	const secondsBetween = 60
	p, last, now := f.pipeline, f.refreshedAt.Load(), time.Now().Unix()
	if p.dialect.Header != "" && now-last >= secondsBetween && f.refreshedAt.CompareAndSwap(last, now) {
		p.group.Go(func() { _, _ = f.fetch(p.group.Context(), p.heads.Tip()) }) // if it fails, less is cached
	}
}
