package follow_test

import (
	"context"
	"errors"
	"math/big"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

// silentChain answers polls for its head, and its subscriptions never notify.
type silentChain struct {
	follow.Chain
	head, stalls atomic.Int64
}

func (c *silentChain) Latest(context.Context) (*follow.Block, error) {
	head := c.head.Load()
	return &follow.Block{Number: uint64(head), Hash: common.BigToHash(big.NewInt(head))}, nil
}

func (c *silentChain) Listen(ctx context.Context, _ func(*follow.Block, bool) bool) {
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), follow.ErrStalled) {
		c.stalls.Add(1)
	}
}

func TestASubscriptionIsNotBlamedForABlockThatMayBeOlder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pace = 12 * time.Second
		chain, group := new(silentChain), background.NewGroup()
		defer group.Stop()
		cursor, err := follow.New(group, chain, chain, func() time.Duration { return pace }).Join(t.Context(), follow.Lag{})
		expect.OK(t, err)
		defer cursor.Close()

		chain.head.Add(1) // while the subscription opens
		time.Sleep(2 * pace)
		expect.Equal(t, "stalls after one block", chain.stalls.Load(), 0)
		chain.head.Add(1)
		time.Sleep(2 * pace)
		expect.Equal(t, "stalls after a block that it should have notified", chain.stalls.Load(), 1)
	})
}
