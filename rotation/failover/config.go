package failover

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Config adapts a Transport. Its zero value is safe.
type Config struct {
	// Headers gives some of the URLs, written as in the list, headers that go to them alone.
	// A request's own headers go to every endpoint.
	Headers map[string]http.Header
	// Attempts caps those of a request, as does twice the number of URLs plus one. The default is 7.
	Attempts int
	// Writes lists the starts of paths that are writes whatever the method, such as CometBFT's "/broadcast_tx_".
	Writes []string
	// SharedKeys declares that the servers share one store of Idempotency-Key
	// values, so that a write which carries that header can fail over.
	SharedKeys bool
	// Check, if set, says whether a reply of status 2xx is good. It gets the first
	// bytes of the body, at most 512, and must not read more. See [JSON].
	Check func(resp *http.Response, start []byte) error
	// Answers lists statuses that any endpoint would give, and that would otherwise fail over: 500 for Cosmos REST.
	Answers []int
	// HealthPath is fetched to see whether an endpoint that failed is back. Any status below 500 will do, but 401, 402 and 429.
	HealthPath string

	ConnectTimeout time.Duration // 3 s
	// AttemptTimeout bounds the upload and the wait for a reply's headers, and then each wait for more of its body; 10 s.
	AttemptTimeout time.Duration
	// Timeout bounds all attempts together, if the request has no deadline; 30 s, or twice AttemptTimeout if that is more.
	Timeout time.Duration

	TLS    *tls.Config
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Hook   func(context.Context, rotation.Event)
	Logger zerolog.Logger
}

// base is one endpoint.
type base struct {
	url      *url.URL
	name     string
	wire     *wire.HTTP
	redactor *endpoint.Redactor
}

// New returns a Transport over base URLs, most preferred first. It connects to nothing until it is used.
func New(urls string, cfg Config) (*Transport, error) {
	t, err := newTransport(urls, cfg)
	if err != nil {
		return nil, fmt.Errorf("failover: %w", err)
	}
	return t, nil
}

func newTransport(urls string, cfg Config) (*Transport, error) {
	if cfg.Attempts < 0 || cfg.ConnectTimeout < 0 || cfg.AttemptTimeout < 0 || cfg.Timeout < 0 {
		return nil, errors.New("the setting Attempts and the timeouts must not be negative")
	}
	cfg.ConnectTimeout, cfg.AttemptTimeout = cmp.Or(cfg.ConnectTimeout, 3*time.Second), cmp.Or(cfg.AttemptTimeout, 10*time.Second)
	cfg.Timeout = cmp.Or(cfg.Timeout, max(30*time.Second, 2*cfg.AttemptTimeout))
	list, err := endpoint.ParseList(urls)
	if err != nil {
		return nil, err
	}
	headers := map[string]http.Header{}
	for raw, header := range cfg.Headers {
		u, err := endpoint.Parse(raw)
		if err != nil || !slices.ContainsFunc(list, func(listed *url.URL) bool { return listed.String() == u.String() }) {
			return nil, errors.New("a key of Headers is not a URL of the list")
		}
		headers[u.String()], err = endpoint.Header(header)
		if err != nil {
			return nil, err
		}
	}
	t := &Transport{cfg: cfg}
	var endpoints []rotation.Endpoint[*base]
	for i, u := range list {
		header := headers[u.String()]
		b := &base{url: u, name: endpoint.Label(u, i+1), redactor: endpoint.NewRedactor(u, header)}
		if endpoint.IsWebSocket(u) {
			return nil, fmt.Errorf("%s is not an http:// or https:// URL", b.name)
		}
		b.wire, err = wire.NewHTTP(wire.Config{URL: u, Header: header, TLS: cfg.TLS, Dial: cfg.Dial, ConnectTimeout: cfg.ConnectTimeout, Redactor: b.redactor})
		if err != nil {
			return nil, err
		}
		t.bases = append(t.bases, b)
		endpoints = append(endpoints, rotation.Endpoint[*base]{
			Target: b, Name: b.name, Domain: endpoint.Domain(u), Timeout: rotation.Limits{Light: cfg.AttemptTimeout, Heavy: cfg.AttemptTimeout},
		})
	}
	t.rotor, err = rotation.New(rotation.Config[*base]{
		MaxRetries: cmp.Or(cfg.Attempts, 7) - 1, Timeout: rotation.Limits{Light: cfg.Timeout, Heavy: cfg.Timeout}, Probe: t.probe, Hook: cfg.Hook, Logger: cfg.Logger,
	}, endpoints)
	return t, err
}
