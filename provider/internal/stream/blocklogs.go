package stream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// avoidFor is how long a way to read a block is left alone once the endpoints have refused it.
const avoidFor = 5 * time.Minute

// pause is a time until which something is not tried. Its zero value has ended.
type pause struct{ until atomic.Int64 }

func (p *pause) begin()       { p.until.Store(time.Now().Add(avoidFor).Unix()) }
func (p *pause) active() bool { return time.Now().Unix() < p.until.Load() }

// BlockLogs reads the logs of single blocks, for all streams of a client.
//
// It takes them from the block's receipts, which one call fetches for every stream, and which the root
// in the header proves to be whole. Only where that fails does each stream ask for its own logs.
type BlockLogs struct {
	blocks chain.Blocks
	logs   Logs
	group  *background.Group
	proofs bool // WithProofs is set

	noReceipts, noHashFilter pause
	failures                 atomic.Int64 // reads of receipts in a row

	mu     sync.Mutex
	recent lru.BasicLRU[common.Hash, *sharedRead]
}

// sharedRead is the one read of a block's receipts.
type sharedRead struct {
	single background.Single[allLogs]
	done   atomic.Pointer[allLogs]
}

// allLogs is a block's receipts, for their logs. All streams share them, so none may change them.
type allLogs struct {
	chain.Receipts
	err error
}

// NewBlockLogs returns a BlockLogs whose shared reads run in group.
func NewBlockLogs(blocks chain.Blocks, logs Logs, group *background.Group, proofs bool) *BlockLogs {
	const remembered = 64 // two steps of a cursor
	return &BlockLogs{blocks: blocks, logs: logs, group: group, proofs: proofs, recent: lru.NewBasicLRU[common.Hash, *sharedRead](remembered)}
}

// read returns the block's logs that match q, which filter is made from. The caller must not change their topics or data.
func (s *BlockLogs) read(ctx context.Context, q ethereum.FilterQuery, filter verify.Filter, b *follow.Block) ([]types.Log, error) {
	all := s.fromReceipts(ctx, b)
	selected := all.Select(filter)
	if all.Proven {
		return selected, nil
	}
	// Without receipts to hold them against, the logs need a second source wherever the bloom cannot vouch for an empty list.
	confirm := call.ConfirmSample
	if all.err != nil && (filter.InBloom(b.Bloom) || b.Bloom == (types.Bloom{}) && b.GasUsed > 0) {
		confirm = call.ConfirmAlways
	}
	logs, err := s.byFilter(ctx, q, b, confirm)
	if err == nil && len(selected) > len(logs) {
		return selected, nil
	}
	return logs, err // it may be the longer: on some chains, logs of system transactions are in no receipt
}

var errAvoided = errors.New("receipts are not being read")

func (s *BlockLogs) fromReceipts(ctx context.Context, b *follow.Block) allLogs {
	if s.noReceipts.active() || b.JSON == nil {
		return allLogs{err: errAvoided}
	}
	s.mu.Lock()
	shared, ok := s.recent.Get(b.Hash)
	if !ok {
		shared = new(sharedRead)
		s.recent.Add(b.Hash, shared)
	}
	s.mu.Unlock()
	if done := shared.done.Load(); done != nil {
		return *done
	}
	all, ok := shared.single.Do(ctx, s.group, func() allLogs {
		if done := shared.done.Load(); done != nil {
			return *done
		}
		all := s.fetchReceipts(b)
		if all.err == nil {
			shared.done.Store(&all)
		}
		return all
	})
	if !ok {
		return allLogs{err: ctx.Err()}
	}
	return all
}

func (s *BlockLogs) fetchReceipts(b *follow.Block) allLogs {
	// An endpoint can fail the method in any words, or let it time out.
	const maxFailures = 16
	if s.proofs {
		var err error
		if b, err = read.Provable(s.group.Context(), s.blocks, b); err != nil {
			return allLogs{err: err}
		}
	}
	receipts, err := s.blocks.Receipts(s.group.Context(), b, 0)
	if err == nil {
		s.failures.Store(0)
	} else if call.IsRefusal(err) || s.failures.Add(1) >= maxFailures {
		s.noReceipts.begin()
	}
	receipts.JSON = nil // it is large, and no stream of logs needs it
	return allLogs{receipts, err}
}

// byFilter asks for the block's logs. It names the block by its hash if it can, so that a node on another branch cannot answer for it.
func (s *BlockLogs) byFilter(ctx context.Context, q ethereum.FilterQuery, b *follow.Block, confirm call.Confirm) ([]types.Log, error) {
	if !s.noHashFilter.active() {
		byHash := q
		byHash.BlockHash = &b.Hash
		r, _ := logsRequest(byHash) // a stream's query has been checked
		r.InBlock, r.Confirm = &b.Hash, confirm
		r.Target = dialect.AtBlock(b.Number) // so that it goes to an endpoint which has that height
		r.Target.Hash = b.Hash
		if logs, err := s.logs.read(ctx, r); !refusesFilter(err) {
			return logs, err
		}
	}
	logs, err := s.byNumber(ctx, q, b, confirm)
	if err == nil && !s.noHashFilter.active() {
		s.noHashFilter.begin()
	}
	return logs, err
}

// refusesFilter reports an error that a node which does not know a filter's blockHash might give.
func refusesFilter(err error) bool {
	_, fromNode := errors.AsType[rpc.Error](err)
	return call.IsRefusal(err) || fromNode && call.ClassOf(err) == rotation.Server
}

// byNumber reads the logs at the block's height, and then makes sure that the block is still the one there.
func (s *BlockLogs) byNumber(ctx context.Context, q ethereum.FilterQuery, b *follow.Block, confirm call.Confirm) ([]types.Log, error) {
	logs, err := s.logs.atHeight(ctx, q, b.Number, confirm)
	if err != nil {
		return nil, err
	}
	replaced := slices.ContainsFunc(logs, func(log types.Log) bool { return log.BlockHash != b.Hash })
	if len(logs) == 0 {
		now, err := s.blocks.At(ctx, hexutil.EncodeUint64(b.Number))
		if err != nil {
			return nil, err
		}
		replaced = now.Hash != b.Hash
	}
	if replaced {
		return nil, errReplaced(b)
	}
	return logs, nil
}
