package gateway

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ethereum/go-ethereum/rpc"
	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway/hub"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// maxSubscriptions bounds those of one socket.
const maxSubscriptions = 1024

type subscription struct {
	id      string
	watcher *hub.Watcher
}

func topicOf(params []byte) (hub.Topic, error) {
	switch name, argument := jsonrpc.String(jsonrpc.Param(params, 0)), jsonrpc.Param(params, 1); name {
	case "newHeads":
		return hub.Heads, nil
	case "logs":
		return logsTopic(argument)
	case "newPendingTransactions":
		return pendingTopic(argument), nil
	default:
		return hub.Topic{}, &refusal{noSuchMethod, fmt.Sprintf("no %.40q subscription in eth namespace: there are newHeads, logs and newPendingTransactions", name)}
	}
}

func (r *request) subscribe(ctx context.Context, params []byte) (json.RawMessage, error) {
	topic, err := topicOf(params)
	if err != nil {
		return nil, err
	}
	watcher, err := r.chain.filters.hub.Watch(ctx, topic)
	if err != nil {
		return nil, err
	}
	s, sub := r.socket, &subscription{id: string(rpc.NewID()), watcher: watcher}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.subscriptions) == maxSubscriptions {
		watcher.Close()
		return nil, &refusal{serverError, fmt.Sprintf("the socket has its limit of %d subscriptions", maxSubscriptions)}
	}
	s.subscriptions[sub.id] = sub
	r.subscriptions = append(r.subscriptions, sub)
	return json.Marshal(sub.id)
}

func (s *socket) unsubscribe(id string) (json.RawMessage, error) {
	if !s.remove(id) {
		return nil, &refusal{serverError, "subscription not found"}
	}
	return json.Marshal(true)
}

func (s *socket) remove(id string) (removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.subscriptions[id]
	if sub != nil {
		delete(s.subscriptions, id)
		sub.watcher.Close()
	}
	return sub != nil
}

// notify sends a subscription's notifications until it ends. JSON-RPC cannot end one
// with an error, so unless the caller has unsubscribed, the socket is then closed.
func (s *socket) notify(sub *subscription) {
	defer s.remove(sub.id)
	for {
		select {
		case <-sub.watcher.Ready():
		case <-s.ctx.Done():
			return
		}
		items, err := sub.watcher.Take()
		if err != nil {
			if s.remove(sub.id) && s.gateway.closing.Err() == nil {
				s.log.Warn().Stringer("caller", s.conn.RemoteAddr()).Err(err).Msg("a subscription was dropped, and its WebSocket closed")
				s.close(websocket.CloseTryAgainLater, err.Error())
			}
			return
		}
		for _, item := range items {
			if s.send(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"eth_subscription","params":{"subscription":%q,"result":%s}}`, sub.id, item)) != nil {
				return
			}
		}
	}
}
