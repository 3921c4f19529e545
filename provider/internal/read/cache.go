package read

import (
	"context"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// FinalBlocks says which blocks no reorg can undo.
type FinalBlocks interface {
	// Known is the highest such block that is known, or 0. It sends nothing.
	Known() uint64
	// Refresh asks for it in the background, unless that was done lately.
	Refresh()
}

// Cache is the stage that answers from a Store. It keeps the results that are
// of a block which was named by its hash, or which is final, and that have passed every check.
type Cache struct {
	Next  call.Handler
	Store *Store
	Final FinalBlocks
	// Closed reports that the client is.
	Closed func() bool
}

// miss is a request that goes on to the next stage.
type miss struct {
	key     readKey
	seen    bool // it has been made before
	final   uint64
	version uint64
}

// Handle implements call.Handler.
func (c *Cache) Handle(ctx context.Context, b call.Batch) []call.Reply {
	if b.Endpoint != "" || !b.Any(c.mayKeep) || ctx.Err() != nil || c.Closed() {
		return c.Next.Handle(ctx, b)
	}
	var (
		replies = make([]call.Reply, len(b.Requests))
		indexes []int
		misses  []miss
	)
	for i, r := range b.Requests {
		var (
			m    miss
			kept entry
		)
		if c.mayKeep(r) {
			m.key, m.final = keyOf(r), c.Final.Known()
			kept, m.seen, m.version = c.Store.get(m.key)
		}
		if kept.result != nil {
			replies[i] = call.Success(kept.result)
			replies[i].Proven = kept.proven
		} else {
			indexes, misses = append(indexes, i), append(misses, m)
		}
	}
	if len(indexes) == 0 {
		return replies
	}
	for at, reply := range c.Next.Handle(ctx, b.Pick(indexes)) {
		replies[indexes[at]] = reply
		if r := b.Requests[indexes[at]]; misses[at].key.name != "" && isSound(r, reply) {
			c.keep(r, reply, misses[at])
		}
	}
	return replies
}

// mayKeep reports a read whose result may turn out to be one that cannot change.
func (c *Cache) mayKeep(r *call.Request) bool {
	numbered := r.Target.At == dialect.AtNumber && (r.Target.Numbered || !r.Method.Range) && c.isOld(r.Target.Number)
	return r.Method.Access == dialect.Read && (numbered || r.Method.ByHash || namesHash(r))
}

// isOld leaves out the newest blocks even if they are called final. Development nodes call every block so, and can be rolled back.
func (c *Cache) isOld(block uint64) bool {
	tip := c.Store.heads.Tip()
	return tip > recentState && block <= tip-recentState
}

// isSound leaves out what an endpoint with less data would say, and logs that nothing has confirmed.
func isSound(r *call.Request, reply call.Reply) bool {
	return reply.Class == rotation.OK && !isWeak(reply) && !reply.Excused && (reply.Proven || !r.Method.Range)
}

func (c *Cache) keep(r *call.Request, reply call.Reply, m miss) {
	block := r.Target.Number
	if r.Method.ByHash {
		block = reply.Block
	}
	switch {
	case namesHash(r):
		c.Store.add(m.key, reply, m.version)
	case r.Method.ByHash && !reply.ShowsBlock || !c.isOld(block):
	case block <= m.final && m.final > 0:
		c.Store.add(m.key, reply, m.version)
	case m.seen: // only a read that is repeated is worth the calls for the final block
		c.Final.Refresh()
	default:
		c.Store.add(m.key, call.Reply{}, m.version)
	}
}
