package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Option adapts a Client. With none, it is safe and at its best.
type Option func(*config) error

type config struct {
	chain        string
	maxRetries   int
	timeouts     Timeouts
	endpoints    []Endpoint
	reads        []string
	maxReply     int64
	failFast     bool
	tls          *tls.Config
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	networkCheck func(context.Context) error
	hooks        []func(context.Context, rotation.Event)
	logger       zerolog.Logger
}

func newConfig(opts []Option) (config, error) {
	cfg := config{maxRetries: 6, maxReply: 256 << 20, logger: zerolog.Nop()}
	for _, opt := range opts {
		if opt == nil {
			return cfg, errors.New("an Option is nil")
		}
		if err := opt(&cfg); err != nil {
			return cfg, err
		}
	}
	t := cfg.timeouts.or(Timeouts{Connect: 3 * time.Second, Attempt: 10 * time.Second, HeavyAttempt: time.Minute})
	cfg.timeouts = t.or(Timeouts{Call: max(30*time.Second, 2*t.Attempt), HeavyCall: max(2*time.Minute, 2*t.HeavyAttempt)})
	return cfg, nil
}

// Timeouts bound the waits of a call. A zero field keeps its default.
// Heavy calls are logs, traces and synchronous sends.
type Timeouts struct {
	Connect      time.Duration // for the dial, and again for TLS; 3 s
	Attempt      time.Duration // 10 s
	HeavyAttempt time.Duration // 60 s
	// Call and HeavyCall bound a whole call whose context has no deadline:
	// 30 s and 2 min. They cannot be set for one endpoint.
	Call      time.Duration
	HeavyCall time.Duration
}

func (t Timeouts) or(d Timeouts) Timeouts {
	return Timeouts{
		cmp.Or(t.Connect, d.Connect), cmp.Or(t.Attempt, d.Attempt), cmp.Or(t.HeavyAttempt, d.HeavyAttempt),
		cmp.Or(t.Call, d.Call), cmp.Or(t.HeavyCall, d.HeavyCall),
	}
}

func (t Timeouts) validate() error {
	names := []string{"Connect", "Attempt", "HeavyAttempt", "Call", "HeavyCall"}
	for i, d := range []time.Duration{t.Connect, t.Attempt, t.HeavyAttempt, t.Call, t.HeavyCall} {
		if d < 0 {
			return fmt.Errorf("the setting Timeouts.%s is %v: it must not be negative", names[i], d)
		}
	}
	return nil
}

// Endpoint holds the settings of one URL. Only URL is required.
type Endpoint struct {
	URL string
	// Name stands for the endpoint in errors, logs and statuses. The default is
	// its registered domain and its place in the list, as in "example.com#2".
	Name string
	// Header is sent to this endpoint only. Its values are kept as secret as the URL.
	Header   http.Header
	Timeouts Timeouts
	// WriteOnly marks a private relay. If the list has any, writes go to those
	// alone, and never fall back to a public node. Reads never go to them.
	WriteOnly bool
	// Archive marks a node that keeps old state. Reads of old blocks prefer it.
	Archive bool
	// Domain is shared by endpoints that fail together. Failover goes to
	// another domain first. The default is the URL's registered domain.
	Domain string
	// Tier keeps a costly endpoint unused while one of a lower tier can serve.
	Tier int
	// RateLimit is the most calls a second. The excess goes to other endpoints, or waits.
	RateLimit float64
}

// WithEndpoint gives settings to a URL of the list, or adds it at the end.
func WithEndpoint(e Endpoint) Option {
	return func(c *config) error {
		c.endpoints = append(c.endpoints, e)
		return nil
	}
}

// WithChainID names the chain. Without it, the majority of the endpoints decides.
func WithChainID(id uint64) Option {
	return func(c *config) error {
		if c.chain = strconv.FormatUint(id, 10); id == 0 {
			return errors.New("WithChainID: the id must not be 0")
		}
		return nil
	}
}

// WithNetwork is WithChainID for other families: it takes Solana's genesis hash, or CometBFT's network name.
func WithNetwork(name string) Option {
	return func(c *config) error {
		if c.chain = name; name == "" || text.Clean(name, maxChainName) != name {
			return fmt.Errorf("WithNetwork: the name must be printable, and of 1 to %d characters", maxChainName)
		}
		return nil
	}
}

// WithMaxRetries caps the attempts after the first, which are also capped at
// twice the number of URLs. The default is 6, and 0 means one attempt,
// for which reads never share a request.
func WithMaxRetries(n int) Option {
	return func(c *config) error {
		c.maxRetries = n
		return nil
	}
}

// WithTimeouts sets the timeouts of every endpoint that has none of its own.
func WithTimeouts(t Timeouts) Option {
	return func(c *config) error {
		c.timeouts = t.or(c.timeouts)
		return t.validate()
	}
}

// WithReadMethods declares methods safe to repeat. Any method that the library
// does not know is otherwise a write, and is sent at most once.
func WithReadMethods(methods ...string) Option {
	return func(c *config) error {
		c.reads = append(c.reads, methods...)
		return nil
	}
}

// WithMaxReplySize sets the limit on a reply after decompression. The default is 256 MiB.
func WithMaxReplySize(bytes int64) Option {
	return func(c *config) error {
		if c.maxReply = min(bytes, 1<<40); bytes <= 0 {
			return fmt.Errorf("WithMaxReplySize: %d is not positive", bytes)
		}
		return nil
	}
}

// WithFailFast makes a call fail at once, not wait, while no endpoint can take it.
func WithFailFast() Option {
	return func(c *config) error {
		c.failFast = true
		return nil
	}
}

// WithTLS sets the TLS configuration, for private roots or client certificates.
func WithTLS(cfg *tls.Config) Option {
	return func(c *config) error {
		c.tls = cfg.Clone()
		return nil
	}
}

// WithDialer replaces the function that opens connections.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(c *config) error {
		if c.dial = dial; dial == nil {
			return errors.New("WithDialer: the dialer is nil")
		}
		return nil
	}
}

// WithNetworkCheck supplies a test of this host's own network, run when an
// outage begins. Without one, the errors of the endpoints decide its cause.
func WithNetworkCheck(check func(context.Context) error) Option {
	return func(c *config) error {
		c.networkCheck = check
		return nil
	}
}

// WithHook adds a function that sees every attempt, call, write, change of state and outage.
// It runs on the path of calls, so it must be quick, and safe for concurrent use.
// Close and SetEndpoints wait for it, so it may call those only from a new goroutine.
func WithHook(hook func(context.Context, rotation.Event)) Option {
	return func(c *config) error {
		if c.hooks = append(c.hooks, hook); hook == nil {
			return errors.New("WithHook: the hook is nil")
		}
		return nil
	}
}

// WithLogger logs changes of state, and failed attempts at debug level.
// Without it the library is silent.
func WithLogger(logger zerolog.Logger) Option {
	return func(c *config) error {
		c.logger = logger
		return nil
	}
}
