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

// PruneIndex makes the node forget where its transactions are. Asked by hash, it gives null
// for a receipt and for a transaction that is mined. Its blocks and its pool are still whole.
func PruneIndex() Fault {
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		calls, batch, _ := jsonrpc.ParseCalls(rewind(r))
		byHash := map[string]bool{} // by id
		for _, call := range calls {
			if call.Method == "eth_getTransactionReceipt" || call.Method == "eth_getTransactionByHash" {
				byHash[string(call.ID)] = true
			}
		}
		if len(byHash) == 0 {
			next.ServeHTTP(w, r)
			return
		}
		recorded := httptest.NewRecorder()
		next.ServeHTTP(recorded, r)
		prune := func(reply json.RawMessage) json.RawMessage {
			id := jsonrpc.Field(reply, "id")
			if byHash[string(id)] && !jsonrpc.IsNull(jsonrpc.Field(jsonrpc.Field(reply, "result"), "blockHash")) {
				return jsonrpc.AppendResponse(nil, id, []byte("null"), nil)
			}
			return reply
		}
		body := recorded.Body.Bytes()
		var replies []json.RawMessage
		if batch && json.Unmarshal(body, &replies) == nil {
			for i := range replies {
				replies[i] = prune(replies[i])
			}
			body, _ = json.Marshal(replies)
		} else {
			body = prune(body)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(body)
	})
}
