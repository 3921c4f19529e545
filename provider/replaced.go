package provider

import (
	"context"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/settle"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Replaced reports proof that none of the transactions, which share a sender and
// a nonce, can ever be mined: one endpoint shows the nonce used at a final block
// and has a receipt for none of them, and no other that answers in time has one.
func (c *Client) Replaced(ctx context.Context, sender common.Address, nonce uint64, hashes ...common.Hash) (bool, error) {
	final, err := c.FinalBlock(ctx)
	if err != nil {
		return false, err
	}
	type testimony struct{ proves, denies bool }
	witnesses := c.rotor.Usable(rotation.Call[*node]{Rank: new(view).rank})
	asking, cancel := context.WithTimeout(ctx, 2*settle.Window)
	defer cancel()
	all, _ := inParallel(asking, min(len(witnesses), maxWitnesses), func(ctx context.Context, i int) (t testimony, _ error) {
		ask := func(method string, args ...any) response {
			r, _ := c.prepare(nil, method, args)
			responses, _ := c.read(ctx, parcel{requests: []*request{r}}, witnesses[i])
			return responses[0]
		}
		// The nonce first: a receipt that is missing after that cannot be on its way.
		used, _ := dialect.Quantity(ask("eth_getTransactionCount", sender, hexutil.Uint64(final)).result)
		t.proves = used > nonce
		for _, hash := range hashes {
			receipt := ask("eth_getTransactionReceipt", hash)
			t.proves, t.denies = t.proves && receipt.err == nil, t.denies || receipt.err == nil && !jsonrpc.IsNull(receipt.result)
		}
		return t, nil
	})
	return slices.Contains(all, testimony{proves: true}) && !slices.ContainsFunc(all, func(t testimony) bool { return t.denies }), ctx.Err()
}
