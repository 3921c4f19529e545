package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/read"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Option adapts a Client. With none, it is safe and at its best.
type Option func(*settings.Client) error

// Timeouts bound the waits of a call. A zero field keeps its default. Heavy
// calls are logs, traces and synchronous sends. Each field is a time.Duration:
//
//	Connect       the dial, and again TLS; 3 s
//	Attempt       10 s
//	HeavyAttempt  60 s
//	Call          a whole call whose context has no deadline; 30 s. It cannot be set for one endpoint
//	HeavyCall     the same for a heavy call; 2 min
type Timeouts = settings.Timeouts

// Endpoint holds the settings of one URL. Only URL is required. Its fields are:
//
//	URL       string
//	Name      string      // in errors, logs and statuses; the default is like "example.com#2"
//	Header    http.Header // sent to this endpoint only, and kept as secret as the URL
//	Timeouts  Timeouts
//	WriteOnly bool        // a private relay: if the list has any, writes go to those alone, and reads never do
//	Archive   bool        // it keeps old state, so reads of old blocks prefer it
//	Domain    string      // shared by endpoints that fail together; the default is the URL's registered domain
//	Tier      int         // it is not used while an endpoint of a lower tier can serve
//	RateLimit float64     // the most calls a second; the excess goes to other endpoints, or waits
type Endpoint = settings.Endpoint

// WithEndpoint gives settings to a URL of the list, or adds it at the end.
func WithEndpoint(e Endpoint) Option {
	return func(c *settings.Client) error {
		c.Endpoints = append(c.Endpoints, e)
		return nil
	}
}

// WithChainID names the chain. Without it, the majority of the endpoints decides.
func WithChainID(id uint64) Option {
	return func(c *settings.Client) error {
		if id == 0 {
			return errors.New("WithChainID: the id must not be 0")
		}
		c.Chain = strconv.FormatUint(id, 10)
		return nil
	}
}

// WithNetwork is WithChainID for other families: it takes Solana's genesis hash, or CometBFT's network name.
func WithNetwork(name string) Option {
	return func(c *settings.Client) error {
		if name == "" || text.Clean(name, node.MaxChainName) != name {
			return fmt.Errorf("WithNetwork: the name must be printable, and of 1 to %d characters", node.MaxChainName)
		}
		c.Chain = name
		return nil
	}
}

// WithMaxRetries caps the attempts after the first, which are also capped at
// twice the number of URLs. The default is 6, and 0 means one attempt,
// for which reads never share a request.
func WithMaxRetries(n int) Option {
	return func(c *settings.Client) error {
		c.MaxRetries = n
		return nil
	}
}

// WithTimeouts sets the timeouts of every endpoint that has none of its own.
func WithTimeouts(t Timeouts) Option {
	return func(c *settings.Client) error {
		return c.SetTimeouts(t)
	}
}

// WithReadMethods declares methods safe to repeat. Any method that the library
// does not know is otherwise a write, and is sent at most once.
func WithReadMethods(methods ...string) Option {
	return func(c *settings.Client) error {
		c.ReadMethods = append(c.ReadMethods, methods...)
		return nil
	}
}

// WithMaxReplySize sets the limit on a reply after decompression. The default is 256 MiB.
func WithMaxReplySize(bytes int64) Option {
	return func(c *settings.Client) error {
		if bytes <= 0 {
			return fmt.Errorf("WithMaxReplySize: %d is not positive", bytes)
		}
		c.MaxReply = min(bytes, 1<<40)
		return nil
	}
}

// WithFailFast makes a call fail at once, not wait, while no endpoint can take it.
func WithFailFast() Option {
	return func(c *settings.Client) error {
		c.FailFast = true
		return nil
	}
}

// WithProofs makes every read of logs or receipts provably whole. Each is answered from
// the receipts of whole blocks, which must match the root in the block's header. A range
// of logs then costs two calls for each of its blocks. On a chain whose roots cannot be
// recomputed, such reads fail with [ErrUnprovable].
func WithProofs() Option {
	return func(c *settings.Client) error {
		c.Proofs = true
		return nil
	}
}

// WithTLS sets the TLS configuration, for private roots or client certificates.
func WithTLS(cfg *tls.Config) Option {
	return func(c *settings.Client) error {
		c.TLS = cfg.Clone()
		return nil
	}
}

// WithDialer replaces the function that opens connections.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(c *settings.Client) error {
		if dial == nil {
			return errors.New("WithDialer: the dialer is nil")
		}
		c.Dial = dial
		return nil
	}
}

// WithNetworkCheck supplies a test of this host's own network, run when an
// outage begins. Without one, the errors of the endpoints decide its cause.
func WithNetworkCheck(check func(context.Context) error) Option {
	return func(c *settings.Client) error {
		c.NetworkCheck = check
		return nil
	}
}

// WithHook adds a function that sees every attempt, call, write, change of state and outage.
// It runs on the path of calls, so it must be quick, and safe for concurrent use.
// Close and SetEndpoints wait for it, so it may call those only from a new goroutine.
func WithHook(hook func(context.Context, rotation.Event)) Option {
	return func(c *settings.Client) error {
		if hook == nil {
			return errors.New("WithHook: the hook is nil")
		}
		c.Hooks = append(c.Hooks, hook)
		return nil
	}
}

// WithLogger logs changes of state, and failed attempts at debug level.
// Without it the library is silent.
func WithLogger(logger zerolog.Logger) Option {
	return func(c *settings.Client) error {
		c.Logger = logger
		return nil
	}
}

// WithQuorum returns a context whose reads need n endpoints to give the same
// answer at one block, and otherwise fail with a [*QuorumError]. A read of the
// newest block is pinned to the newest that n endpoints have. Reads that
// cannot be pinned (pending state, gas prices) are refused; writes are unaffected.
func WithQuorum(ctx context.Context, n int) context.Context { return read.WithQuorum(ctx, n) }

// WithCacheSize bounds the bytes that are kept of results which cannot change. The default is 32 MiB, and 0 keeps none.
func WithCacheSize(bytes int) Option {
	return func(c *settings.Client) error {
		if bytes < 0 {
			return fmt.Errorf("WithCacheSize: %d is negative", bytes)
		}
		c.CacheSize = bytes
		return nil
	}
}
