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

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// finalityTimeout bounds the wait for one endpoint's finalized block.
	finalityTimeout = 4 * time.Second
	// A chain is taken to have no finalized block once every endpoint has said so plainly
	// in so many rounds, so far apart. A single null may be that of a node which is starting.
	untaggedRounds = 3
	untaggedPause  = 500 * time.Millisecond
	// untaggedAfter is the same for endpoints that answer with errors in other words.
	untaggedAfter = 10 * time.Minute
)

// Block asks the endpoints for the finalized block, and returns the final
// block of a chain with the given head. AllUp reports whether every endpoint is healthy.
func (f *Finality) Block(ctx context.Context, endpoints direct.Endpoints, head uint64, allUp func() bool) (uint64, error) {
	for {
		answers := askEndpoints(ctx, endpoints)
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		block, err := f.update(head, answers, allUp())
		if !errors.Is(err, errUnconfirmed) {
			return block, err
		}
		if !background.Sleep(ctx, untaggedPause) {
			return 0, ctx.Err()
		}
	}
}

// errUnconfirmed asks for another round, of which there are at most untaggedRounds.
var errUnconfirmed = errors.New("the endpoints have only just said that they have no finalized block")

// askEndpoints asks until two have named a block.
func askEndpoints(ctx context.Context, endpoints direct.Endpoints) []finalityAnswer {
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
	return answers
}

// finalityAnswer is one endpoint's answer to a read of the finalized block.
type finalityAnswer struct {
	block uint64
	err   error
	// untagged is set if the error says plainly that the endpoint has no such block.
	untagged bool
	// answered is set if the node itself gave the error or a null, and not the way to it.
	answered bool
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
		return finalityAnswer{err: err, untagged: untagged, answered: answered}
	}
	block, err := ParseBlock(result)
	if err != nil {
		return finalityAnswer{err: err, untagged: jsonrpc.IsNull(result), answered: true}
	}
	return finalityAnswer{block: block.Number}
}

// Finality is what a client has learnt of its chain's final block.
type Finality struct {
	mu     sync.Mutex
	block  uint64    // the highest that has been returned
	tagged bool      // an endpoint has named a finalized block
	since  time.Time // since when the endpoints have answered without naming one
	rounds int       // in a row in which they all said plainly that they have none
}

// Finalized returns the highest block that the endpoints have named as finalized, or 0. It sends nothing.
func (f *Finality) Finalized() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.tagged {
		return 0
	}
	return f.block
}

// update decides the final block from the answers of the endpoints in service.
func (f *Finality) update(head uint64, answers []finalityAnswer, allUp bool) (uint64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var blocks []uint64
	cause, allUntagged := rotation.ErrUnavailable, allUp && len(answers) > 0
	anyAnswered := slices.ContainsFunc(answers, func(a finalityAnswer) bool { return a.answered })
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
		if !f.tagged {
			f.tagged, f.block = true, 0 // the chain's own word outranks a depth that stood in for it
		}
		f.block = max(f.block, min(secondHighest, head))
		return f.block, nil
	}
	if f.since.IsZero() || !anyAnswered {
		f.since = time.Now()
	}
	f.rounds++
	if !allUntagged {
		f.rounds = 0
	}
	if f.tagged || !allUntagged && time.Since(f.since) < untaggedAfter {
		return 0, fmt.Errorf("no endpoint named the finalized block: %w", cause)
	}
	if allUntagged && f.rounds < untaggedRounds {
		return 0, errUnconfirmed
	}
	f.block = max(f.block, head-min(head, follow.Window))
	return f.block, nil
}
