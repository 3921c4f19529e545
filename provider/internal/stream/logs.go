package stream

import (
	"context"
	"errors"
	"iter"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
)

// A page is sized to hold about pageLogs, and is split if its reply is over maxPageBytes.
const pageLogs, maxPageBytes, firstPageBlocks = 4000, 8 << 20, 256

// Logs reads logs through the pipeline.
type Logs struct {
	Reads    call.Handler
	Router   read.Router
	MaxReply int64 // the client's limit
}

// Page is the logs of the blocks From to To, in a scan of First to Last.
type Page struct {
	Logs        []types.Log
	From, To    uint64
	First, Last uint64
}

// Filter returns all the logs that match.
func (l Logs) Filter(ctx context.Context, q ethereum.FilterQuery) ([]types.Log, error) {
	r, err := logsRequest(q)
	if err != nil {
		return nil, err
	}
	return l.read(ctx, r)
}

// Scan yields the logs that match in pages. It reads q before it returns, so the caller may then change q.
func (l Logs) Scan(ctx context.Context, q ethereum.FilterQuery) iter.Seq2[Page, error] {
	return l.scan(ctx, q, call.ConfirmSample)
}

func (l Logs) scan(ctx context.Context, q ethereum.FilterQuery, confirm call.Confirm) iter.Seq2[Page, error] {
	r, err := logsRequest(q)
	if err == nil {
		r.Confirm = confirm
	}
	if err == nil && q.BlockHash != nil {
		err = errors.New("ScanLogs reads a range: for a BlockHash, use FilterLogs")
	}
	return func(yield func(Page, error) bool) {
		if err != nil {
			yield(Page{}, err)
			return
		}
		scan := &read.Scan{Reads: l.Reads, Router: l.Router, Request: r, MaxBlocks: firstPageBlocks, MaxReply: min(maxPageBytes, l.MaxReply)}
		for piece, err := range scan.Pieces(ctx) {
			page := Page{From: piece.From, To: piece.To, First: scan.First, Last: scan.Last}
			if err == nil {
				page.Logs, err = decode.LogsFormat.Decode(piece.Value)
			}
			if err != nil {
				yield(Page{}, err)
				return
			}
			// The next page is sized by the density of this one, and grows at most fourfold.
			fitting := float64(page.To-page.From+1) * pageLogs / float64(len(page.Logs)+1)
			scan.MaxBlocks = uint64(max(min(fitting, 4*float64(scan.MaxBlocks), 1<<40), 1))
			if !yield(page, nil) {
				return
			}
		}
	}
}

// atHeight reads the logs of whichever block has the number.
func (l Logs) atHeight(ctx context.Context, q ethereum.FilterQuery, number uint64, confirm call.Confirm) ([]types.Log, error) {
	q.FromBlock = new(big.Int).SetUint64(number)
	q.ToBlock = q.FromBlock
	r, err := logsRequest(q)
	if err != nil {
		return nil, err
	}
	r.Confirm = confirm
	return l.read(ctx, r)
}

func (l Logs) read(ctx context.Context, r *call.Request) ([]types.Log, error) {
	logs, err := decode.LogsFormat.Decode(l.Reads.Handle(ctx, call.One(r))[0])
	if err != nil {
		return nil, err
	}
	return logs, nil
}

func logsRequest(q ethereum.FilterQuery) (*call.Request, error) {
	filter := struct {
		Addresses []common.Address `json:"address,omitempty"`
		Topics    [][]common.Hash  `json:"topics,omitzero"`
		BlockHash *common.Hash     `json:"blockHash,omitzero"`
		FromBlock string           `json:"fromBlock,omitzero"`
		ToBlock   string           `json:"toBlock,omitzero"`
	}{Addresses: q.Addresses, Topics: q.Topics, BlockHash: q.BlockHash}
	switch {
	case q.BlockHash != nil && (q.FromBlock != nil || q.ToBlock != nil):
		return nil, errors.New("cannot specify both BlockHash and FromBlock/ToBlock")
	case q.BlockHash != nil:
	case q.FromBlock == nil:
		filter.FromBlock, filter.ToBlock = "0x0", call.BlockArg(q.ToBlock)
	default:
		filter.FromBlock, filter.ToBlock = call.BlockArg(q.FromBlock), call.BlockArg(q.ToBlock)
	}
	r, err := call.Encode(dialect.Ethereum, "eth_getLogs", filter)
	return decode.LogsFormat.Request(r), err
}
