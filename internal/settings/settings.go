// Package settings declares a client's settings, with their defaults and
// checks. Package provider gives users names for them, and ledgerconn and
// rpcprobe check a configuration here without connecting to anything.
package settings

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Client holds what applies to all endpoints. The options of package provider set and document its fields.
type Client struct {
	Chain        string // empty if the endpoints are to elect it
	MaxRetries   int
	Timeouts     Timeouts
	Endpoints    []Endpoint
	ReadMethods  []string
	MaxReply     int64
	CacheSize    int
	FailFast     bool
	Proofs       bool
	Unchecked    bool          // for rpcprobe, which must see what an endpoint really says
	Slack        time.Duration // for tests on the real clock; see rotation.Config
	TLS          *tls.Config
	Dial         func(ctx context.Context, network, address string) (net.Conn, error)
	NetworkCheck func(context.Context) error
	Hooks        []func(context.Context, rotation.Event)
	Logger       zerolog.Logger
}

// New applies options to the defaults.
func New[Option ~func(*Client) error](options []Option) (*Client, error) {
	c := &Client{MaxRetries: 6, MaxReply: 256 << 20, CacheSize: 32 << 20, Logger: zerolog.Nop()}
	for _, apply := range options {
		if apply == nil {
			return nil, errors.New("an Option is nil")
		}
		if err := apply(c); err != nil {
			return nil, err
		}
	}
	t := c.Timeouts.or(Timeouts{Connect: 3 * time.Second, Attempt: 10 * time.Second, HeavyAttempt: time.Minute})
	c.Timeouts = t.or(Timeouts{Call: max(30*time.Second, 2*t.Attempt), HeavyCall: max(2*time.Minute, 2*t.HeavyAttempt)})
	return c, nil
}

// SetTimeouts replaces the timeouts that are not zero in t.
func (c *Client) SetTimeouts(t Timeouts) error {
	c.Timeouts = t.or(c.Timeouts)
	return t.validate()
}

// CallTimeout bounds a whole call whose context has no deadline.
func (c *Client) CallTimeout() rotation.Limits {
	return rotation.Limits{Light: c.Timeouts.Call, Heavy: c.Timeouts.HeavyCall}
}

// Emit shows an event to every hook.
func (c *Client) Emit(ctx context.Context, e rotation.Event) {
	for _, hook := range c.Hooks {
		hook(ctx, e)
	}
}

// RotorConfig returns the part of the settings that package rotation applies.
func RotorConfig[E comparable](c *Client, probe func(context.Context, E) rotation.Verdict) rotation.Config[E] {
	cfg := rotation.Config[E]{
		MaxRetries:   c.MaxRetries,
		Timeout:      c.CallTimeout(),
		FailFast:     c.FailFast,
		Slack:        c.Slack,
		Probe:        probe,
		NetworkCheck: c.NetworkCheck,
		Logger:       c.Logger,
	}
	if len(c.Hooks) > 0 {
		cfg.Hook = c.Emit
	}
	return cfg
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

func (t Timeouts) or(defaults Timeouts) Timeouts {
	return Timeouts{
		Connect:      cmp.Or(t.Connect, defaults.Connect),
		Attempt:      cmp.Or(t.Attempt, defaults.Attempt),
		HeavyAttempt: cmp.Or(t.HeavyAttempt, defaults.HeavyAttempt),
		Call:         cmp.Or(t.Call, defaults.Call),
		HeavyCall:    cmp.Or(t.HeavyCall, defaults.HeavyCall),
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
