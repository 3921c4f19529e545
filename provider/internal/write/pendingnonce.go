package write

import (
	"context"
	"slices"
	"strconv"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// PendingNonce is the stage of a read that moves an endpoint's pending nonce
// past the nonces which another endpoint, or another node behind the same URL, has just accepted from this client.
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
			replies[i].Result = []byte(strconv.Quote(hexutil.EncodeUint64(s.firstUnused(ctx, account, reported))))
		}
	}
	return replies
}

func (s *PendingNonce) firstUnused(ctx context.Context, account common.Address, reported uint64) uint64 {
	for nonce := reported; ; nonce++ {
		sent, ok := s.History.latestSent(account, maxRemembered, func(used uint64) bool { return used == nonce })
		// A node that reports a nonce which it took itself may have dropped that
		// transaction. It can still hold later ones, behind the gap.
		if !ok || sent.recipient == s.Node && nonce == reported && s.dropped(ctx, sent.hash) {
			return nonce
		}
	}
}

// dropped reports that the endpoint keeps denying a transaction. Behind a load balancer, only one of its nodes may have it.
func (s *PendingNonce) dropped(ctx context.Context, hash common.Hash) bool {
	const together, rounds = 4, 4
	find := dialect.Ethereum.Find(hash.Hex())[0]
	for range rounds {
		found, _ := background.Map(ctx, slices.Repeat([]dialect.Query[bool]{find}, together), func(ctx context.Context, q dialect.Query[bool]) (bool, error) {
			has, _, _ := node.Check(ctx, s.Node, q)
			return has, nil
		})
		if slices.Contains(found, true) {
			return false
		}
	}
	s.History.forget(hash)
	return true
}

// pendingNonceAccount returns the account whose pending nonce a request reads, if it reads one.
func pendingNonceAccount(r *call.Request) (account common.Address, ok bool) {
	if !r.Method.Nonce || r.Target.At != dialect.AtPending {
		return account, false
	}
	err := account.UnmarshalJSON(jsonrpc.Param(r.Params, 0))
	return account, err == nil
}
