package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway/hub"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
)

// execute answers one valid call. A result that is not nil is the answer, even beside an error.
func (r *request) execute(ctx context.Context, c *call) (json.RawMessage, error) {
	g, on, method := r.gateway, r.chain, c.Method
	switch {
	case on.dialect.Privileged(method) && !slices.Contains(g.cfg.Allowed, method):
		return nil, &refusal{noSuchMethod, fmt.Sprintf("the method %.64s is not available: it uses a node's keys or administers it; to pass it on, use --allow", method)}
	case on.dialect.Subscribes(method):
		return r.subscription(ctx, method, c.Params)
	case c.write:
		return g.write(ctx, on, method, c.Params)
	case on.client != nil:
		return on.readEthereum(ctx, method, c.Params)
	}
	return on.forward(ctx, method, c.Params)
}

func (r *request) subscription(ctx context.Context, method string, params []byte) (json.RawMessage, error) {
	switch {
	case r.socket == nil:
		return nil, &refusal{noSuchMethod, "notifications not supported: subscribe over WebSocket, at the same address"}
	case method == "eth_subscribe" && r.chain.client != nil:
		return r.subscribe(ctx, params)
	case method == "eth_unsubscribe":
		return r.socket.unsubscribe(jsonrpc.String(jsonrpc.Param(params, 0)))
	}
	return nil, &refusal{noSuchMethod, "notifications not supported: the gateway offers only eth_subscribe"}
}

func (c *chain) forward(ctx context.Context, method string, params []byte) (result json.RawMessage, err error) {
	err = c.CallContext(ctx, &result, method, provider.Params(params))
	return result, err
}

// readEthereum answers what the gateway knows or keeps itself, and forwards the rest.
func (c *chain) readEthereum(ctx context.Context, method string, params []byte) (json.RawMessage, error) {
	first := jsonrpc.Param(params, 0)
	switch method {
	case "eth_chainId":
		id, err := c.client.ChainID(ctx)
		if err != nil {
			return nil, err
		}
		return json.Marshal((*hexutil.Big)(id))
	case "eth_getLogs":
		return c.getLogs(ctx, params)
	case "eth_newFilter":
		return c.filters.addLogs(ctx, params)
	case "eth_newBlockFilter":
		return c.filters.add(ctx, hub.BlockHashes, nil)
	case "eth_newPendingTransactionFilter":
		return c.filters.add(ctx, pendingTopic(first), nil)
	case "eth_getFilterChanges":
		return c.filters.changes(ctx, jsonrpc.String(first))
	case "eth_uninstallFilter":
		return json.Marshal(c.filters.remove(jsonrpc.String(first)))
	case "eth_getFilterLogs":
		f, _ := c.filters.use(jsonrpc.String(first))
		if f.query == nil {
			return nil, errNoFilter
		}
		return c.getLogs(ctx, f.query)
	}
	return c.forward(ctx, method, params)
}

// getLogs refuses at once a range that ends past the head, as a node does. The client would wait for that block.
func (c *chain) getLogs(ctx context.Context, params []byte) (json.RawMessage, error) {
	m, _ := c.dialect.Method("eth_getLogs")
	if end := m.Target(params); end.At == dialect.AtNumber && !end.Reversed() && end.Number > c.Status().Head {
		head, err := c.client.BlockNumber(ctx)
		if err == nil && end.Number > max(head, c.Status().Head) {
			return nil, &refusal{invalidParams, "block range extends beyond current head block"}
		}
	}
	return c.forward(ctx, "eth_getLogs", params)
}
