package node

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Handle makes one round trip. It ends every chain of stages.
func (n *Node) Handle(ctx context.Context, b call.Batch) []call.Reply {
	var replies []call.Reply
	if b.Any(func(r *call.Request) bool { return r.WithHead }) {
		replies = n.exchangeWithHead(ctx, b)
	} else {
		replies = n.exchange(ctx, n.transport, b)
	}
	if b.Splittable || b.Requests[0].Span > 0 {
		n.learnLimits(b, replies)
	}
	return replies
}

// Subscribe sends a subscription request on a WebSocket of its own, so that
// closing the socket ends the subscription. The socket is nil unless the reply is OK.
func (n *Node) Subscribe(ctx context.Context, r *call.Request, notify func(message []byte)) (*wire.Socket, call.Reply) {
	socket, err := wire.NewSocket(n.wireConfig, notify)
	if err != nil {
		return nil, call.Failure(err)
	}
	reply := n.exchange(ctx, socket, call.One(r))[0]
	if reply.Class != rotation.OK {
		socket.Close()
		return nil, reply
	}
	return socket, reply
}

func (n *Node) exchange(ctx context.Context, transport wire.Transport, b call.Batch) []call.Reply {
	count := uint64(len(b.Requests))
	firstID := n.lastID.Add(count) - count + 1
	limit, small := n.replyLimit(b)
	resp, v := transport.Exchange(ctx, wire.Request{
		Body:     encode(b, firstID),
		Once:     b.Once,
		MaxReply: limit,
		FirstID:  firstID,
		EndID:    firstID + count,
	})
	if !v.NotSent && !resp.NotSent {
		n.Bill.add(n.dialect, b.Requests)
	}
	if small && v.Class == rotation.TooLarge { // no working node says that much
		v.Class = rotation.Server
		n.Catches.Add(dialect.ShapeQuantity, verify.Malformed, v.Err.Error())
	}
	if v.Class != rotation.OK {
		return call.FailAll(b, v)
	}
	n.repliedAt.Store(time.Now().Unix())
	c := classifier{dialect: n.dialect, redactor: n.Redactor, resp: resp}
	if resp.NotSent {
		v = CheckFailed("opening a WebSocket", c.failure(b.Requests[0], jsonrpc.ErrorIn(resp.Body)).Verdict)
		v.NotSent = true
		return call.FailAll(b, v)
	}
	return c.replies(b, firstID)
}

// replyLimit returns the most bytes that the reply may have, or 0 for the client's limit. Small says that the methods have set it.
func (n *Node) replyLimit(b call.Batch) (limit int64, small bool) {
	// The first term leaves room for an error page.
	limit = 256<<10 + 4<<10*int64(len(b.Requests))
	if limit >= n.wireConfig.MaxReply || b.Any(func(r *call.Request) bool { return !r.Method.Small() }) {
		return b.Requests[0].MaxReply, false
	}
	return limit, true
}

// encode gives the requests ids that count up from firstID.
func encode(b call.Batch, firstID uint64) []byte {
	const envelope = 52 // about what surrounds a request's name and parameters
	size := len("[]")
	for _, r := range b.Requests {
		size += len(r.Name) + len(r.Params) + envelope
	}
	body := make([]byte, 0, size)
	if !b.Array {
		return jsonrpc.AppendRequest(body, firstID, b.Requests[0].Name, b.Requests[0].Params)
	}
	body = append(body, '[')
	for i, r := range b.Requests {
		if i > 0 {
			body = append(body, ',')
		}
		body = jsonrpc.AppendRequest(body, firstID+uint64(i), r.Name, r.Params)
	}
	return append(body, ']')
}
