package node

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	errWrongID    = errors.New("the reply has the wrong id")
	errNullResult = errors.New("the result is null")
)

// executionCodes are those with which nodes report that a message failed to run.
var executionCodes = []int{3, -32000, -32015}

// Preview returns the start of what an endpoint sent, fit to be quoted in an error.
func Preview(redactor *endpoint.Redactor, body []byte) string {
	const maxScanned, maxQuoted = 64 << 10, 200
	return redactor.Clean(string(body[:min(len(body), maxScanned)]), maxQuoted)
}

// classifier turns one HTTP or WebSocket response into replies, each with its class.
type classifier struct {
	dialect  *dialect.Dialect
	redactor *endpoint.Redactor
	resp     wire.Response
}

// replies matches the messages of the response to the requests, whose ids count up from firstID.
func (c classifier) replies(b call.Batch, firstID uint64) []call.Reply {
	var read jsonrpc.ResultReader
	if !b.Array {
		read = readerOf(b.Requests[0])
	}
	messages, err := jsonrpc.ParseReplies(c.resp.Body, 2*len(b.Requests)+16, read)
	if err != nil {
		messages = nil
	}
	replies := make([]call.Reply, len(b.Requests))
	matched := 0
	for i := range messages {
		id, ok := messages[i].Number()
		if at := id - firstID; ok && at < uint64(len(replies)) && replies[at].Class == "" {
			replies[at] = c.reply(b.Requests[at], &messages[i])
			matched++
		}
	}
	var unmatched call.Reply
	for i := range replies {
		if replies[i].Class != "" {
			continue
		}
		if unmatched.Class == "" {
			unmatched = c.unmatched(b, b.Requests[i], messages, matched > 0)
			unmatched.BatchWide = true
		}
		replies[i] = unmatched
	}
	return replies
}

// reply classifies a message that answers r.
func (c classifier) reply(r *call.Request, message *jsonrpc.Reply) call.Reply {
	null := jsonrpc.IsNull(message.Result)
	switch {
	case message.Error != nil || !c.statusOK():
		reply := c.failure(r, message.Error)
		reply.InDoubt = reply.InDoubt || !null // a result beside the error suggests that the call ran
		return reply
	case message.Result == nil:
		return malformed(rpc.ErrNoResult)
	case null && r.Method.Null == dialect.NullIsFault:
		return malformed(errNullResult)
	}
	if r.Method.Failure != nil {
		if e := r.Method.Failure(message.Result); e != nil {
			return c.failure(r, e)
		}
	}
	reply := call.Success(message.Result)
	reply.Decoded = call.NewDecoded(message.Value)
	if null && r.Method.Null == dialect.NullIsMissing {
		reply.Class = rotation.Missing
	} else if r.Method.Shows != nil && r.Target.At != dialect.AtPending { // some nodes give a pending block a hash
		reply.Block, reply.ShowsBlock = r.Method.Shows(message.Result)
	}
	return reply
}

// unmatched returns the reply for the requests that no message has the id of. The first of them is r.
func (c classifier) unmatched(b call.Batch, r *call.Request, messages []jsonrpc.Reply, othersMatched bool) call.Reply {
	lone := len(b.Requests) == 1
	lost := malformed(rpc.ErrMissingBatchResponse)
	if lone {
		lost = malformed(errWrongID)
	}
	if len(messages) != 1 || messages[0].Error == nil {
		if !c.statusOK() || len(messages) == 0 || lone && messages[0].ID == nil {
			return c.failure(r, nil)
		}
		return lost
	}

	// The response is a single error, which may stand for every request.
	message := &messages[0]
	reply := c.reply(r, message)
	noID := jsonrpc.IsNull(message.ID)
	aboutOneCall := reply.Class.Final() || reply.Class.Tentative()
	aboutAccount := reply.Class == rotation.RateLimit || reply.Class == rotation.Quota || reply.Class == rotation.Auth
	switch {
	case c.resp.Ambiguous && !aboutAccount:
		reply.Class, reply.InDoubt = rotation.Server, true
	case c.resp.Ambiguous:
		reply.InDoubt = true
	case noID && !lone && aboutOneCall: // there is no telling which call
		reply.Class, reply.InDoubt = rotation.Unrecognized, true
	case noID:
	case reply.Class == rotation.TooLarge && strings.Contains(strings.ToLower(message.Error.Message), "batch"):
		// Nodes refuse a whole batch under the id of its first call.
	case aboutAccount || reply.Class == rotation.TooLarge:
		// Gateways refuse a request under a fixed id. If that is another call's, this one may have run.
		reply.InDoubt = reply.InDoubt || othersMatched
	default:
		return lost
	}
	return reply
}

// failure classifies a JSON-RPC error or, if e is nil, a response that is not JSON-RPC.
func (c classifier) failure(r *call.Request, e *jsonrpc.Error) call.Reply {
	j := c.dialect.Classify(dialect.Failure{Status: c.resp.Status, Error: e, Body: c.resp.Body, Method: r.Name, Target: r.Target})
	aboutKey := j.Class == rotation.Auth || j.Class == rotation.Quota
	if aboutKey && r.Optional {
		j.Class = rotation.Unsupported
	}
	// Some nodes give a contract's reason as the whole message, and that can say anything. If the key is really refused, other calls show it.
	mayBeReason := aboutKey && r.Method.Message && c.statusOK() && e != nil && slices.Contains(executionCodes, e.Code)
	var err error
	if !c.statusOK() {
		status := strings.TrimSpace(fmt.Sprint(c.resp.Status, " ", http.StatusText(c.resp.Status)))
		err = rpc.HTTPError{StatusCode: c.resp.Status, Status: status, Body: []byte(Preview(c.redactor, c.resp.Body))}
	} else if e == nil {
		err = fmt.Errorf("not a JSON-RPC reply: %q", Preview(c.redactor, c.resp.Body))
	}
	if e != nil {
		err = call.NewNodeError(e, j.Class, err, c.redactor)
	}
	return call.Reply{
		Class: j.Class, Err: err, Wait: max(j.Wait, c.resp.RetryAfter), OfRequest: mayBeReason,
		InDoubt:  j.Doubt,
		Reverted: j.Reverted,
	}
}

func (c classifier) statusOK() bool { return c.resp.Status/100 == 2 }

// malformed is the reply for a response that no working node sends.
func malformed(err error) call.Reply {
	return call.Reply{Class: rotation.Server, Err: err, InDoubt: true}
}

// readerOf returns how to decode a result in the pass that reads its envelope, or nil.
// The checks decode the logs of a raw call too, which would otherwise take a second pass.
func readerOf(r *call.Request) jsonrpc.ResultReader {
	if r.Decode == nil && r.Method.Shape == dialect.ShapeLogs {
		return decode.LogsFormat.Fast
	}
	return r.Decode
}
