package node

import (
	"context"
	"errors"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// MaxChainName bounds the name of a chain.
const MaxChainName = 64

// longAbsence is the silence after which the server may have been swapped, though no connection was lost.
const longAbsence = time.Minute

// identity is the chain that an endpoint said it serves.
type identity struct {
	chain       string
	disconnects uint64 // the node's count when it was asked
}

// Chain returns the chain that the endpoint last named, and whether it has
// answered at all. The name is empty for a private relay that does not say.
func (n *Node) Chain() (name string, answered bool) {
	if id := n.identity.Load(); id != nil {
		return id.chain, true
	}
	return "", false
}

// Identified reports whether Chain can still be relied on: no connection has
// been lost since, and the endpoint has not been silent for long.
func (n *Node) Identified() bool {
	return n.ConnectedSinceIdentified() && since(n.repliedAt.Load()) < longAbsence
}

// ConnectedSinceIdentified reports that no connection has been lost since the endpoint named its chain.
func (n *Node) ConnectedSinceIdentified() bool {
	id := n.identity.Load()
	return id != nil && id.disconnects == n.Disconnects()
}

// Identify asks the endpoint which chain it serves, and keeps the answer for Chain.
func (n *Node) Identify(ctx context.Context) rotation.Verdict {
	ctx, cancel := context.WithTimeout(ctx, n.Timeouts.Attempt)
	defer cancel()
	id := &identity{disconnects: n.Disconnects()}
	name, named, reply := Check(ctx, n, n.dialect.Identity)
	if named {
		id.chain = text.Clean(name, MaxChainName)
	}
	refused := reply.Class.Final() || reply.Class.Tentative() || reply.Class == rotation.Unsupported
	switch {
	case reply.Class == rotation.OK && id.chain != "":
	case refused && n.WriteOnly: // a relay may take nothing but sends, which name their chain themselves
	case reply.Class == rotation.OK:
		return rotation.Verdict{Class: rotation.Server, Err: errors.New("its reply does not name a chain")}
	default:
		return CheckFailed(n.dialect.Identity.Method, reply.Verdict)
	}
	n.identity.Store(id)
	return rotation.Verdict{Class: rotation.OK}
}
