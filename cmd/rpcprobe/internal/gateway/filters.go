package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	maxFilters = 4096
	maxFilter  = 128 << 10 // bytes
	// filterLife is how long a filter lasts without a poll, as on geth.
	filterLife = 5 * time.Minute
	// One poll returns about so much, and leaves the rest for the next.
	pollLogs, pollBlocks = 10_000, 128
)

// filters are kept here, as a place on the chain, since a node's own would be lost with that node.
type filters struct {
	client *provider.Client
	mu     sync.Mutex
	byID   map[string]*filter
}

type filter struct {
	params []byte // nil for one of blocks
	query  ethereum.FilterQuery
	usedAt time.Time // guarded by filters.mu

	turn *semaphore.Weighted
	at   provider.Checkpoint
}

func newFilters(client *provider.Client) *filters {
	return &filters{client: client, byID: map[string]*filter{}}
}

// handler returns nil for a call that is the endpoints' to answer.
func (s *filters) handler(method string, params []byte) func(context.Context) (json.RawMessage, error) {
	if s == nil {
		return nil
	}
	switch method {
	case "eth_newFilter":
		return func(ctx context.Context) (json.RawMessage, error) { return s.add(ctx, params, true) }
	case "eth_newBlockFilter":
		return func(ctx context.Context) (json.RawMessage, error) { return s.add(ctx, nil, false) }
	case "eth_getFilterChanges", "eth_getFilterLogs", "eth_uninstallFilter":
	default:
		return nil
	}
	f := s.find(jsonrpc.String(jsonrpc.Param(params, 0)), method == "eth_uninstallFilter")
	if f == nil {
		return nil
	}
	return func(ctx context.Context) (result json.RawMessage, err error) {
		switch {
		case method == "eth_uninstallFilter":
			return json.RawMessage("true"), nil
		case method == "eth_getFilterChanges":
			return s.changes(ctx, f)
		case f.params == nil:
			return nil, &refusal{invalidParams, "it is a filter of blocks"}
		}
		err = s.client.CallContext(ctx, &result, "eth_getLogs", provider.Params(f.params))
		return result, err
	}
}

func (s *filters) find(id string, remove bool) *filter {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.byID[id]
	if remove {
		delete(s.byID, id)
	} else if f != nil {
		f.usedAt = time.Now()
	}
	return f
}

func (s *filters) block(ctx context.Context, which string) (provider.Checkpoint, error) {
	var b struct {
		Number hexutil.Uint64
		Hash   common.Hash
	}
	err := s.client.CallContext(ctx, &b, "eth_getBlockByNumber", which, false)
	if err == nil && b.Hash == (common.Hash{}) {
		err = ethereum.NotFound
	}
	return provider.Checkpoint{Number: uint64(b.Number), Hash: b.Hash, First: uint64(b.Number) + 1}, err
}

func (s *filters) add(ctx context.Context, params []byte, logs bool) (_ json.RawMessage, err error) {
	f := &filter{params: params, usedAt: time.Now(), turn: semaphore.NewWeighted(1)}
	if logs {
		f.query, err = parseQuery(jsonrpc.Param(params, 0))
		if err != nil || len(params) > maxFilter {
			return nil, &refusal{invalidParams, "the filter is not valid, or is over 128 KiB"}
		}
	}
	f.at, err = s.block(ctx, "latest")
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byID, func(_ string, f *filter) bool { return time.Since(f.usedAt) > filterLife })
	if len(s.byID) >= maxFilters {
		return nil, &refusal{internalError, "the gateway has too many filters"}
	}
	id := string(rpc.NewID())
	s.byID[id] = f
	return json.Marshal(id)
}

// changes moves the filter on only as far as what it returns.
func (s *filters) changes(ctx context.Context, f *filter) (json.RawMessage, error) {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer f.turn.Release(1)
	head, err := s.block(ctx, "latest")
	if err != nil {
		return nil, err
	} else if head.Hash == f.at.Hash || head.Number < f.at.Number {
		return json.RawMessage("[]"), nil
	}
	at, logs, hashes := f.at, []types.Log{}, []common.Hash{}
	if f.params == nil {
		for at != head && len(hashes) < pollBlocks {
			if next := at.Number + 1; next >= head.Number {
				at = head
			} else {
				at, err = s.block(ctx, hexutil.EncodeUint64(next))
				if err != nil {
					return nil, err
				}
			}
			hashes = append(hashes, at.Hash)
		}
		f.at = at
		return json.Marshal(hashes)
	}
	for step, err := range s.client.FollowLogs(ctx, f.query, f.at) {
		if err != nil {
			return nil, err
		}
		logs, at = append(logs, step.Logs...), step.Through
		if at.Number >= head.Number || len(logs) >= pollLogs {
			break
		}
	}
	f.at = at
	return json.Marshal(logs)
}

// choices is one value, a list of them, or null for any.
type choices[T any] []T

func (c *choices[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = append(append([]byte("["), data...), ']')
	}
	var list []*T
	err := json.Unmarshal(data, &list)
	for _, item := range list {
		if item == nil {
			*c = nil
			break
		}
		*c = append(*c, *item)
	}
	return err
}

func parseQuery(data []byte) (q ethereum.FilterQuery, err error) {
	var given struct {
		Address            choices[common.Address]
		Topics             []choices[common.Hash]
		FromBlock, ToBlock *rpc.BlockNumber
		BlockHash          *common.Hash
	}
	err = json.Unmarshal(data, &given)
	if given.BlockHash != nil || len(given.Topics) > 4 {
		err = errors.New("not a filter of new logs")
	}
	q.Addresses = given.Address
	for _, topic := range given.Topics {
		q.Topics = append(q.Topics, topic)
	}
	number := func(block *rpc.BlockNumber) *big.Int {
		if block == nil || *block < 0 {
			return nil
		}
		return big.NewInt(block.Int64())
	}
	q.FromBlock, q.ToBlock = number(given.FromBlock), number(given.ToBlock)
	return q, err
}
