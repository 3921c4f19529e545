package read

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// RequireBlock is the stage that makes sure that the endpoint has a block
// before it is asked for that block's logs. Some nodes answer with an empty list for a block that they lack.
type RequireBlock struct {
	next  call.Handler
	node  *node.Node
	heads *heads.Tracker
	known *lru.Cache[common.Hash, struct{}] // blocks that the endpoint has shown
}

// NewRequireBlock returns the stage for one endpoint.
func NewRequireBlock(next call.Handler, n *node.Node, tracker *heads.Tracker) *RequireBlock {
	const maxKnown = 64
	return &RequireBlock{next: next, node: n, heads: tracker, known: lru.NewCache[common.Hash, struct{}](maxKnown)}
}

// Handle implements call.Handler.
func (s *RequireBlock) Handle(ctx context.Context, b call.Batch) []call.Reply {
	hash := b.Requests[0].InBlock // such a request always travels alone
	if hash == nil || s.known.Contains(*hash) {
		return s.next.Handle(ctx, b)
	}
	header := dialect.Query[uint64]{Method: "eth_getBlockByHash", Params: `["` + hash.Hex() + `",false]`, Read: dialect.Quantity}
	switch _, _, reply := node.Check(ctx, s.node, header); reply.Class {
	case rotation.OK:
		s.known.Add(*hash, struct{}{})
		return s.next.Handle(ctx, b)
	case rotation.Missing:
		return []call.Reply{behind(s.heads, fmt.Errorf("it lacks block %s", hash))}
	default:
		return []call.Reply{reply}
	}
}
