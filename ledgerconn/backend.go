package ledgerconn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// askTimeout bounds the wait for one endpoint, when each is asked for its own word.
const askTimeout = 5 * time.Second

// backend is a chain as its transaction manager sees it. It implements txmgr.Backend, which
// documents its methods: those of txmgr.Reader in backend_read.go, and the rest in backend_send.go and backend_estimate.go.
// Each holds a worker of the dispatcher's lane only while it waits for endpoints.
type backend struct{ dispatcher }

func (b backend) endpoints() direct.Endpoints { return direct.Of(b.client) }

// askEach runs ask for every endpoint in service, side by side, and returns the results in the endpoints' order.
// It returns none if the pool has no worker for it.
func askEach[T any](ctx context.Context, b backend, ask func(ctx context.Context, endpoint string) T) []T {
	results, _ := read(ctx, b.dispatcher, func(ctx context.Context) ([]T, error) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		names := b.endpoints().Readers()
		results := make([]T, len(names))
		var all sync.WaitGroup
		for i, name := range names {
			all.Go(func() { results[i] = ask(ctx, name) })
		}
		all.Wait()
		return results, nil
	})
	return results
}

// askOne makes one read of one endpoint.
func (b backend) askOne(ctx context.Context, endpoint string, result any, method string, args ...any) error {
	calls := []rpc.BatchElem{{Method: method, Args: args, Result: result}}
	b.endpoints().Ask(ctx, endpoint, calls)
	return calls[0].Error
}

// askMany makes reads of one endpoint in one request or, if it refuses that, one after another until one fails.
func (b backend) askMany(ctx context.Context, endpoint string, calls []rpc.BatchElem) {
	b.endpoints().Ask(ctx, endpoint, calls)
	if len(calls) == 1 || !slices.ContainsFunc(calls, func(c rpc.BatchElem) bool { return refusesBatch(c.Error) }) {
		return
	}
	for i := range calls {
		b.endpoints().Ask(ctx, endpoint, calls[i:i+1])
		if calls[i].Error != nil {
			return
		}
	}
}

// refusesBatch reports an error that the same call might not get alone.
func refusesBatch(err error) bool {
	class := provider.ClassOf(err)
	return class == rotation.TooLarge || class == rotation.Unsupported || class == rotation.Unrecognized || class == rotation.Server
}
