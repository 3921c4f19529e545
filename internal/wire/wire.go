// Package wire makes one exchange with one endpoint, over HTTP or WebSocket. It
// never repeats a request, and it can prove that a failed one was not sent.
package wire

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Transport carries exchanges to one endpoint.
type Transport interface {
	// Exchange's verdict is OK if a whole reply came, whatever it says.
	Exchange(context.Context, Request) (Response, rotation.Verdict)
	// Disconnects counts the connections that broke or were closed from the other
	// side. When it moves, another server may be answering at the address.
	Disconnects() uint64
	// Close ends every connection, and the exchanges on them.
	Close()
}

// New connects to nothing until it is used.
func New(cfg Config) (Transport, error) {
	if endpoint.IsWebSocket(cfg.URL) {
		return NewSocket(cfg, nil)
	}
	return NewHTTP(cfg)
}

// Config says how to reach one endpoint.
type Config struct {
	URL            *url.URL
	Header         http.Header
	TLS            *tls.Config
	Dial           func(ctx context.Context, network, address string) (net.Conn, error)
	ConnectTimeout time.Duration
	MaxReply       int64
	Redactor       *endpoint.Redactor
	// Memory, if set, bounds the HTTP replies that are being read. Endpoints can share one.
	Memory *Memory
	// AlwaysReady keeps a connection ready however long the endpoint goes unused.
	AlwaysReady bool
}

// Request is one body to send.
type Request struct {
	Body []byte
	// Once says that it must not arrive twice. The verdict's NotSent is then a proof.
	Once bool
	// MaxReply, if set, replaces the Config's.
	MaxReply int64
	// The body's calls have the ids from FirstID up to, but without, EndID.
	FirstID, EndID uint64
}

// Response is a reply of any status, read to its end.
type Response struct {
	Status     int
	RetryAfter time.Duration
	Body       []byte
	// NotSent marks the response to a WebSocket handshake that was refused. The request itself never left.
	NotSent bool
	// Ambiguous marks an error that came on a WebSocket with no id, and may be for another request.
	Ambiguous bool
}

func (cfg Config) header() http.Header {
	header := http.Header{"User-Agent": {"rpcrotor"}}
	maps.Copy(header, cfg.credentials())
	return header
}

func (cfg Config) credentials() http.Header {
	header := http.Header{}
	if user := cfg.URL.User; user != nil {
		password, _ := user.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, values := range cfg.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	return header
}

// proxy is the one that the environment names for the URL, if any.
func (cfg Config) proxy() (func(*http.Request) (*url.URL, error), error) {
	target := url.URL{Scheme: "http", Host: cfg.URL.Host}
	if endpoint.Secure(cfg.URL) {
		target.Scheme = "https"
	}
	proxy, err := httpproxy.FromEnvironment().ProxyFunc()(&target)
	if err != nil {
		return nil, errProxySetting
	}
	return http.ProxyURL(proxy), nil
}
