package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// errStopped is what a step returns when its reader wants no more.
var errStopped = errors.New("stopped")

// refusalPatience is how long a step is tried again after a node has refused
// it. The block may just have left the chain, or may not be indexed yet.
const refusalPatience = 2 * time.Minute

// walk gives take each step, until it returns errStopped or cannot succeed.
// Take must do nothing that it cannot repeat until it can no longer fail.
func (c *Client) walk(ctx context.Context, cursor *follow.Cursor, take func(context.Context, follow.Step) error) error {
	defer cursor.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	var (
		refusedAt time.Time
		warned    bool
	)
	const firstPause, maxPause = 25 * time.Millisecond, 2 * time.Second
	for pause := firstPause; ; {
		step, err := cursor.Next(ctx)
		if err == nil {
			err = take(ctx, step)
		}
		switch {
		case err == nil:
			cursor.Commit(step)
			pause, refusedAt, warned = firstPause, time.Time{}, false
			continue
		case errors.Is(err, errStopped):
			return nil
		case c.ctx.Err() != nil:
			return ErrClosed
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrReorg):
			return err
		case !slices.Contains(refusals, ClassOf(err)) || c.someoneAway():
			refusedAt = time.Time{}
		case refusedAt.IsZero():
			refusedAt = time.Now()
		case time.Since(refusedAt) > refusalPatience:
			return fmt.Errorf("following the chain after block %d: %w", cursor.Tip().Number, err)
		}
		if pause == maxPause && !warned {
			warned = true
			c.cfg.logger.Warn().Uint64("after", cursor.Tip().Number).Err(err).Msg("a stream is held up")
		}
		cursor.Doubt()
		follow.Sleep(ctx, pause)
		pause = min(2*pause, maxPause)
	}
}

// someoneAway reports an endpoint that is out of service, and may serve what the others refuse.
func (c *Client) someoneAway() bool {
	return slices.ContainsFunc(c.Status().Endpoints, func(e EndpointStatus) bool { return e.State == rotation.Cooling || e.State == rotation.Trial })
}

// refusals are the failures that waiting does not mend.
var refusals = []Class{rotation.Answer, rotation.Unrecognized, rotation.Pruned, rotation.Unsupported, rotation.TooLarge, rotation.Local}

// inParallel returns n results in order, of which a few are fetched at a time.
func inParallel[T any](ctx context.Context, n int, fetch func(context.Context, int) (T, error)) ([]T, error) {
	results := make([]T, n)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * maxPieces)
	for i := range n {
		group.Go(func() (err error) {
			results[i], err = fetch(ctx, i)
			return err
		})
	}
	return results, group.Wait()
}
