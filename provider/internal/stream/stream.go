// Package stream turns the steps of the shared follower into subscriptions to
// heads, receipts and logs, and reads ranges of logs in pages. The methods of
// provider.Client that call it document what each promises.
package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/event"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	firstPause, maxPause = 25 * time.Millisecond, 2 * time.Second
	// refusalTimeout is how long a step is tried again after the endpoints have
	// refused it. The block may just have left the chain, or may not be indexed yet.
	refusalTimeout = 2 * time.Minute
	// sharedRefusalTimeout is the same for a reader that serves many, and can go on by asking for less.
	sharedRefusalTimeout = 5 * time.Second
)

var (
	// errStopped is what a consumer returns when its reader wants no more.
	errStopped    = errors.New("stopped")
	errNilChannel = errors.New("the channel is nil")
)

// Streams makes the subscriptions of one client.
type Streams struct {
	Follower                     *follow.Follower
	Blocks                       chain.Blocks
	Logs                         Logs
	BlockLogs                    *BlockLogs
	PendingHashes, PendingBodies *Pending
	Proofs                       bool // WithProofs is set
	Pool                         *node.Pool
	Group                        *background.Group
	Logger                       zerolog.Logger

	noWholeBlocks pause // their transactions cannot be checked on this chain
}

// consumer fetches what a step holds, and gives it to the reader. A step that
// fails is tried again, so a consumer must give the reader nothing until it can no longer fail.
type consumer func(context.Context, follow.Step) error

// run gives consume each step of the cursor, until that returns errStopped or cannot succeed. It closes the cursor.
func (s *Streams) run(ctx context.Context, cursor *follow.Cursor, patience time.Duration, consume consumer) error {
	defer cursor.Close()
	ctx, cancel := s.Group.Bind(ctx)
	defer cancel()
	for {
		switch err := s.advance(ctx, cursor, patience, consume); {
		case err == nil:
		case errors.Is(err, errStopped):
			return nil
		case s.Group.Stopped():
			return rotation.ErrClosed
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			return err
		}
	}
}

// advance moves the cursor on by one step. It tries again for as long as waiting may help.
func (s *Streams) advance(ctx context.Context, cursor *follow.Cursor, patience time.Duration, consume consumer) error {
	var refusedSince time.Time
	warned := false
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		step, err := cursor.Next(ctx)
		if err == nil {
			err = consume(ctx, step)
		}
		switch {
		case err == nil:
			cursor.Commit(step)
			return nil
		case errors.Is(err, errStopped), errors.Is(err, follow.ErrReorg), errors.Is(err, read.ErrUnprovable), ctx.Err() != nil, s.Group.Stopped():
			return err
		case !call.IsRefusal(err) || s.anyOutOfService():
			refusedSince = time.Time{}
		case refusedSince.IsZero():
			refusedSince = time.Now()
		case time.Since(refusedSince) > patience:
			return fmt.Errorf("following the chain after block %d: %w", cursor.Tip().Number, err)
		}
		if pause == maxPause && !warned {
			warned = true
			s.Logger.Warn().Uint64("after", cursor.Tip().Number).Err(err).Msg("a stream is held up")
		}
		cursor.Refresh()
		background.Sleep(ctx, pause)
	}
}

// anyOutOfService reports an endpoint that may come back, and serve what the others refuse.
func (s *Streams) anyOutOfService() bool {
	return slices.ContainsFunc(s.Pool.Nodes(), func(n *node.Node) bool {
		status, _ := s.Pool.Rotor.Status(n)
		return status.State == rotation.Cooling || status.State == rotation.Trial
	})
}

// subscribe runs a cursor in the background, until it fails or is unsubscribed.
func (s *Streams) subscribe(cursor *follow.Cursor, consume consumer) ethereum.Subscription {
	return event.NewSubscription(func(quit <-chan struct{}) error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		go func() {
			select {
			case <-quit:
				cancel()
			case <-ctx.Done():
			}
		}()
		return s.run(ctx, cursor, refusalTimeout, consume)
	})
}

func deliver[T any](ctx context.Context, ch chan<- T, items []T) error {
	for _, item := range items {
		select {
		case ch <- item:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
