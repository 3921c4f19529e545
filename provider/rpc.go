package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/rpcrotor/rpcrotor/provider/internal/roundtrip"
)

// Family is a family of chains that share an API.
type Family string

// The families.
const (
	Ethereum Family = "ethereum"
	Solana   Family = "solana"
	CometBFT Family = "cometbft" // Cosmos chains, such as Fetch.ai
)

// RPC is JSON-RPC over a list of endpoints, for any [Family]: the part of a
// [Client] that has no Ethereum types. It is safe for concurrent use, and meets an outage as a Client does.
type RPC struct {
	pipeline *pipeline
}

// DialRPC is [Dial] for any family. Make raw calls with it, or give [RPC.HTTPClient] to that family's SDK.
func DialRPC(ctx context.Context, family Family, urls string, opts ...Option) (*RPC, error) {
	p, err := newPipeline(family, urls, opts)
	if err != nil {
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	if err := p.identity.Elect(ctx); err != nil {
		p.close()
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	return &RPC{pipeline: p}, nil
}

// Close ends calls under way, and releases every connection and goroutine.
// Later calls fail with [ErrClosed].
func (c *RPC) Close() { c.pipeline.close() }

// SetEndpoints replaces the list while the client runs. Its arguments are read
// as Dial's list and [WithEndpoint] are. An endpoint whose settings are unchanged
// keeps its health and connections, and calls under way finish where they are.
// The chain stays the same. On an error, so does the list.
func (c *RPC) SetEndpoints(urls string, settings ...Endpoint) error {
	// Fix keeps the new endpoints from electing another chain.
	err := c.pipeline.pool.Replace(urls, settings, c.pipeline.identity.Fix)
	if err == nil {
		c.pipeline.forks.Reset()
	}
	if err == nil || errors.Is(err, ErrClosed) {
		return err
	}
	return fmt.Errorf("rpcrotor: %w", err)
}

// HTTPClient returns a client that answers any JSON-RPC POST from the endpoints,
// whatever its URL. Give it to an SDK, and turn that SDK's own retries off.
// A node's answer comes as JSON-RPC. Any other failure, and that of a write, comes
// as the request's error, for [ClassOf] and [OutcomeOf].
func (c *RPC) HTTPClient() *http.Client {
	return &http.Client{Transport: roundtrip.Transport{Dialect: c.pipeline.dialect, Send: c.pipeline.dispatch}}
}

// String names the client without printing its fields, which hold the URLs.
func (c *RPC) String() string {
	return fmt.Sprintf("provider.Client(%d endpoints)", len(c.pipeline.pool.Nodes()))
}

// GoString is String.
func (c *RPC) GoString() string { return c.String() }
