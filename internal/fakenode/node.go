// Package fakenode is a scripted JSON-RPC endpoint, for the tests and
// benchmarks that need replies no real node gives, or a clock that they control.
package fakenode

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Node answers the few methods that the client itself needs. A balance is the
// account's last 8 bytes shifted left by 64, plus the block that it was read
// at, so that an answer shows both whose it is and how fresh.
type Node struct {
	Chain atomic.Uint64
	Head  atomic.Uint64
	// Speaks is its family. Set it before the first request.
	Speaks *dialect.Dialect
	// LogPerBlock gives each block one log. Set it before the first request.
	LogPerBlock bool

	mu      sync.Mutex
	scripts map[string]Script
	calls   map[string]int
	pool    map[string]bool
}

// Script answers a request in the node's place.
type Script func(w http.ResponseWriter, r *Request)

// Request is what arrived.
type Request struct {
	*http.Request
	Calls []jsonrpc.Call
	Batch bool
	Node  *Node
}

// Any stands for every method that has no script of its own.
const Any = "*"

// New returns a node of chain 1337 at block 100.
func New() *Node {
	n := &Node{Speaks: dialect.Ethereum, scripts: map[string]Script{}, calls: map[string]int{}, pool: map[string]bool{}}
	n.Chain.Store(1337)
	n.Head.Store(100)
	return n
}

// On sets the script for requests whose first call is of the method; nil removes it.
func (n *Node) On(method string, s Script) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.scripts[method] = s
}

// Calls counts the calls of a method that have arrived whole, or of Any.
func (n *Node) Calls(method string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.calls[method]
}

func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	calls, batch, err := jsonrpc.ParseCalls(body)
	if err != nil || len(calls) == 0 {
		http.Error(w, "bad request", http.StatusBadRequest)
		return
	}
	n.mu.Lock()
	for _, call := range calls {
		n.calls[call.Method]++
		n.calls[Any]++
	}
	// The client may put a request for the head in front of a read, and a script is about that read.
	withHead := len(calls) > 1 && calls[0].Method == n.Speaks.Head.Method && calls[1].Method != calls[0].Method
	script := n.scripts[calls[0].Method]
	if withHead {
		script = n.scripts[calls[1].Method]
	}
	if withHead && script != nil {
		script = afterHead(script)
	}
	if script == nil {
		script = n.scripts[Any]
	}
	n.mu.Unlock()
	if script == nil {
		script = Answer
	}
	script(w, &Request{r, calls, batch, n})
}

// afterHead answers a request's first call itself, and has the script answer the rest.
func afterHead(script Script) Script {
	return func(w http.ResponseWriter, r *Request) {
		head := (&Request{Calls: r.Calls[:1], Node: r.Node}).Replies()
		rest := httptest.NewRecorder()
		script(rest, &Request{r.Request, r.Calls[1:], len(r.Calls) > 2, r.Node})
		body := rest.Body.Bytes()
		if elements, isList := jsonrpc.Elements(body); isList {
			body = bytes.Join(elements, []byte(","))
		} else if rest.Code != http.StatusOK || jsonrpc.IsNull(jsonrpc.Field(body, "id")) {
			maps.Copy(w.Header(), rest.Header())
			w.WriteHeader(rest.Code)
			_, _ = w.Write(body)
			return
		}
		r.Send(w, append(head, string(body)))
	}
}

// Answer is the node's own behaviour.
func Answer(w http.ResponseWriter, r *Request) { r.Send(w, r.Replies()) }

// Replies runs the request's calls.
func (r *Request) Replies() []string {
	replies := make([]string, len(r.Calls))
	for i, call := range r.Calls {
		if r.Node.lacksState(call) {
			replies[i] = string(jsonrpc.AppendResponse(nil, call.ID, nil, &jsonrpc.Error{Code: -32000, Message: "header not found"}))
		} else if result := r.Node.result(call); result != "" {
			replies[i] = string(jsonrpc.AppendResponse(nil, call.ID, []byte(result), nil))
		} else {
			replies[i] = string(jsonrpc.AppendResponse(nil, call.ID, nil, &jsonrpc.Error{Code: -32601, Message: "method not found"}))
		}
	}
	return replies
}

// Send writes replies in the shape of the request.
func (r *Request) Send(w http.ResponseWriter, replies []string) {
	body := strings.Join(replies, ",")
	if r.Batch {
		body = "[" + body + "]"
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

func (n *Node) lacksState(call jsonrpc.Call) bool {
	m, _ := n.Speaks.Method(call.Method)
	at := m.Target(call.Params)
	return call.Method == "eth_getBalance" && at.At == dialect.AtNumber && at.Number > n.Head.Load()
}

func (n *Node) result(call jsonrpc.Call) string {
	m, listed := n.Speaks.Method(call.Method)
	if !listed {
		return ""
	}
	head, first := n.Head.Load(), jsonrpc.Param(call.Params, 0)
	if at := m.Target(call.Params); at.At == dialect.AtNumber && at.Number <= head {
		head = at.Number
	} else if at.At == dialect.AtNumber && m.Null == dialect.NullIsMissing {
		return "null"
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch call.Method {
	case "eth_chainId":
		return fmt.Sprintf(`"%#x"`, n.Chain.Load())
	case "eth_blockNumber":
		return fmt.Sprintf(`"%#x"`, head)
	case "eth_getBlockByNumber":
		return fmt.Sprintf(`{"hash":"%#064x","parentHash":"%#064x","number":"%#x","timestamp":"%#x"}`, head+1, head, head, time.Now().Unix())
	case "eth_getBalance":
		account := strings.TrimPrefix(jsonrpc.String(first), "0x")
		return `"0x` + strings.TrimLeft(fmt.Sprintf("%s%016x", account[max(len(account)-16, 0):], head), "0") + `"`
	case "eth_sendRawTransaction", "sendTransaction", "broadcast_tx_sync":
		id := m.SignedIn(call.Params).ID
		n.pool[id] = true
		return string(m.Write.Result(id))
	case "eth_getTransactionByHash":
		if hash, _ := dialect.Hash(first); n.pool[hash.Hex()] {
			return `{"blockHash":null,"hash":"` + hash.Hex() + `"}`
		}
		return "null"
	case "eth_getTransactionReceipt":
		return "null"
	case "eth_getLogs":
		if from := m.Target(call.Params); n.LogPerBlock && from.Numbered {
			return string(LogsOf(from.First, head))
		}
		return "[]"
	}
	return n.foreign(call, head)
}

// LogsOf returns a list with one log for each block of a range.
func LogsOf(from, to uint64) []byte {
	var logs [][]byte
	for block := from; block <= to; block++ {
		const format = `{"address":"0x%040x","topics":[],"data":"0x","blockNumber":"%#x","blockHash":"%#064x","transactionHash":"%#064[3]x"}`
		logs = append(logs, fmt.Appendf(nil, format, 1, block, block+1))
	}
	return jsonrpc.List(logs)
}

// foreign answers as Solana and CometBFT do. The caller holds mu.
func (n *Node) foreign(call jsonrpc.Call, head uint64) string {
	switch call.Method {
	case "getGenesisHash":
		return fmt.Sprintf(`"Genesis%037d"`, n.Chain.Load())
	case "getSlot":
		return fmt.Sprint(head)
	case "getBalance":
		return fmt.Sprintf(`{"context":{"slot":%d},"value":%[1]d}`, head)
	case "getVersion":
		return `{"solana-core":"3.1.0"}`
	case "getSignatureStatuses":
		if n.pool[jsonrpc.String(jsonrpc.Param(jsonrpc.Param(call.Params, 0), 0))] {
			return fmt.Sprintf(`{"context":{"slot":%d},"value":[{"slot":%[1]d,"err":null}]}`, head)
		}
		return fmt.Sprintf(`{"context":{"slot":%d},"value":[null]}`, head)
	case "status":
		return fmt.Sprintf(`{"node_info":{"network":"net-%d","version":"0.38.21"},"sync_info":{"latest_block_height":"%d"}}`, n.Chain.Load(), head)
	case "commit":
		return fmt.Sprintf(`{"signed_header":{"header":{"height":"%d","time":%q},"commit":{"block_id":{"hash":"%[1]X"}}}}`, head, time.Now().Format(time.RFC3339))
	case "abci_query":
		return fmt.Sprintf(`{"response":{"height":"%d"}}`, head)
	case "tx":
		hash, _ := base64.StdEncoding.DecodeString(jsonrpc.String(jsonrpc.Field(call.Params, "hash")))
		if id := fmt.Sprintf("%X", hash); n.pool[id] {
			return `{"hash":"` + id + `"}`
		}
	case "unconfirmed_txs":
		return `{"txs":[]}`
	}
	return ""
}

// Body answers with fixed bytes, in which $ID stands for the first call's id.
func Body(status int, body string) Script {
	return func(w http.ResponseWriter, r *Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.ReplaceAll(body, "$ID", string(r.Calls[0].ID)))
	}
}

// Result answers with a result, given as JSON.
func Result(result string) Script {
	return Body(http.StatusOK, `{"jsonrpc":"2.0","id":$ID,"result":`+result+`}`)
}

// Error answers with a JSON-RPC error.
func Error(code int, message string) Script {
	return Body(http.StatusOK, string(jsonrpc.AppendResponse(nil, []byte("$ID"), nil, &jsonrpc.Error{Code: code, Message: message})))
}

// Hang says nothing until the client gives up.
func Hang(_ http.ResponseWriter, r *Request) { <-r.Context().Done() }

// Cut breaks the connection, or the stream.
func Cut(http.ResponseWriter, *Request) { panic(http.ErrAbortHandler) }

// Executing runs the calls, and then answers with the script.
func Executing(s Script) Script {
	return func(w http.ResponseWriter, r *Request) {
		r.Replies()
		s(w, r)
	}
}

// After runs the script when the delay has passed.
func After(delay time.Duration, s Script) Script {
	return func(w http.ResponseWriter, r *Request) {
		ctx, cancel := context.WithTimeout(r.Context(), delay)
		defer cancel()
		if <-ctx.Done(); r.Context().Err() == nil {
			s(w, r)
		}
	}
}
