package provider

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	errWrongID    = errors.New("the reply has the wrong id")
	errNullResult = errors.New("the result is null")
)

// maxPreview bounds what an error quotes of a body.
const maxPreview = 200

// interpret matches a response to the requests, whose ids count up from first.
func (c *RPC) interpret(n *node, requests []*request, first uint64, resp wire.Response, read jsonrpc.ResultReader) []answer {
	replies, err := jsonrpc.ParseReplies(resp.Body, 2*len(requests)+16, read)
	if err != nil {
		replies = nil
	}
	answers := make([]answer, len(requests))
	for i := range replies {
		reply := &replies[i]
		if id, ok := reply.Number(); ok && id-first < uint64(len(answers)) && !answers[id-first].own {
			answers[id-first] = c.judge(n, requests[id-first], reply, resp)
			answers[id-first].own = true
		}
	}
	var blanket *answer
	for i := range answers {
		if answers[i].own {
			continue
		}
		if blanket == nil {
			blanket = new(c.judgeRest(n, requests, i, answers, replies, resp))
		}
		answers[i] = *blanket
	}
	return answers
}

// judge classifies a reply that is known to be the request's.
func (c *RPC) judge(n *node, r *request, reply *jsonrpc.Reply, resp wire.Response) answer {
	a := answer{Verdict: rotation.Verdict{Class: rotation.OK}, payload: payload{result: reply.Result, value: reply.Value}, from: n}
	null := jsonrpc.IsNull(reply.Result)
	switch {
	case reply.Error != nil || resp.Status/100 != 2:
		a = c.judgeFailure(n, r, reply.Error, resp)
		a.doubt = a.doubt || !null
	case reply.Result == nil:
		a.Class, a.Err, a.doubt = rotation.Server, rpc.ErrNoResult, true
	case null && r.method.Null == dialect.NullIsFault:
		a.Class, a.Err, a.doubt = rotation.Server, errNullResult, true
	case null && r.method.Null == dialect.NullIsMissing:
		a.Class = rotation.Missing
	}
	return a
}

// judgeRest classifies what stands for the requests that got no reply of their
// own, of which the first is at index i.
func (c *RPC) judgeRest(n *node, requests []*request, i int, answers []answer, replies []jsonrpc.Reply, resp wire.Response) answer {
	missing := errWrongID
	if len(requests) > 1 {
		missing = rpc.ErrMissingBatchResponse
	}
	lost := answer{Verdict: rotation.Verdict{Class: rotation.Server, Err: missing}, from: n, doubt: true}
	if len(replies) != 1 || replies[0].Error == nil {
		if resp.Status/100 != 2 || len(replies) == 0 || len(requests) == 1 && replies[0].ID == nil {
			return c.judgeFailure(n, requests[i], nil, resp)
		}
		return lost
	}
	// One error for everything.
	reply := &replies[0]
	a := c.judge(n, requests[i], reply, resp)
	aboutCall := a.Class.Final() || a.Class.Tentative()
	switch anonymous := jsonrpc.IsNull(reply.ID); {
	case resp.Unclaimed && a.Class != rotation.RateLimit && a.Class != rotation.Quota && a.Class != rotation.Auth:
		a.Class, a.doubt = rotation.Server, true
	case resp.Unclaimed:
		a.doubt = true
	case anonymous && len(requests) == 1:
	case anonymous && aboutCall:
		a.Class, a.doubt = rotation.Unrecognized, true
	case anonymous:
	case a.Class == rotation.TooLarge && strings.Contains(strings.ToLower(reply.Error.Message), "batch"):
		// Nodes refuse a whole batch under the id of its first call.
	case a.Class == rotation.RateLimit || a.Class == rotation.Quota || a.Class == rotation.Auth || a.Class == rotation.TooLarge:
		// Gateways refuse a request under a fixed id. If it is another call's, this one may have run.
		for _, other := range answers {
			a.doubt = a.doubt || other.own
		}
	default:
		return lost
	}
	return a
}

// judgeFailure classifies an error, or a response that holds none.
func (c *RPC) judgeFailure(n *node, r *request, e *jsonrpc.Error, resp wire.Response) answer {
	j := c.dialect.Classify(dialect.Failure{Status: resp.Status, Error: e, Body: resp.Body, Method: r.name, Target: r.target})
	a := answer{Verdict: rotation.Verdict{Class: j.Class, Wait: max(j.Wait, resp.RetryAfter)}, from: n, doubt: j.Doubt, reverted: j.Reverted}
	if resp.Status/100 != 2 || e == nil {
		preview := n.redactor.Clean(string(resp.Body[:min(len(resp.Body), 64<<10)]), maxPreview)
		status := strings.TrimSpace(fmt.Sprint(resp.Status, " ", http.StatusText(resp.Status)))
		a.Err = rpc.HTTPError{StatusCode: resp.Status, Status: status, Body: []byte(preview)}
		if resp.Status/100 == 2 {
			a.Err = fmt.Errorf("not a JSON-RPC reply: %q", preview)
		}
	}
	if e != nil {
		a.Err = newNodeError(n, e, j.Class, a.Err)
	}
	return a
}
