package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// The pause after a consumer has failed doubles between these.
const minConsumerPause, maxConsumerPause = 250 * time.Millisecond, 30 * time.Second

// Consumer is a reader of the feed whose cursor is kept in the outbox's own store.
type Consumer struct {
	box  *Outbox
	name string
}

// Consumer returns the consumer of that name. One that is new gets the changes from now on.
func (o *Outbox) Consumer(name string) (*Consumer, error) {
	if !validKey(name) {
		return nil, fmt.Errorf("outbox: a consumer's name must be printable text of 1 to %d bytes", maxKey)
	}
	c := &Consumer{box: o, name: name}
	last, err := o.Cursor()
	if err == nil {
		_, err = o.store.Mark(context.Background(), c.mark(), last)
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: consumer %q: %w", name, err)
	}
	return c, nil
}

func (c *Consumer) mark() string { return "consumer " + c.name }

// Run passes every change to handle at least once, in order and in pages, until ctx ends or the outbox closes. A page for
// which handle fails is logged, and passed again after a pause. Of the replicas that run a consumer, one gets its changes or, for a moment when replicas come or go, two.
func (c *Consumer) Run(ctx context.Context, handle func(context.Context, []Change) error) {
	o := c.box
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.stopping, cancel)()
	if o.replica != nil {
		defer o.replica.offer(c.name)()
	}
	for pause := time.Duration(0); background.Sleep(ctx, pause); {
		if o.replica != nil && !o.replica.feeds(c.name) {
			pause = pollEvery
		} else if err := c.passPage(ctx, handle); err != nil && ctx.Err() == nil {
			pause = min(max(2*pause, minConsumerPause), maxConsumerPause)
			o.cfg.Logger.Warn().Str("consumer", c.name).Err(err).Stringer("pause", pause).Msg("changes were not delivered, and are tried again")
		} else {
			pause = 0
		}
	}
}

func (c *Consumer) passPage(ctx context.Context, handle func(context.Context, []Change) error) error {
	o := c.box
	cursor, err := o.store.Mark(ctx, c.mark(), 0)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, reportEvery) // after which another replica may be the one to feed it
	defer cancel()
	page, err := o.Changes(waiting, cursor)
	if errors.Is(err, ErrCursor) {
		o.cfg.Logger.Error().Str("consumer", c.name).Msg("changes that were never delivered are older than Keep: the consumer goes on with the oldest that is kept")
		return o.store.SetMark(ctx, c.mark(), 0)
	}
	if len(page) == 0 {
		return err
	}
	if err := handle(ctx, page); err != nil {
		return err
	}
	return o.store.SetMark(context.WithoutCancel(ctx), c.mark(), page[len(page)-1].Cursor)
}
