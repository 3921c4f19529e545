package txmgr

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

// Offline returns a Queue that has no chain. It takes the operator's commands on a journal, and must not be run.
func Offline(ctx context.Context, address common.Address, journal Journal, inherited uint64, canSign bool) (*Queue, error) {
	cfg := QueueConfig{Journal: journal, Inherited: inherited}
	cfg.Siblings = func(context.Context, string) ([]*Queue, error) { return nil, nil }
	q, err := New(context.Background(), noChain{}, 0).Own(address).Attach(ctx, cfg)
	if err == nil {
		q.account.state.canSign = canSign
	}
	return q, err
}

// noChain has the two methods of a Backend that commands use.
type noChain struct{ Backend }

func (noChain) BlockTime() time.Duration { return 0 }

func (noChain) Writers() (count int, private bool) { return 0, false }
