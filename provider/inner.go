package provider

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// newInner builds go-ethereum's own clients on top of c. Only their HTTP
// transport carries the caller's context in, and Go errors out.
func newInner(c *RPC) (*ethclient.Client, error) {
	client, err := rpc.DialOptions(context.Background(), "http://rpcrotor", rpc.WithHTTPClient(c.HTTPClient()))
	return ethclient.NewClient(client), err
}

// HTTPClient returns a client that answers any JSON-RPC POST from the endpoints,
// whatever its URL. Give it to an SDK, and turn that SDK's own retries off.
// A node's answer comes as JSON-RPC. Any other failure, and that of a write, comes
// as the request's error, for [ClassOf] and [OutcomeOf].
func (c *RPC) HTTPClient() *http.Client { return &http.Client{Transport: innerTransport{c}} }

// replayKey carries a result that has already come, for ethclient to decode as the answer to its next call.
type replayKey struct{}

// bare removes the wrapping that the inner client's HTTP layer puts on our errors.
func bare[T any](result T, err error) (T, error) {
	if wrapped, ok := err.(*url.Error); ok { //nolint:errorlint // it is outermost
		return result, wrapped.Err
	}
	return result, err
}

// innerTransport answers the inner clients from dispatch. It opens no connection.
type innerTransport struct{ client *RPC }

func (t innerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body == nil {
		return nil, errors.New("rpcrotor: this client takes only JSON-RPC by POST")
	}
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	calls, batch, err := jsonrpc.ParseCalls(body)
	if err != nil {
		return nil, err
	}
	p := parcel{requests: make([]*request, len(calls)), batch: batch}
	for i, call := range calls {
		p.requests[i] = t.client.newRequest(call.Method, call.Params)
	}
	var responses []response
	if result, ok := req.Context().Value(replayKey{}).([]byte); ok && !batch {
		responses = []response{resultOf(result)}
	} else {
		responses, err = t.client.dispatch(req.Context(), p)
	}
	// A Go error leaves the elements of a batch untouched, so it will not do for writes that left.
	if _, wrote := errors.AsType[*WriteError](err); batch && err != nil && (!wrote || OutcomeOf(err) == NotSent) {
		return nil, err
	}
	for i := range responses {
		if responses[i].result != nil && OutcomeOf(responses[i].err) == Rejected {
			responses[i].err = nil // an SDK looks for that refusal in the result
		}
	}
	if !batch && responses[0].err != nil && !isAnswer(responses[0].err) {
		return nil, responses[0].err
	}
	var out []byte
	for i, resp := range responses {
		out = jsonrpc.AppendResponse(append(out, ','), calls[i].ID, resp.result, wireError(resp.err))
	}
	if out[0] = ' '; batch {
		out[0] = '['
		out = append(out, ']')
	}
	return &http.Response{Status: "200 OK", StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, ContentLength: int64(len(out)), Body: io.NopCloser(bytes.NewReader(out)), Request: req}, nil
}

// isAnswer reports a node's error that is returned as it came.
func isAnswer(err error) bool {
	_, bare := err.(*nodeError) //nolint:errorlint // a wrapped one is not
	return bare
}

// note carries an error's class and outcome through a batch of the inner
// rpc.Client, whose elements can hold only JSON-RPC errors.
type note struct {
	// Voucher shows that this process wrote the note, and not an endpoint.
	Voucher  string      `json:"voucher"`
	Class    Class       `json:"class"`
	Outcome  Outcome     `json:"outcome,omitzero"`
	Hash     common.Hash `json:"hash,omitzero"`
	Endpoint string      `json:"endpoint,omitzero"`
	Data     any         `json:"data,omitzero"` // the node's
}

var voucher = rand.Text()

func wireError(err error) *jsonrpc.Error {
	if err == nil {
		return nil
	}
	if isAnswer(err) {
		node, _ := errors.AsType[*nodeError](err)
		return &jsonrpc.Error{Code: node.code, Message: node.message, Data: node.whole.Data}
	}
	e := &jsonrpc.Error{Code: -32603, Message: err.Error()}
	if node, ok := errors.AsType[*nodeError](err); ok {
		e.Code = node.code
	}
	n := note{Voucher: voucher, Class: ClassOf(err), Data: dataOf(err)}
	if write, ok := errors.AsType[*WriteError](err); ok {
		n.Outcome, n.Hash, n.Endpoint = write.Outcome, write.Hash, write.Endpoint
	}
	e.Data, _ = json.Marshal(n) // its Data was decoded from JSON
	return e
}

func noteIn(err error) (note, bool) {
	fields, _ := dataOf(err).(map[string]any)
	if fields["voucher"] != voucher {
		return note{}, false
	}
	class, _ := fields["class"].(string)
	outcome, _ := fields["outcome"].(string)
	return note{Class: Class(class), Outcome: Outcome(outcome)}, true
}
