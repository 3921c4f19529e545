package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// The codes of JSON-RPC 2.0.
const (
	parseError     = -32700
	invalidRequest = -32600
	noSuchMethod   = -32601
	invalidParams  = -32602
	internalError  = -32603
)

const (
	// writeLimit answers a write before a client gives up and sends it again; viem does at 10 s.
	writeLimit = 7500 * time.Millisecond
	// sideBySide bounds the reads of one batch that run at a time.
	sideBySide = 64
)

// call is one element of a request, and what became of it.
type call struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"` // nil for a notification
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`

	reply []byte
	write bool
	late  bool
}

// parse gives a call that is not valid its reply.
func (c *call) parse(element []byte) {
	err := jsonv2.Unmarshal(element, c)
	if kind := c.ID.Kind(); c.ID != nil && kind != '"' && kind != '0' && kind != 'n' {
		err, c.ID = errors.New("bad id"), nil
	}
	if c.Params.Kind() == 'n' { // as many clients write "none"
		c.Params = nil
	}
	if kind := c.Params.Kind(); err != nil || c.Version != "2.0" || c.Method == "" || c.Params != nil && kind != '[' && kind != '{' {
		c.reply = failure(c.ID, invalidRequest, `a request has "jsonrpc":"2.0", a method, params that are an array or object, and an id that is a string or number`, nil)
	}
}

// answer returns no reply to a request that holds only notifications.
func (g *Gateway) answer(ctx context.Context, on *chain, body []byte) (status int, reply []byte) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	elements, batch := []jsontext.Value{body}, jsontext.Value(body).Kind() == '['
	switch {
	case !jsontext.Value(body).IsValid(jsonrpc.Lenient):
		return http.StatusOK, failure(nil, parseError, "the body is not JSON", nil)
	case batch && jsonrpc.Param(body, maxBatch) != nil:
		return http.StatusOK, failure(nil, invalidRequest, fmt.Sprintf("the batch is over the limit of %d calls: nothing of it was sent", maxBatch), nil)
	case batch:
		_ = jsonv2.Unmarshal(body, &elements, jsonrpc.Lenient)
		if len(elements) == 0 {
			return http.StatusOK, failure(nil, invalidRequest, "the batch is empty", nil)
		}
	}
	calls := make([]call, len(elements))
	for i := range calls {
		c := &calls[i]
		c.parse(elements[i])
		c.write = c.reply == nil && on.isWrite(c.Method)
	}
	g.run(ctx, on, calls)

	status = http.StatusRequestTimeout
	var replies [][]byte
	for _, c := range calls {
		if c.reply != nil {
			replies = append(replies, c.reply)
		}
		if !c.late {
			status = http.StatusOK
		}
	}
	if len(replies) == 0 {
		return status, nil
	} else if !batch {
		return status, replies[0]
	}
	return status, slices.Concat([]byte("["), bytes.Join(replies, []byte(",")), []byte("]"))
}

func (c *chain) isWrite(method string) bool {
	m, _ := c.dialect.Method(method)
	return m.Access == dialect.Write && !c.IsRead(method)
}

// run makes each call on its own. Writes go one after another, so that nonces keep their order.
func (g *Gateway) run(ctx context.Context, on *chain, calls []call) {
	limit := cmp.Or(g.cfg.Timeout, on.Plan.Timeouts.Call)
	for _, c := range calls {
		if c.write {
			limit = writeLimit
			break
		} else if c.reply == nil {
			if m, _ := on.dialect.Method(c.Method); m.Heavy {
				limit = cmp.Or(g.cfg.Timeout, on.Plan.Timeouts.HeavyCall)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if len(calls) == 1 {
		g.one(ctx, on, &calls[0])
		return
	}
	var all errgroup.Group
	all.SetLimit(sideBySide)
	all.Go(func() error {
		for i := range calls {
			if calls[i].write {
				g.one(ctx, on, &calls[i])
			}
		}
		return nil
	})
	for i := range calls {
		if !calls[i].write {
			all.Go(func() error { g.one(ctx, on, &calls[i]); return nil })
		}
	}
	_ = all.Wait()
}

func (g *Gateway) one(ctx context.Context, on *chain, c *call) {
	if c.reply != nil {
		return
	}
	var (
		method = c.Method
		result json.RawMessage
		err    error
	)
	switch own := on.filters.handler(method, c.Params); {
	case on.dialect.Privileged(method) && !slices.Contains(g.cfg.Allowed, method):
		err = &refusal{noSuchMethod, fmt.Sprintf("the method %.64s is not available: it uses a node's keys or administers it; to pass it on, use --allow", method)}
	case on.dialect.Subscribes(method):
		err = &refusal{noSuchMethod, "notifications not supported: the gateway speaks HTTP only"}
	case own != nil:
		result, err = own(ctx)
	case c.write:
		result, err = g.writes.send(ctx, on, method, c.Params)
	default:
		err = on.CallContext(ctx, &result, method, provider.Params(c.Params))
	}
	c.late = !c.write && errors.Is(err, context.DeadlineExceeded)
	switch {
	case c.ID == nil:
	case result != nil:
		c.reply = jsonrpc.AppendResponse(make([]byte, 0, len(result)+len(c.ID)+40), c.ID, result, nil)
	default:
		c.reply = reflected(c.ID, err)
	}
}

// refusal is an error of the gateway's own.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return r.message }

// details is the data of an error that is not a node's answer.
type details struct {
	Class   provider.Class   `json:"class"`
	Outcome provider.Outcome `json:"outcome,omitzero"`
	Hash    string           `json:"hash,omitzero"`
	Cause   string           `json:"cause,omitzero"`
	Data    jsontext.Value   `json:"data,omitzero"` // the node's
}

func failure(id []byte, code int, message string, data []byte) []byte {
	return jsonrpc.AppendResponse(nil, id, nil, &jsonrpc.Error{Code: code, Message: message, Data: data})
}

func reflected(id []byte, err error) []byte {
	if own, ok := errors.AsType[*refusal](err); ok {
		return failure(id, own.code, own.message, nil)
	}
	said := jsonrpc.Error{Code: internalError}
	node, fromNode := errors.AsType[interface {
		error
		json.Marshaler
	}](err)
	if fromNode {
		object, _ := node.MarshalJSON()
		_ = jsonv2.Unmarshal(object, &said, jsonrpc.Lenient)
	}
	d := details{Class: provider.ClassOf(err), Data: said.Data}
	write, wrote := errors.AsType[*provider.WriteError](err)
	_, gaveUp := errors.AsType[*rotation.Error](err)
	switch {
	case wrote:
		d.Outcome, d.Hash = write.Outcome, write.ID
		// Clients know a refusal by the node's words, and would take those of a doubt ("nonce too low") for one.
		if write.Outcome == provider.Unknown {
			said = jsonrpc.Error{Code: internalError, Message: "the outcome is unknown: look the transaction up, and do not sign it again"}
			d.Cause = write.Err.Error()
		} else if write.Outcome != provider.Rejected || !fromNode {
			said.Message = err.Error()
		}
	case fromNode && !gaveUp:
		return failure(id, said.Code, said.Message, said.Data)
	default:
		said.Message = err.Error()
	}
	data, _ := jsonv2.Marshal(d, jsonrpc.Lenient)
	return failure(id, said.Code, said.Message, data)
}
