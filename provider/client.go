package provider

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider/internal/multicall"
	"github.com/rpcrotor/rpcrotor/provider/internal/stream"
)

// ethClient is an alias so that the embedded field does not hide the Client method.
type ethClient = ethclient.Client

// Client is an ethclient.Client over a list of endpoints. It is safe for concurrent use.
//
// If every endpoint is down for an hour, each call waits until its context
// ends, or for 30 s if that has no deadline, and fails with an error that wraps
// [ErrUnavailable]. A write then has the outcome [NotSent]. Meanwhile the client
// probes, slowing to once a minute for each endpoint, and resumes by itself.
type Client struct {
	*RPC
	*ethClient
	directHandle
	streams   *stream.Streams
	multicall *multicall.Support
}

// Dial returns a client for a list of URLs, most preferred first. They may be
// parted by commas, semicolons, spaces or lines, and carry quotes and comments.
//
// Dial asks each endpoint for its chain, and returns as soon as that is clear.
// It waits a second at most for endpoints that do not answer, and succeeds even
// if all are down. It fails on a bad URL or option, on a tie between two
// chains, and when every endpoint is on another chain than [WithChainID] names.
// The context bounds Dial alone, not the client.
func Dial(ctx context.Context, urls string, opts ...Option) (*Client, error) {
	core, err := DialRPC(ctx, Ethereum, urls, opts...)
	if err != nil {
		return nil, err
	}
	// Of go-ethereum's transports, only HTTP carries the caller's context in, and Go errors out.
	inner, err := rpc.DialOptions(context.Background(), "http://rpcrotor", rpc.WithHTTPClient(core.HTTPClient()))
	if err != nil {
		core.Close()
		return nil, fmt.Errorf("rpcrotor: %w", err)
	}
	streams := core.pipeline.newStreams()
	return &Client{
		RPC:          core,
		ethClient:    ethclient.NewClient(inner),
		directHandle: direct.NewHandle(directEndpoints{core.pipeline, streams}),
		streams:      streams,
		multicall:    new(multicall.Support),
	}, nil
}

// Eth returns a real *ethclient.Client, for code that asks for that type.
// Its calls, and those of the *rpc.Client from Client, take the same path and
// keep the same promises. Closing either does nothing, and neither can subscribe.
func (c *Client) Eth() *ethclient.Client { return c.ethClient }

// Close ends calls under way, and releases every connection and goroutine.
// Later calls fail with [ErrClosed].
func (c *Client) Close() { c.RPC.Close() }
