// Package hub follows one chain for all of the gateway's filters and subscriptions, so that they cost
// the same calls as one. It keeps its own place on the chain, and so outlasts the client that it reads through.
package hub

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	// maxWatchers bounds the filters and subscriptions of one chain.
	maxWatchers = 65_536
	// retryPause is the pause before a source that has failed is started again.
	retryPause = time.Second
)

// The reasons why a watcher is refused, or ends.
var (
	ErrFull    = errors.New("the chain has too many filters and subscriptions")
	ErrBacklog = errors.New("its reader is too far behind")
	ErrClosed  = errors.New("the chain is no longer served")
)

// Hub is safe for concurrent use.
type Hub struct {
	log     zerolog.Logger
	running sync.WaitGroup
	head    background.Shared[uint64]

	mu       sync.Mutex
	client   *provider.Client // nil once it is closed
	feeds    map[string]*feed // by the key of their topic
	watchers int
	// stops ends each source that is running.
	stops map[source]context.CancelFunc
	// trail is the latest blocks, oldest first. moved is closed, and replaced, when it changes.
	trail []direct.Block
	moved chan struct{}
	// wideRefusal is how the endpoints last refused a filter without an address.
	wideRefusal   error
	wideRefusedAt time.Time
}

// New returns a Hub, which makes no call while nobody watches.
func New(client *provider.Client, log zerolog.Logger) *Hub {
	return &Hub{log: log, client: client, feeds: map[string]*feed{}, stops: map[source]context.CancelFunc{}, moved: make(chan struct{})}
}

// SetClient goes on through another client of the same chain, and misses no block.
func (h *Hub) SetClient(client *provider.Client) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client == client {
		return
	}
	h.client, h.wideRefusedAt = client, time.Time{}
	for s, stop := range h.stops {
		stop()
		h.start(s)
	}
}

// Close ends every watcher.
func (h *Hub) Close() {
	h.mu.Lock()
	h.client = nil
	h.endAll(func(*feed) bool { return true }, ErrClosed)
	h.mu.Unlock()
	h.running.Wait()
}

// Watch returns a Watcher of what happens from now on. The caller must close it.
func (h *Hub) Watch(ctx context.Context, topic Topic) (*Watcher, error) {
	w, err := h.add(topic)
	if err != nil || topic.source() != blocks {
		return w, err
	}
	// Until the first block is read, "now" has no place on the chain.
	if err := h.reach(ctx, 0); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (h *Hub) add(topic Topic) (*Watcher, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.client == nil:
		return nil, ErrClosed
	case h.watchers == maxWatchers:
		return nil, ErrFull
	case topic.width() == anyAddress && time.Since(h.wideRefusedAt) < refusalMemory:
		return nil, h.wideRefusal
	}
	f := h.feeds[topic.key]
	if f == nil {
		f = &feed{topic: topic, watchers: map[*Watcher]struct{}{}, last: new(link)}
		f.logs.matches = direct.Of(h.client).Matcher(topic.query)
		h.feeds[topic.key] = f
	}
	w := &Watcher{hub: h, feed: f, taken: f.last, wake: make(chan struct{}, 1)}
	f.watchers[w] = struct{}{}
	h.watchers++
	if h.stops[topic.source()] == nil {
		h.start(topic.source())
	}
	return w, nil
}

// start runs a source on the current client, and again whenever it fails. The caller holds mu.
func (h *Hub) start(s source) {
	ctx, stop := context.WithCancel(context.Background())
	h.stops[s] = stop
	client := h.client
	h.running.Go(func() {
		for lastWords := ""; ; {
			err := h.run(ctx, client, s)
			if ctx.Err() != nil {
				return
			}
			if err.Error() != lastWords {
				lastWords = err.Error()
				h.log.Warn().Str("stream", string(s)).Err(err).Msg("filters and subscriptions are held up")
			}
			if !background.Sleep(ctx, retryPause) {
				return
			}
		}
	})
}

// run always ends with an error.
func (h *Hub) run(ctx context.Context, client *provider.Client, s source) error {
	if s != blocks {
		return h.followPending(ctx, client, s)
	}
	reader := chainReader{h, client, ctx}
	err := direct.Of(client).FollowChain(ctx, reader)
	if errors.Is(err, provider.ErrReorg) { // what the watchers were told cannot be taken back
		h.mu.Lock()
		defer h.mu.Unlock()
		h.endAll(func(f *feed) bool { return f.topic.source() == blocks }, err)
	} else if ctx.Err() == nil {
		reader.shedWidestFeed()
	}
	return err
}

// endAll ends the watchers of some feeds. The caller holds mu.
func (h *Hub) endAll(which func(*feed) bool, err error) {
	for _, f := range h.feeds {
		if !which(f) {
			continue
		}
		for w := range f.watchers {
			w.end(err)
		}
	}
}
