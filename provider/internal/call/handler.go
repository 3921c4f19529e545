// Package call holds what every stage of the pipeline shares: requests,
// replies, the handler that turns one into the other, and the errors that
// replies carry. docs/architecture.md shows how the stages fit together.
package call

import "context"

// Handler answers a batch. A stage is a Handler that passes some or all of the
// work on to another, which it keeps in a field named Next.
//
// Handle returns one reply for each request, in order, and reports failures
// in the replies. It must be safe for concurrent use. It must not change the
// requests: to send something else, it passes on a copy. The returned slice
// belongs to the caller, who may replace its elements.
type Handler interface {
	Handle(ctx context.Context, b Batch) []Reply
}

// HandlerFunc makes a function a Handler.
type HandlerFunc func(ctx context.Context, b Batch) []Reply

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, b Batch) []Reply { return f(ctx, b) }
