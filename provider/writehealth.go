package provider

import (
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxWriteFailures is how many writes in a row may fail before an endpoint is demoted.
	maxWriteFailures = 2
	firstDemotion    = time.Minute
	maxDemotion      = 30 * time.Minute
)

// writeHealth is an endpoint's record with writes. It is kept apart from the
// endpoint's health, as reads that succeed would hide writes that fail.
type writeHealth struct {
	logger zerolog.Logger

	mu       sync.Mutex
	failures int           // in a row
	reason   string        // of the latest demotion
	until    time.Time     // when that ends
	length   time.Duration // of that; it doubles while demotions follow one another
}

// record takes in the end of a write. A node's verdict on the transaction says nothing against the endpoint.
func (w *writeHealth) record(outcome Outcome, class Class, cause error) {
	switch {
	case outcome == Accepted || class == rotation.Answer:
		w.succeeded()
	case class == rotation.Canceled || class == rotation.Local || class == rotation.TooLarge:
	case w.failed() >= maxWriteFailures:
		w.demote(fmt.Sprintf("its latest writes failed: %s: %v", class, cause))
	}
}

func (w *writeHealth) succeeded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = 0
}

func (w *writeHealth) failed() (inARow int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures++
	return w.failures
}

func (w *writeHealth) demote(reason string) {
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

// problem says why writes avoid the endpoint. It is empty if they do not.
func (w *writeHealth) problem() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(w.until) {
		return w.reason
	}
	return ""
}
