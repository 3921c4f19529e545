package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/sample"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const (
	// Blocks are asked for from firstBlock up. All have numbers of the same width.
	firstBlock, head     = 0x10000000, 0x1fffffff
	logCount, txCount    = 5000, 240
	slowBy               = 20 * time.Millisecond
	realBlock, endpoints = 2, 3
)

// addresses is what the server process tells its parent.
type addresses struct{ Memory, Geth []string }

var (
	balancePrefix = []byte(`"0x1`)
	// reverter is a contract that reverts with the word that it was given.
	reverter, reverterJSON = common.Address{0xee}, []byte(`"to":"0xee`)
)

const revertPrefix = `{"code":3,"message":"execution reverted: UniswapV2Router: INSUFFICIENT_OUTPUT_AMOUNT","data":"0x08c379a0`

// memory answers from templates. Every answer holds a part of its question.
type memory struct {
	logs, block, receipts, brief, receipt *template
	header                                *types.Header
	delay                                 time.Duration
	logsOnlyAtHead                        bool
}

func newMemory(seed uint64, scale int) *memory {
	s := sample.New(seed, head)
	whole := s.Whole(txCount * scale)
	at := place{number: head, hash: s.Hash}
	m := &memory{
		logs: newTemplate(s.Logs(logCount*scale), at), block: newTemplate(whole.Block, at),
		receipts: newTemplate(whole.Receipts, at), brief: newTemplate(whole.Brief, at), header: whole.Header,
	}
	receipt := whole.Receipts[slices.IndexFunc(whole.Receipts, func(r sample.Object) bool { return len(r["logs"].([]any)) == 3 })]
	m.receipt = newTemplate(receipt, place{hash: common.HexToHash(receipt["transactionHash"].(string))})
	return m
}

// placeOf returns the block that a number names. A tag names the head.
func (m *memory) placeOf(block []byte) place {
	number, ok := dialect.Quantity(block)
	if !ok {
		number = head
	}
	header := *m.header
	header.Number = new(big.Int).SetUint64(number)
	return place{number: number, hash: header.Hash()}
}

func reverts(call jsonrpc.Call) bool { return bytes.Contains(call.Params, reverterJSON) }

// result returns the parts of a call's result, which are valid until the lease ends.
func (m *memory) result(call jsonrpc.Call, l *lease) [3][]byte {
	first := jsonrpc.Param(call.Params, 0)
	switch call.Method {
	case "eth_getBalance":
		return [3][]byte{balancePrefix, first[len(first)-13:]}
	case "eth_call":
		input := jsonrpc.Field(first, "input")
		if reverts(call) {
			return [3][]byte{[]byte(revertPrefix), input[len(input)-65:], []byte("}")}
		}
		return [3][]byte{[]byte(`"0x`), input[len(input)-65:]}
	case "eth_sendRawTransaction":
		return [3][]byte{strconv.AppendQuote(nil, crypto.Keccak256Hash(common.FromHex(jsonrpc.String(first))).Hex())}
	case "eth_getLogs":
		at := m.placeOf(jsonrpc.Field(first, "toBlock"))
		if m.logsOnlyAtHead && at.number != head {
			return [3][]byte{[]byte("[]")}
		}
		return [3][]byte{l.fill(m.logs, at)}
	case "eth_getBlockByHash":
		return [3][]byte{[]byte("null")}
	case "eth_getBlockReceipts":
		if jsonrpc.Field(first, "blockNumber") == nil {
			return [3][]byte{[]byte("null")}
		}
		return [3][]byte{l.fill(m.receipts, m.placeOf(jsonrpc.Field(first, "blockNumber")))}
	case "eth_getBlockByNumber":
		if string(jsonrpc.Param(call.Params, 1)) == "true" {
			return [3][]byte{l.fill(m.block, m.placeOf(first))}
		}
		return [3][]byte{l.fill(m.brief, m.placeOf(first))}
	case "eth_getTransactionReceipt":
		hash, _ := dialect.Hash(first)
		return [3][]byte{l.fill(m.receipt, place{hash: hash})}
	case "eth_blockNumber":
		return [3][]byte{fmt.Appendf(nil, `"%#x"`, head)}
	}
	return [3][]byte{[]byte(`"0x1"`)}
}

func (m *memory) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := make([]byte, max(r.ContentLength, 0))
	_, _ = io.ReadFull(r.Body, body)
	calls, batch, err := jsonrpc.ParseCalls(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if m.delay > 0 {
		time.Sleep(m.delay)
	}
	// Small parts are gathered. A large one is written from where it lies.
	var (
		parts [][]byte
		l     lease
	)
	defer l.end()
	out, size := make([]byte, 0, 80*len(calls)), 0
	for i, call := range calls {
		if batch {
			out = append(out, "[,"[min(i, 1)])
		}
		member := `,"result":`
		if reverts(call) {
			member = `,"error":`
		}
		out = append(append(append(out, `{"jsonrpc":"2.0","id":`...), call.ID...), member...)
		for _, part := range m.result(call, &l) {
			if len(part) < 32<<10 {
				out = append(out, part...)
			} else {
				parts, size, out = append(parts, out, part), size+len(out)+len(part), nil
			}
		}
		out = append(out, '}')
	}
	if batch {
		out = append(out, ']')
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(size+len(out)))
	for _, part := range append(parts, out) {
		_, _ = w.Write(part)
	}
}

// zipped answers as if only the head had logs. They are a gzip member of their own, so that they are compressed once.
func zipped(m memory) http.HandlerFunc {
	m.logsOnlyAtHead = true
	compress := func(parts ...[]byte) []byte {
		var out bytes.Buffer
		z, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
		_, _ = z.Write(bytes.Join(parts, nil))
		_ = z.Close()
		return out.Bytes()
	}
	rest := compress(m.logs.text, []byte("}"))
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		calls, batch, _ := jsonrpc.ParseCalls(body)
		if batch || !bytes.Contains(body, fmt.Appendf(nil, `"toBlock":"%#x"`, head)) {
			m.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(compress([]byte(`{"jsonrpc":"2.0","id":`), calls[0].ID, []byte(`,"result":`)))
		_, _ = w.Write(rest)
	}
}

// serve runs until standard input closes.
func serve(seed uint64) error {
	plain := newMemory(seed, 1)
	slow := *plain
	slow.delay = slowBy
	mux := http.NewServeMux()
	mux.Handle("/", plain)
	mux.Handle("/large", newMemory(seed, 10))
	mux.Handle("/slow", &slow)
	mux.Handle("/gzip", zipped(*plain))
	var at addresses
	for range endpoints {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		go func() { _ = http.Serve(l, mux) }()
		at.Memory = append(at.Memory, "http://"+l.Addr().String())
	}

	chain, err := providertest.Start(1)
	if err != nil {
		return err
	}
	defer chain.Close()
	for i := range uint64(txCount) {
		tx := chain.Accounts[0].Transfer(i, accountOf(i), new(big.Int).SetUint64(i+1))
		if err := chain.Truth.SendTransaction(context.Background(), tx); err != nil {
			return err
		}
	}
	chain.Mine()
	at.Geth = strings.Split(chain.URLs(), ",")
	if err := json.NewEncoder(os.Stdout).Encode(at); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func accountOf(i uint64) common.Address {
	return common.BigToAddress(new(big.Int).SetUint64(1<<60 + i))
}
