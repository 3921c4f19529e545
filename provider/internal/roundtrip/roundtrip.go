// Package roundtrip puts an http.RoundTripper in front of the pipeline, so that
// go-ethereum's clients and other SDKs can use it. It opens no connection.
package roundtrip

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// Transport answers any JSON-RPC POST through Send.
type Transport struct {
	Dialect *dialect.Dialect
	// Send returns a reply for each request, and an error if the batch failed as a whole.
	Send func(context.Context, call.Batch) ([]call.Reply, error)
}

type replayKey struct{}

// WithReplay makes Transport answer a lone call with a result that has already
// come. That is the only way to have ethclient decode a block or a transaction.
func WithReplay(ctx context.Context, result []byte) context.Context {
	return context.WithValue(ctx, replayKey{}, result)
}

// Unwrap removes the *url.Error that http.Client puts around an error of Transport.
func Unwrap[T any](result T, err error) (T, error) {
	if wrapped, ok := err.(*url.Error); ok { //nolint:errorlint // it is outermost
		return result, wrapped.Err
	}
	return result, err
}

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body == nil {
		return nil, errors.New("rpcrotor: this client takes only JSON-RPC by POST")
	}
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	calls, array, err := jsonrpc.ParseCalls(body)
	if err != nil {
		return nil, err
	}
	replies, err := t.answer(req.Context(), calls, array)
	if err != nil {
		return nil, err
	}
	out := encode(calls, replies, array)
	return &http.Response{
		Status:        "200 OK",
		StatusCode:    http.StatusOK,
		Header:        http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(out)),
		Body:          io.NopCloser(bytes.NewReader(out)),
		Request:       req,
	}, nil
}

// answer returns the replies to send as JSON-RPC, or the failure to return as a Go error.
func (t Transport) answer(ctx context.Context, calls []jsonrpc.Call, array bool) ([]call.Reply, error) {
	if result, ok := ctx.Value(replayKey{}).([]byte); ok && !array {
		return []call.Reply{call.Success(result)}, nil
	}
	b := call.Batch{Requests: make([]*call.Request, len(calls)), Array: array}
	for i, c := range calls {
		b.Requests[i] = call.NewRequest(t.Dialect, c.Method, c.Params)
	}
	replies, err := t.Send(ctx, b)
	// A Go error leaves the elements of a batch untouched, so writes that left would get no outcome of their own.
	_, holdsWrite := errors.AsType[*call.WriteError](err)
	if array && err != nil && (!holdsWrite || call.OutcomeOf(err) == call.NotSent) {
		return nil, err
	}
	for i, reply := range replies {
		if reply.Result != nil && call.OutcomeOf(reply.Err) == call.Rejected {
			replies[i].Err = nil // the refusal came as a result, and an SDK looks for it there
		}
	}
	if !array && replies[0].Err != nil && !call.IsAnswer(replies[0].Err) {
		return nil, replies[0].Err
	}
	return replies, nil
}

func encode(calls []jsonrpc.Call, replies []call.Reply, array bool) []byte {
	messages := make([][]byte, len(replies))
	for i, reply := range replies {
		messages[i] = jsonrpc.AppendResponse(nil, calls[i].ID, reply.Result, call.ToJSONRPC(reply.Err))
	}
	if !array {
		return messages[0]
	}
	return jsonrpc.List(messages)
}
