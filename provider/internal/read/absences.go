package read

import (
	"fmt"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// absentFor is how long a transaction that no endpoint had counts as too new to have been pruned.
const absentFor = time.Minute

// absences is the part of Retry that decides how many endpoints must confirm a null. Nodes that have
// pruned their history say null too, so all are asked. But a caller who polls for a receipt should
// not pay that each time: once none has had it, it can only be mined in a block that all of them keep.
type absences struct {
	once  sync.Once
	since *lru.Cache[common.Hash, time.Time] // when every endpoint lacked the transaction
}

// null is one endpoint's null for a request of a batch.
type null struct {
	request int
	from    *node.Node
	head    uint64 // that it was known to have when it was asked
}

func (a *absences) recent() *lru.Cache[common.Hash, time.Time] {
	const remembered = 16384
	a.once.Do(func() { a.since = lru.NewCache[common.Hash, time.Time](remembered) })
	return a.since
}

// worthAskingAll reports a request whose null may only mean that an endpoint has pruned the answer.
func (a *absences) worthAskingAll(r *call.Request, tip uint64) bool {
	switch {
	case r.Method.Null != dialect.NullIsMissing:
		return false
	case r.Method.ByHash:
		at, _ := a.recent().Get(txHashIn(r))
		return time.Since(at) > absentFor
	}
	return r.Target.At == dialect.AtOther || r.Target.At == dialect.AtNumber && r.Target.Number <= tip
}

// record notes the transactions that nobody had, and catches the endpoints that lacked one which they should have had.
func (a *absences) record(b call.Batch, replies []call.Reply, nulls []null, allAnswered bool) {
	// An index can be this many blocks late without fault.
	const margin = 8
	for _, n := range nulls {
		r, reply := b.Requests[n.request], replies[n.request]
		switch {
		case reply.Class == rotation.Missing && r.Method.ByHash && b.Endpoint == "" && allAnswered && a.worthAskingAll(r, 0):
			a.recent().Add(txHashIn(r), time.Now())
		case reply.Class == rotation.OK && reply.ShowsBlock && reply.Block+margin <= n.head && !n.from.Head.Unsteady():
			n.from.Catches.Add(r.Method.Shape, verify.MissingHistory, fmt.Sprintf("%s gave null for what is in block %d", r.Name, reply.Block))
		}
	}
}
