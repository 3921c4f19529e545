// Package probe examines each endpoint of a list on its own, through the
// library's client, and says which to trust. It only reads.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// List holds a session with each endpoint of one chain.
type List struct {
	chain    input.Chain
	sessions []*session
}

// Open connects to nothing until the List is used.
func Open(chain input.Chain) *List {
	l := &List{chain: chain}
	for _, e := range chain.Plan.Endpoints {
		u, _ := endpoint.Parse(e.URL) // the plan has checked it
		l.sessions = append(l.sessions, &session{spec: e, dialect: cmp.Or(dialect.Named(string(chain.Family)), dialect.Ethereum), known: chain.Family != "", redactor: endpoint.NewRedactor(u, e.Header)})
	}
	return l
}

// Close ends every session.
func (l *List) Close() {
	l.each(func(_ int, s *session) { s.close() })
}

// Redact removes the secrets of every endpoint from text.
func (l *List) Redact(text string) string {
	for _, s := range l.sessions {
		text = s.redactor.Redact(text)
	}
	return text
}

func (l *List) each(f func(i int, s *session)) {
	var all sync.WaitGroup
	for i, s := range l.sessions {
		all.Go(func() { f(i, s) })
	}
	all.Wait()
}

// session is a client of one endpoint, that makes one attempt for each call.
type session struct {
	spec     provider.Endpoint
	redactor *endpoint.Redactor
	dialect  *dialect.Dialect
	known    bool // the endpoint speaks that dialect
	client   *provider.RPC
	tls      atomic.Pointer[tls.ConnectionState]
}

func (s *session) close() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}

// refusalKey carries the function that ends a call at its first failed attempt.
type refusalKey struct{}

// do runs one request, and returns what the endpoint made of it.
func (s *session) do(ctx context.Context, request func(context.Context, *provider.RPC) error) (time.Duration, error) {
	// A client sets aside an endpoint that fails. A new one asks it again.
	if s.client != nil && s.client.Status().Endpoints[0].State != rotation.Healthy {
		s.close()
	}
	if s.client == nil {
		if err := s.dial(ctx); err != nil {
			return 0, err
		}
	}
	// The client would work around a limit, and the limit is what is being asked about.
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	start := time.Now()
	err := request(context.WithValue(ctx, refusalKey{}, refuse), s.client)
	if refusal, ok := errors.AsType[*rotation.Error](context.Cause(ctx)); ok {
		err = refusal
		s.close() // or it would remember the limit
	}
	return time.Since(start), err
}

func (s *session) call(ctx context.Context, result any, method string, args ...any) (time.Duration, error) {
	return s.do(ctx, func(ctx context.Context, c *provider.RPC) error {
		return c.CallContext(ctx, result, method, args...)
	})
}

// unchecked keeps the client from refusing or mending a wrong answer, which is what a probe is there to show.
func unchecked(c *settings.Client) error {
	c.Unchecked = true
	return nil
}

func (s *session) dial(ctx context.Context) (err error) {
	spec := s.spec
	spec.WriteOnly = false
	s.client, err = provider.DialRPC(ctx, s.family(), "", provider.WithEndpoint(spec), provider.WithMaxRetries(0), provider.WithFailFast(), unchecked,
		provider.WithTLS(&tls.Config{VerifyConnection: func(state tls.ConnectionState) error {
			s.tls.Store(&state)
			return nil
		}}),
		provider.WithHook(func(ctx context.Context, e rotation.Event) {
			if refuse, ok := ctx.Value(refusalKey{}).(context.CancelCauseFunc); ok && e.Type == rotation.Attempted && e.Class == rotation.TooLarge {
				refuse(&rotation.Error{Class: e.Class, Cause: e.Err})
			}
		}))
	return err
}

// cause is the endpoint's part of an error, without the client's account of its attempts.
func cause(err error) string {
	if gaveUp, ok := errors.AsType[*rotation.Error](err); ok && gaveUp.Cause != nil {
		err = gaveUp.Cause
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no reply in time"
	}
	return err.Error()
}
