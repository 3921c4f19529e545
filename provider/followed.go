package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"
	jsonv2 "github.com/go-json-experiment/json"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// followed is the chain as the follower reads it.
type followed struct {
	*RPC
	failed atomic.Pointer[node] // that of the last stream
}

func parseBlock(result []byte) (*follow.Block, error) {
	if jsonrpc.IsNull(result) {
		return nil, ethereum.NotFound
	}
	var b struct {
		Number       hexutil.Uint64 `json:"number"`
		Hash         common.Hash    `json:"hash"`
		Parent       common.Hash    `json:"parentHash"`
		Transactions []common.Hash  `json:"transactions"`
	}
	if err := jsonv2.Unmarshal(result, &b, tolerant); err != nil || b.Hash == (common.Hash{}) {
		return nil, errors.New("a block has no valid number, hash or list of transactions")
	}
	return &follow.Block{Number: uint64(b.Number), Hash: b.Hash, Parent: b.Parent, Transactions: b.Transactions, JSON: result}, nil
}

// block reads a block with the hashes of its transactions.
func (c *RPC) block(ctx context.Context, method, which string) (*follow.Block, error) {
	var result json.RawMessage
	if err := c.CallContext(ctx, &result, method, which, false); err != nil {
		return nil, err
	}
	return parseBlock(result)
}

func (f *followed) Pace() time.Duration { return f.heads.Pace() }

func (f *followed) Latest(ctx context.Context) (*follow.Block, error) {
	return f.block(ctx, "eth_getBlockByNumber", "latest")
}

func (f *followed) ByHash(ctx context.Context, hash common.Hash) (*follow.Block, error) {
	b, err := f.block(ctx, "eth_getBlockByHash", hash.Hex())
	if err == nil && b.Hash != hash {
		return nil, fmt.Errorf("block %s came in place of %s", b.Hash, hash)
	}
	return b, err
}

func (f *followed) ByNumber(ctx context.Context, from, to uint64) ([]*follow.Block, error) {
	// Singly, as a node may refuse a batch in words that only a caller can make sense of.
	return inParallel(ctx, int(to-from+1), func(ctx context.Context, i int) (*follow.Block, error) {
		number := from + uint64(i)
		b, err := f.block(ctx, "eth_getBlockByNumber", hexutil.EncodeUint64(number))
		if err == nil && b.Number != number {
			return nil, fmt.Errorf("block %d came in place of %d", b.Number, number)
		}
		return b, err
	})
}

// Listen gives the subscription a socket of its own, so that closing that ends it.
func (f *followed) Listen(ctx context.Context, heard func(*follow.Block) bool) {
	call := rotation.Call[*node]{Kind: "eth_subscribe", Mode: rotation.Repeat, FailFast: true, Rank: func(n *node) rotation.Rank {
		switch {
		case n.spec.WriteOnly || !endpoint.IsWebSocket(n.way.URL):
			return rotation.Ineligible
		case n == f.failed.Load():
			return rotation.LastResort
		}
		return freshFirst(n)
	}}
	if len(f.rotor.Usable(call)) == 0 {
		return
	}
	var from *node
	socket, err := rotation.Do(ctx, f.rotor, call, func(ctx context.Context, n *node) (*wire.Socket, rotation.Verdict) {
		from = n
		return f.subscribe(ctx, n, heard)
	})
	if err != nil {
		return
	}
	defer socket.Close()
	retired := time.NewTicker(time.Second)
	defer retired.Stop()
	for open := true; open; {
		select {
		case <-retired.C:
			open = slices.Contains(f.nodes(), from)
		case <-socket.Broken():
			open = false
		case <-ctx.Done():
			open = false
		}
	}
	if cause := context.Cause(ctx); cause == nil || errors.Is(cause, follow.ErrStalled) {
		f.failed.Store(from)
		f.cfg.logger.Warn().Str("endpoint", from.label).Bool("stalled", cause != nil).Msg("subscription is lost")
	}
}

func (f *followed) subscribe(ctx context.Context, n *node, heard func(*follow.Block) bool) (*wire.Socket, rotation.Verdict) {
	if v := f.verify(ctx, n); v.Class != rotation.OK {
		return nil, v
	}
	socket, err := wire.NewSocket(n.way, func(message []byte) {
		b, err := parseBlock(jsonrpc.Field(jsonrpc.Field(message, "params"), "result"))
		if err != nil {
			return
		}
		if b.Transactions = nil; heard(b) { // a head need not list them truly
			f.heads.Holds(&n.head, b.Number)
			f.heads.Served(&n.head, b.Number)
		}
	})
	if err != nil {
		return nil, rotation.Verdict{Class: rotation.Local, Err: err}
	}
	a := f.exchange(ctx, n, parcel{requests: []*request{f.newRequest("eth_subscribe", []byte(`["newHeads"]`))}, via: socket})[0]
	if a.Class != rotation.OK {
		socket.Close()
		if _, refused := errors.AsType[rpc.Error](a.Err); refused && (a.Class.Final() || a.Class.Tentative()) {
			a.Class = rotation.Unsupported
		}
	}
	return socket, a.Verdict
}
