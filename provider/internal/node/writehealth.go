package node

import (
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxWriteFailures is how many writes in a row may fail before an endpoint is demoted.
	maxWriteFailures = 2
	firstDemotion    = time.Minute
	maxDemotion      = 30 * time.Minute
)

// WriteHealth is an endpoint's record with writes. It is kept apart from the
// endpoint's health, as reads that succeed would hide writes that fail.
type WriteHealth struct {
	logger zerolog.Logger

	mu       sync.Mutex
	failures int           // in a row
	reason   string        // of the latest demotion
	until    time.Time     // when that ends
	length   time.Duration // of that; it doubles while demotions follow one another
}

// Record takes in the end of a write. A node's verdict on the transaction says nothing against the endpoint.
func (w *WriteHealth) Record(outcome call.Outcome, class rotation.Class, cause error) {
	switch {
	case outcome == call.Accepted || class == rotation.Answer:
		w.succeeded()
	case class == rotation.Canceled || class == rotation.Local || class == rotation.TooLarge:
	case w.failed() >= maxWriteFailures:
		w.Demote(fmt.Sprintf("its latest writes failed: %s: %v", class, cause))
	}
}

func (w *WriteHealth) succeeded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = 0
}

func (w *WriteHealth) failed() (inARow int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures++
	return w.failures
}

// Demote keeps writes away from the endpoint for a while. It does nothing while an earlier demotion lasts.
func (w *WriteHealth) Demote(reason string) {
	w.mu.Lock()
	now := time.Now()
	if now.Before(w.until) {
		w.mu.Unlock()
		return
	}
	if now.Sub(w.until) > maxDemotion {
		w.length = 0
	}
	w.length = min(max(2*w.length, firstDemotion), maxDemotion)
	w.reason, w.until = reason, now.Add(w.length)
	length := w.length
	w.mu.Unlock()
	w.logger.Warn().Str("reason", reason).Dur("for", length).Msg("endpoint is passed over for writes")
}

// Problem says why writes avoid the endpoint. It is empty if they do not.
func (w *WriteHealth) Problem() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(w.until) {
		return w.reason
	}
	return ""
}
