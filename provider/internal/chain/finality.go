package chain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// finalityTimeout bounds the wait for one endpoint's finalized block.
	finalityTimeout = 4 * time.Second
	// untaggedAfter is how long no endpoint must name a finalized block before the
	// chain is taken to have none, if the endpoints do not all say so plainly.
	untaggedAfter = 10 * time.Minute
)

// Block asks the endpoints for the finalized block, and returns the final
// block of a chain with the given head. AllUp reports whether every endpoint is healthy.
func (f *Finality) Block(ctx context.Context, endpoints direct.Endpoints, head uint64, allUp func() bool) (uint64, error) {
	var (
		answers []finalityAnswer
		named   int
	)
	// Two at a time, so that further endpoints are billed only when these fail.
	for pair := range slices.Chunk(endpoints.Readers(), 2) {
		got, _ := background.Map(ctx, pair, func(ctx context.Context, name string) (finalityAnswer, error) {
			return askFinalized(ctx, endpoints, name), nil
		})
		for _, a := range got {
			answers = append(answers, a)
			if a.err == nil {
				named++
			}
		}
		if named >= 2 {
			break
		}
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return f.update(head, answers, allUp())
}

// finalityAnswer is one endpoint's answer to a read of the finalized block.
type finalityAnswer struct {
	block uint64
	err   error
	// untagged is set if the error says plainly that the endpoint has no such block.
	untagged bool
}

func askFinalized(ctx context.Context, endpoints direct.Endpoints, name string) finalityAnswer {
	ctx, cancel := context.WithTimeout(ctx, finalityTimeout)
	defer cancel()
	var result json.RawMessage
	calls := []rpc.BatchElem{{Method: "eth_getBlockByNumber", Args: []any{"finalized", false}, Result: &result}}
	endpoints.Ask(ctx, name, calls)
	if err := calls[0].Error; err != nil {
		node, answered := errors.AsType[rpc.Error](err)
		untagged := answered && (call.ClassOf(err) == rotation.Answer || dialect.NoFinalizedBlock(node.Error()))
		return finalityAnswer{err: err, untagged: untagged}
	}
	block, err := parseBlock(result)
	if err != nil {
		return finalityAnswer{err: err, untagged: jsonrpc.IsNull(result)}
	}
	return finalityAnswer{block: block.Number}
}

// Finality is what a client has learnt of its chain's final block.
type Finality struct {
	mu     sync.Mutex
	block  uint64    // the highest that has been returned
	tagged bool      // an endpoint has named a finalized block
	since  time.Time // when the endpoints first failed to name one
}

// update decides the final block from the answers of the endpoints in service.
func (f *Finality) update(head uint64, answers []finalityAnswer, allUp bool) (uint64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var blocks []uint64
	cause, allUntagged := rotation.ErrUnavailable, allUp && len(answers) > 0
	for _, a := range answers {
		if a.err == nil {
			blocks = append(blocks, a.block)
		} else {
			cause, allUntagged = a.err, allUntagged && a.untagged
		}
	}
	if len(blocks) > 0 {
		slices.Sort(blocks)
		secondHighest := blocks[max(len(blocks)-2, 0)]
		f.tagged = true
		f.block = max(f.block, min(secondHighest, head))
		return f.block, nil
	}
	if f.since.IsZero() {
		f.since = time.Now()
	}
	if f.tagged || !allUntagged && time.Since(f.since) < untaggedAfter {
		return 0, fmt.Errorf("no endpoint named the finalized block: %w", cause)
	}
	f.block = max(f.block, head-min(head, follow.Window))
	return f.block, nil
}
