package hub

import (
	"context"
	"encoding/json"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider"
)

// poolPollEvery is the pause between polls of a node's filter of pending transactions.
const poolPollEvery = 250 * time.Millisecond

// followPending tells of the transactions that enter one node's pool. It subscribes if an endpoint lets it, and otherwise polls.
// A subscription that cannot be renewed ends it, and the next run polls.
func (h *Hub) followPending(ctx context.Context, client *provider.Client, s source) error {
	topic := PendingHashes
	if s == poolTransactions {
		topic = PendingBodies
	}
	tell := func(items ...json.RawMessage) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if f := h.feeds[topic.key]; f != nil && ctx.Err() == nil {
			f.dropSlowReaders()
			f.push(items...)
		}
	}
	items := make(chan []byte)
	subscription, err := direct.Of(client).SubscribePending(ctx, s == poolTransactions, items)
	if err != nil {
		return pollPending(ctx, client, s == poolTransactions, tell)
	}
	defer subscription.Unsubscribe()
	for {
		select {
		case item := <-items:
			tell(item)
		case err := <-subscription.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pollPending leaves its filter to expire on the node.
func pollPending(ctx context.Context, client *provider.Client, full bool, tell func(...json.RawMessage)) error {
	var (
		id   json.RawMessage
		args []any
	)
	if full { // some nodes take no parameter
		args = append(args, true)
	}
	if err := client.CallContext(ctx, &id, "eth_newPendingTransactionFilter", args...); err != nil {
		return err
	}
	for background.Sleep(ctx, poolPollEvery) {
		var items []json.RawMessage
		if err := client.CallContext(ctx, &items, "eth_getFilterChanges", id); err != nil {
			return err
		}
		tell(items...)
	}
	return ctx.Err()
}
