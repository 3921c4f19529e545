package gateway

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/rpc"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway/hub"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	maxFilters = 4096
	// filterLife is how long a filter lasts without a poll, as on geth.
	filterLife = 5 * time.Minute
)

// errNoFilter is in geth's words, by which clients know that they must make the filter again.
var errNoFilter = &refusal{serverError, "filter not found"}

// filters are kept here, as a node's own would be lost with that node. They outlast a reload.
type filters struct {
	hub *hub.Hub
	log zerolog.Logger

	mu   sync.Mutex
	byID map[string]*filter
}

type filter struct {
	watcher *hub.Watcher
	query   []byte // the parameters of a filter of logs, and otherwise nil
	expiry  *time.Timer
	// polledAt is when it was last used. It is guarded by filters.mu.
	polledAt time.Time
}

func newFilters(client *provider.Client, log zerolog.Logger) *filters {
	return &filters{hub: hub.New(client, log), log: log, byID: map[string]*filter{}}
}

func (s *filters) close() {
	s.hub.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.byID {
		f.expiry.Stop()
	}
}

func pendingTopic(full []byte) hub.Topic {
	if string(full) == "true" {
		return hub.PendingBodies
	}
	return hub.PendingHashes
}

func logsTopic(filter []byte) (hub.Topic, error) {
	topic, err := hub.Logs(filter)
	if err != nil {
		return topic, &refusal{invalidParams, text.Clean(err.Error(), 200)}
	}
	return topic, nil
}

func (s *filters) addLogs(ctx context.Context, params []byte) (json.RawMessage, error) {
	filter := jsonrpc.Param(params, 0)
	if filter == nil {
		return nil, &refusal{invalidParams, "missing value for required argument 0"}
	}
	topic, err := logsTopic(filter)
	if err != nil {
		return nil, err
	}
	return s.add(ctx, topic, slices.Concat([]byte("["), filter, []byte("]")))
}

func (s *filters) add(ctx context.Context, topic hub.Topic, query []byte) (json.RawMessage, error) {
	watcher, err := s.hub.Watch(ctx, topic)
	if err != nil {
		return nil, err
	}
	// The hub may be a moment behind the chain, and those blocks are not new to the caller.
	watcher.CatchUp(ctx, time.Now())
	_, _ = watcher.Take() // an error comes again at the first poll
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byID) >= maxFilters {
		watcher.Close()
		return nil, &refusal{serverError, "the gateway has too many filters"}
	}
	id := string(rpc.NewID())
	s.byID[id] = &filter{watcher: watcher, query: query, polledAt: time.Now(), expiry: time.AfterFunc(filterLife, func() { s.remove(id) })}
	return json.Marshal(id)
}

func (s *filters) remove(id string) (removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.byID[id]
	if f != nil {
		delete(s.byID, id)
		f.expiry.Stop()
		f.watcher.Close()
	}
	return f != nil
}

// use returns a copy of a filter, and starts its life again.
func (s *filters) use(id string) (filter, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.byID[id]
	if f == nil {
		return filter{}, false
	}
	f.expiry.Reset(filterLife)
	was := *f
	f.polledAt = time.Now()
	return was, true
}

func (s *filters) changes(ctx context.Context, id string) (json.RawMessage, error) {
	f, ok := s.use(id)
	if !ok {
		return nil, errNoFilter
	}
	f.watcher.CatchUp(ctx, f.polledAt)
	if ctx.Err() != nil { // nobody would get them
		return nil, ctx.Err()
	}
	s.use(id) // so that its next poll does not go by this one's reading of the head
	items, err := f.watcher.Take()
	if err != nil {
		s.log.Warn().Str("filter", id).Err(err).Msg("a filter was dropped")
		s.remove(id)
		return nil, errNoFilter
	}
	return json.Marshal(append([]json.RawMessage{}, items...))
}
