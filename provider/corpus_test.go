package provider_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type recordedReply struct {
	ID, Method, Body, Note string
	Status                 int
	Class                  rotation.Class
}

// familyOf reads a reply's family from the start of its id.
func familyOf(id string) provider.Family {
	origin, _, _ := strings.Cut(id, "-")
	return cmp.Or(map[string]provider.Family{"solana": provider.Solana, "helius": provider.Solana, "cometbft": provider.CometBFT}[origin], provider.Ethereum)
}

// withID makes a recorded reply answer whichever request it is played to.
func withID(body string) string {
	return strings.Replace(body, cmp.Or(regexp.MustCompile(`"id": ?\d+`).FindString(body), "\x00"), `"id":$ID`, 1)
}

func TestRecordedRepliesGetTheirClass(t *testing.T) {
	testClasses(t, corpus(t, "replies/replies.jsonl"))
}

func TestOtherWordingsGetTheirClass(t *testing.T) { testClasses(t, "../testdata/replies.jsonl") }

func testClasses(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	expect.OK(t, err)
	for line := range bytes.Lines(data) {
		reply := recordedReply{Method: "eth_call", Status: http.StatusOK}
		expect.OK(t, json.Unmarshal(line, &reply))
		t.Run(reply.ID, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				var class atomic.Value
				c := w.dialAs(familyOf(reply.ID), provider.WithMaxRetries(0), provider.WithHook(func(_ context.Context, e rotation.Event) {
					if e.Type == rotation.Attempted {
						class.Store(e.Class)
					}
				}))
				w.all(reply.Method, fakenode.Body(reply.Status, withID(reply.Body)))
				var err error
				if strings.HasPrefix(reply.ID, "batch-") {
					batch := []rpc.BatchElem{{Method: reply.Method}, {Method: reply.Method}, {Method: reply.Method}}
					_ = c.BatchCallContext(t.Context(), batch)
					err = batch[2].Error
				} else {
					err = c.CallContext(t.Context(), nil, reply.Method)
				}
				got := class.Load().(rotation.Class)
				expect.Equal(t, "ClassOf", provider.ClassOf(err), got)
				if got == rotation.OK {
					got = rotation.Answer
				}
				if got != reply.Class && reply.Note != "" {
					t.Logf("got %s for %s: %s", got, reply.Class, reply.Note)
					return
				}
				expect.Equal(t, "class", got, reply.Class)
			})
		})
	}
}

// reader is what ethclient.Client and provider.Client have in common, as far as the recordings go.
type reader interface {
	ethereum.ChainReader
	ethereum.ChainStateReader
	ethereum.TransactionReader
	ethereum.ContractCaller
	ethereum.GasEstimator
	ethereum.FeeHistoryReader
	ethereum.LogFilterer
	BlockReceipts(context.Context, rpc.BlockNumberOrHash) ([]*types.Receipt, error)
	TransactionSender(context.Context, *types.Transaction, common.Hash, uint) (common.Address, error)
}

// typedRead makes the typed call for what a recorded request names, and returns all that it gave.
func typedRead(ctx context.Context, c reader, request recordedRequest) (any, error) {
	var (
		hash  common.Hash
		block rpc.BlockNumberOrHash
	)
	if len(request.Params) > 0 { // whichever of the two it is
		_, _ = json.Unmarshal(request.Params[0], &hash), json.Unmarshal(request.Params[0], &block)
	}
	switch request.Method {
	case "eth_call":
		return c.CallContract(ctx, ethereum.CallMsg{}, nil)
	case "eth_estimateGas":
		return c.EstimateGas(ctx, ethereum.CallMsg{})
	case "eth_feeHistory":
		return c.FeeHistory(ctx, 1, nil, nil)
	case getBalance:
		return c.BalanceAt(ctx, someone, nil)
	case "eth_getCode":
		return c.CodeAt(ctx, someone, nil)
	case "eth_getStorageAt":
		return c.StorageAt(ctx, someone, hash, nil)
	case "eth_getTransactionCount":
		return c.NonceAt(ctx, someone, nil)
	case "eth_getLogs":
		return c.FilterLogs(ctx, ethereum.FilterQuery{ToBlock: big.NewInt(100)})
	case "eth_getBlockReceipts":
		return c.BlockReceipts(ctx, block)
	case "eth_getTransactionReceipt":
		return c.TransactionReceipt(ctx, hash)
	case "eth_getTransactionByHash":
		tx, pending, err := c.TransactionByHash(ctx, hash)
		return []any{tx, pending}, err
	case "eth_getBlockByHash":
		header, _ := c.HeaderByHash(ctx, hash)
		block, err := c.BlockByHash(ctx, hash)
		return partsOf(ctx, c, header, block), err
	default:
		number := big.NewInt(block.BlockNumber.Int64())
		header, _ := c.HeaderByNumber(ctx, number)
		block, err := c.BlockByNumber(ctx, number)
		return partsOf(ctx, c, header, block), err
	}
}

func partsOf(ctx context.Context, c reader, header *types.Header, block *types.Block) []any {
	if block == nil {
		return []any{header}
	}
	parts := []any{header, block.Hash(), block.Header(), block.Body()}
	for i, tx := range block.Transactions() {
		sender, err := c.TransactionSender(ctx, tx, block.Hash(), uint(i))
		parts = append(parts, sender, err == nil)
	}
	return parts
}

func TestRecordingsGiveWhatEthclientGives(t *testing.T) {
	files, err := filepath.Glob(corpus(t, "execution-apis/*/*.io"))
	expect.OK(t, err)
	expect.Equal(t, "found recordings", len(files) > 0, true)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			request, reply := readRecording(t, file)
			inBubble(t, 2, func(t *testing.T, w world) {
				w.all(request.Method, fakenode.Body(http.StatusOK, withID(reply)))
				transport := &http.Transport{DialContext: w.Dial}
				defer transport.CloseIdleConnections()
				peer, err := rpc.DialOptions(t.Context(), w.URL(0), rpc.WithHTTPClient(&http.Client{Transport: transport}))
				expect.OK(t, err)
				c := w.dial()

				var args []any
				for _, param := range request.Params {
					args = append(args, param)
				}
				var got, want json.RawMessage
				gotErr, wantErr := c.CallContext(t.Context(), &got, request.Method, args...), peer.CallContext(t.Context(), &want, request.Method, args...)
				expect.Equal(t, "raw result", string(got), string(want))
				expect.Equal(t, "raw error", describeError(gotErr), describeError(wantErr))

				wantValue, wantErr := typedRead(t.Context(), ethclient.NewClient(peer), request)
				for _, ours := range []reader{c, c.Eth()} {
					gotValue, gotErr := typedRead(t.Context(), ours, request)
					got, _ = json.Marshal(gotValue)
					want, _ = json.Marshal(wantValue)
					expect.Equal(t, "typed result", string(got), string(want))
					expect.Equal(t, "typed error", describeError(gotErr), describeError(wantErr))
				}
				expectNobodyCaught(t, c)
			})
		})
	}
}

// describeError gives what a caller can learn from the innermost node error, or from the error itself.
func describeError(err error) string {
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok {
		err = gaveUp.Cause
	}
	if e, ok := err.(rpc.DataError); ok { //nolint:errorlint // as users write it
		data, _ := ethclient.RevertErrorData(err)
		return fmt.Sprint(err, err.(rpc.Error).ErrorCode(), e.ErrorData(), string(data)) //nolint:errorlint // the same
	}
	return fmt.Sprint(err, err == ethereum.NotFound) //nolint:errorlint // the same
}

type recordedRequest struct {
	Method string
	Params []json.RawMessage
}

func readRecording(t *testing.T, path string) (request recordedRequest, reply string) {
	data, err := os.ReadFile(path)
	expect.OK(t, err)
	lines := bufio.NewScanner(bytes.NewReader(data))
	lines.Buffer(nil, 1<<24)
	for lines.Scan() {
		if text, ok := strings.CutPrefix(lines.Text(), ">> "); ok {
			expect.OK(t, json.Unmarshal([]byte(text), &request))
		} else if text, ok := strings.CutPrefix(lines.Text(), "<< "); ok {
			reply = text
		}
	}
	return request, reply
}
