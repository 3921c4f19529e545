// Package payments runs an outbox for rpcprobe serve: its configuration, its HTTP API and its webhooks.
package payments

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
)

// Service is a running outbox, with its API and its webhooks.
type Service struct {
	box  *outbox.Outbox
	conn *ledgerconn.Conn
	log  zerolog.Logger
	// Lists, waits and streams have bounds of their own, so that they leave room for submissions.
	requests, lists, waits, streams *semaphore.Weighted
	// background runs the webhooks. Its context also ends waits and streams.
	background *background.Group
	cursor     background.Shared[uint64]
}

// The bounds on what is being handled at a time.
const maxRequests, maxLists, maxWaits, maxStreams = 512, 16, 2048, 64

// Open opens the store, and starts sending and delivering.
func Open(ctx context.Context, cfg *Config, conn *ledgerconn.Conn, log zerolog.Logger) (*Service, error) {
	box, err := openOutbox(ctx, cfg, conn, log)
	if err != nil {
		return nil, err
	}
	s := &Service{
		box: box, conn: conn, log: log, background: background.NewGroup(),
		requests: semaphore.NewWeighted(maxRequests), lists: semaphore.NewWeighted(maxLists),
		waits: semaphore.NewWeighted(maxWaits), streams: semaphore.NewWeighted(maxStreams),
	}
	for _, w := range cfg.webhooks {
		consumer, err := box.Consumer(w.name)
		if err != nil {
			_ = s.Close(ctx)
			return nil, err
		}
		s.background.Go(func() { consumer.Run(s.background.Context(), w.deliver) })
	}
	return s, nil
}

func openOutbox(ctx context.Context, cfg *Config, conn *ledgerconn.Conn, log zerolog.Logger) (*outbox.Outbox, error) {
	settings := cfg.Outbox
	settings.Logger = log
	if !IsDatabase(cfg.Store) {
		return outbox.Open(cfg.Store, conn, settings)
	}
	replica, err := postgres.Open(ctx, cfg.Store, conn, settings)
	if err != nil {
		return nil, err
	}
	return replica.Outbox, nil
}

// Outbox returns the one that it runs.
func (s *Service) Outbox() *outbox.Outbox { return s.box }

// Health fails while the store cannot be read. Callers need no token, so they share a reading for a second.
func (s *Service) Health(ctx context.Context) error {
	_, err := s.cursor.Get(ctx, time.Now(), time.Second, func(context.Context) (uint64, error) { return s.box.Cursor() })
	return err
}

// Drain ends waits, streams and webhooks, which would otherwise keep a server from shutting down.
func (s *Service) Drain() { s.background.Stop() }

// Close lets sends that are under way finish until ctx ends.
func (s *Service) Close(ctx context.Context) error {
	s.Drain()
	s.background.Wait()
	return s.box.Close(ctx)
}
