package node

import "sync"

// OutageWatch tells one watcher whether every endpoint is lost. The watcher may come after an outage has begun.
type OutageWatch struct {
	mu      sync.Mutex // held while the watcher is told, so that it hears of changes in order
	outage  bool
	watcher func(outage bool)
}

// Watch sets the watcher, and tells it the present state.
func (w *OutageWatch) Watch(watcher func(outage bool)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watcher = watcher
	watcher(w.outage)
}

func (w *OutageWatch) set(outage bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outage = outage
	if w.watcher != nil {
		w.watcher(outage)
	}
}
