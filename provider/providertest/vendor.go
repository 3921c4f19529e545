package providertest

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// The faults in this file are those of vendors that answer with status 200, or that do other than they say.

// balancedKey marks a request that a load balancer has passed on, so that two which list each other make no loop.
type balancedKey struct{}

// LoadBalance makes the endpoint a load balancer. It gives each request to its own node or to that of one of
// the others, drawn from the seed. Each node has its own pool, and [Lag] on another endpoint makes that node lag.
// A request meets the other endpoint's faults, except [Down], and is counted only where it first arrived.
func LoadBalance(seed uint64, others ...*Endpoint) Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, seed))
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		pick := random.IntN(len(others) + 1)
		mu.Unlock()
		if pick < len(others) && r.Context().Value(balancedKey{}) == nil {
			next = others[pick].faults().handler
			r = r.WithContext(context.WithValue(r.Context(), balancedKey{}, true))
		}
		next.ServeHTTP(w, r)
	})
}

// ForwardThenRefuse lets the node accept each transaction, and then answers with a 429. Reads work as usual.
func ForwardThenRefuse() Fault {
	return afterSend(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		RateLimit().wrap(next).ServeHTTP(w, r)
	})
}

// Rewrite passes each result through change, and answers with what that returns. Params and result are JSON.
// Errors and the notifications of subscriptions are left as they are. Change must be safe for concurrent use.
func Rewrite(change func(method string, params, result json.RawMessage) json.RawMessage) Fault {
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		calls, _, _ := jsonrpc.ParseCalls(rewind(r))
		byID := map[string]jsonrpc.Call{}
		for _, call := range calls {
			byID[string(call.ID)] = call
		}
		rewrite := func(reply []byte) []byte {
			id, result := jsonrpc.Field(reply, "id"), jsonrpc.Field(reply, "result")
			call, ok := byID[string(id)]
			if !ok || result == nil {
				return reply
			}
			return jsonrpc.AppendResponse(nil, id, change(call.Method, call.Params, result), nil)
		}
		recorded := httptest.NewRecorder()
		next.ServeHTTP(recorded, r)
		body := recorded.Body.Bytes()
		if replies, batch := jsonrpc.Elements(body); batch {
			for i := range replies {
				replies[i] = rewrite(replies[i])
			}
			body = jsonrpc.List(replies)
		} else {
			body = rewrite(body)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(body)
	})
}

// HideLogs makes eth_getLogs answer with an empty list, as a node does whose log index is late or pruned.
func HideLogs() Fault {
	return Rewrite(func(method string, _, result json.RawMessage) json.RawMessage {
		if method == "eth_getLogs" {
			return json.RawMessage("[]")
		}
		return result
	})
}

// PruneIndex makes the node forget where its transactions are. Asked by hash, it gives null
// for a receipt and for a transaction that is mined. Its blocks and its pool are still whole.
func PruneIndex() Fault {
	return Rewrite(func(method string, _, result json.RawMessage) json.RawMessage {
		byHash := method == "eth_getTransactionReceipt" || method == "eth_getTransactionByHash"
		if byHash && !jsonrpc.IsNull(jsonrpc.Field(result, "blockHash")) {
			return json.RawMessage("null")
		}
		return result
	})
}
