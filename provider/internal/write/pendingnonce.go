package write

import (
	"context"
	"strconv"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// PendingNonce is the stage of a read that moves an endpoint's pending nonce
// past the nonces which another endpoint has just accepted from this client.
type PendingNonce struct {
	Next    call.Handler
	Node    *node.Node
	History *History
}

// Handle implements call.Handler.
func (s *PendingNonce) Handle(ctx context.Context, b call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, b)
	for i, r := range b.Requests {
		account, ok := pendingNonceAccount(r)
		if !ok || replies[i].Class != rotation.OK {
			continue
		}
		if reported, ok := dialect.Quantity(replies[i].Result); ok {
			replies[i].Result = []byte(strconv.Quote(hexutil.EncodeUint64(s.firstUnused(account, reported))))
		}
	}
	return replies
}

func (s *PendingNonce) firstUnused(account common.Address, reported uint64) uint64 {
	for nonce := reported; ; nonce++ {
		recipient := s.History.latestRecipient(account, maxRemembered, func(used uint64) bool { return used == nonce })
		// A node that reports a nonce which it took itself has dropped that transaction.
		// It may still hold later ones, behind the gap.
		dropped := recipient == s.Node && nonce == reported
		if recipient == nil || dropped {
			return nonce
		}
	}
}

// pendingNonceAccount returns the account whose pending nonce a request reads, if it reads one.
func pendingNonceAccount(r *call.Request) (account common.Address, ok bool) {
	if !r.Method.Nonce || r.Target.At != dialect.AtPending {
		return account, false
	}
	err := account.UnmarshalJSON(jsonrpc.Param(r.Params, 0))
	return account, err == nil
}
