package hub

import (
	"encoding/json"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// maxBacklog bounds the bytes that one watcher has yet to take.
const maxBacklog = 32 << 20

// feed is the watchers of one topic. They share one linked list of what has happened, in which each has
// a place, so a backlog takes the same memory for any number of them. Hub.mu guards all but the topic.
type feed struct {
	topic    Topic
	watchers map[*Watcher]struct{}
	last     *link // the start of the list is held only by the slowest watcher
	logs     logFeed
}

// link holds the items of one push.
type link struct {
	items []json.RawMessage
	total int64 // the bytes that the feed has had, up to and with these
	next  *link
}

// push gives items to every watcher. The caller holds Hub.mu.
func (f *feed) push(items ...json.RawMessage) {
	if len(items) == 0 {
		return
	}
	f.last.next = &link{items: items, total: f.last.total + int64(sizeOf(items))}
	f.last = f.last.next
	for w := range f.watchers {
		background.Wake(w.wake)
	}
}

// dropSlowReaders ends the watchers that have too much waiting. It comes before more is pushed, which they have had no chance to take.
func (f *feed) dropSlowReaders() {
	for w := range f.watchers {
		if w.tooFarBehind() {
			w.end(ErrBacklog)
		}
	}
}

// Watcher is one filter or subscription.
type Watcher struct {
	hub  *Hub
	feed *feed
	wake chan struct{}

	// Guarded by Hub.mu.
	taken *link // the last that it has had; nil once it has ended
	err   error
}

// tooFarBehind is for a watcher that has not ended. The caller holds Hub.mu.
func (w *Watcher) tooFarBehind() bool { return w.feed.last.total-w.taken.total > maxBacklog }

// end removes the watcher, and stops its source if it was the last. The caller holds Hub.mu.
func (w *Watcher) end(err error) {
	if w.err != nil {
		return
	}
	h, f := w.hub, w.feed
	w.err, w.taken = err, nil
	background.Wake(w.wake)
	delete(f.watchers, w)
	h.watchers--
	if len(f.watchers) > 0 {
		return
	}
	delete(h.feeds, f.topic.key)
	s := f.topic.source()
	for _, other := range h.feeds {
		if other.topic.source() == s {
			return
		}
	}
	h.stops[s]()
	delete(h.stops, s)
	if s == blocks {
		h.trail = nil
	}
}

// Ready is signalled when Take has something new to return.
func (w *Watcher) Ready() <-chan struct{} { return w.wake }

// Take returns what has happened since its last call, in the node's JSON, or else why the watcher has ended.
func (w *Watcher) Take() ([]json.RawMessage, error) {
	w.hub.mu.Lock()
	taken, last, err := w.taken, w.feed.last, w.err
	if err == nil {
		w.taken = last
	}
	w.hub.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// Only the last link can still change, so a long backlog is read without the lock.
	var items []json.RawMessage
	for taken != last {
		taken = taken.next
		items = append(items, taken.items...)
	}
	return items, nil
}

// Close ends the watcher.
func (w *Watcher) Close() {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.end(ErrClosed)
}
