package provider_test

import (
	"encoding/json"
	"math/big"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
)

// realBlock is a block of a public chain, with its receipts.
type realBlock struct {
	number                 uint64
	whole, brief, receipts []byte
	logs                   [][]byte
}

func readRealBlock(t *testing.T, path string) realBlock {
	data := expect.Gunzip(t, path)
	b := realBlock{whole: jsonrpc.Field(data, "block"), receipts: jsonrpc.Field(data, "receipts")}
	b.number, _ = dialect.Quantity(jsonrpc.Field(b.whole, "number"))
	var hashes [][]byte
	receipts, _ := jsonrpc.Elements(b.receipts)
	for _, receipt := range receipts {
		logs, _ := jsonrpc.Elements(jsonrpc.Field(receipt, "logs"))
		b.logs, hashes = append(b.logs, logs...), append(hashes, jsonrpc.Field(receipt, "transactionHash"))
	}
	b.brief = []byte(strings.Replace(string(b.whole), string(jsonrpc.Field(b.whole, "transactions")), string(jsonrpc.List(hashes)), 1))
	return b
}

func (b realBlock) serve(w world) {
	block := func(rw http.ResponseWriter, r *fakenode.Request) {
		if string(jsonrpc.Param(r.Calls[0].Params, 1)) == "true" {
			fakenode.Result(string(b.whole))(rw, r)
		} else {
			fakenode.Result(string(b.brief))(rw, r)
		}
	}
	w.all("eth_getBlockByNumber", block)
	w.all("eth_getBlockByHash", block)
	w.all("eth_getBlockReceipts", fakenode.Result(string(b.receipts)))
	w.all(getLogs, fakenode.Result(string(jsonrpc.List(b.logs))))
	for _, n := range w.Nodes {
		n.Head.Store(b.number)
	}
}

func TestRealBlocksRaiseNoAlarm(t *testing.T) {
	files, err := filepath.Glob(corpus(t, "blocks/*.json.gz"))
	expect.OK(t, err)
	expect.Equal(t, "found blocks", len(files) > 0, true)
	for _, file := range files {
		b, name := readRealBlock(t, file), filepath.Base(file)
		number := rpc.BlockNumberOrHashWithNumber(rpc.BlockNumber(b.number))
		query := blocksFrom(int64(b.number), int64(b.number))
		for _, nodes := range []int{1, 3} {
			t.Run(name, func(t *testing.T) {
				inBubble(t, nodes, func(t *testing.T, w world) {
					b.serve(w)
					c := w.dial()
					var raw json.RawMessage
					expect.OK(t, c.CallContext(t.Context(), &raw, "eth_getBlockByNumber", number.BlockNumber, true))
					_, err := c.HeaderByNumber(t.Context(), new(big.Int).SetUint64(b.number))
					expect.OK(t, err)
					_, err = c.AnyBlockByNumber(t.Context(), new(big.Int).SetUint64(b.number))
					expect.OK(t, err)
					_, err = c.BlockReceipts(t.Context(), number)
					expect.OK(t, err)
					logs, err := c.FilterLogs(t.Context(), query)
					expect.OK(t, err)
					expect.Equal(t, "logs", len(logs), len(b.logs))
					expectNobodyCaught(t, c)

					logs, err = w.dial(provider.WithProofs()).FilterLogs(t.Context(), query)
					if err != nil && !strings.HasPrefix(name, "ethereum") {
						expect.Is(t, err, provider.ErrUnprovable)
						t.Log(err)
						return
					}
					expect.OK(t, err)
					expect.Equal(t, "proven logs", len(logs), len(b.logs))
				})
			})
		}
	}
}
