// Package background runs a client's goroutines, so that Close can end them and wait for them.
// It also has the ways in which goroutines sleep, wake each other, and work side by side.
package background

import (
	"context"
	"sync"
)

// Group is the goroutines of one client.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex // keeps Go from starting a goroutine after Stop
	running sync.WaitGroup
}

// NewGroup returns a Group that runs until Stop.
func NewGroup() *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel}
}

// Context ends at Stop.
func (g *Group) Context() context.Context { return g.ctx }

// Stopped reports whether Stop has been called.
func (g *Group) Stopped() bool { return g.ctx.Err() != nil }

// Go runs f in a goroutine. After Stop it does not, and returns false.
func (g *Group) Go(f func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Stopped() {
		return false
	}
	g.running.Go(f)
	return true
}

// Bind returns a context that ends when ctx does, or at Stop.
func (g *Group) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(g.ctx, cancel)
	return ctx, func() {
		unbind()
		cancel()
	}
}

// Stop ends the group's context.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Wait returns when every goroutine has. Call Stop first.
func (g *Group) Wait() { g.running.Wait() }
