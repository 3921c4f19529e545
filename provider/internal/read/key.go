package read

import (
	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// readKey is equal for two reads if either could take the other's reply.
type readKey struct {
	name, params string
	// The rest are what the stages check a reply for.
	confirm                 call.Confirm
	typed, byRoot, packable bool
	maxReply                int64
}

func keyOf(r *call.Request) readKey {
	return readKey{
		name: r.Name, params: string(r.Params),
		confirm: r.Confirm, typed: r.Decode != nil, byRoot: r.Block != nil, packable: r.Packable != nil, maxReply: r.MaxReply,
	}
}

// namesHash reports a read of one block by its hash, whose result cannot change.
func namesHash(r *call.Request) bool {
	if r.Target.Hash == (common.Hash{}) {
		return false
	}
	block := jsonrpc.Param(r.Params, r.Method.Block-1)
	return string(jsonrpc.Field(block, "requireCanonical")) != "true" // that turns into an error after a reorg
}
