package provider_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestListsAsPeopleWriteThem(t *testing.T) {
	for _, list := range []string{
		"A,B", "A, B,", "A;B", "A B", "A\tB", "A\nB\n", "\uFEFFA\r\n\r\nB\r\n", "A\rB", `"A","B"`, `'A', 'B'`, `"A,B"`, `["A", "B"]`, "[A, B]",
		"“A”, “B”", "# mine, it's paid\nA # first; best\n\n  B\n// http://node.c.test", "- A\n- B", "A,B,A,A/,A:80", "HTTP://NODE.A.TEST,B", "A\u00a0B\u200b",
	} {
		inBubble(t, 2, func(t *testing.T, w world) {
			typed := strings.NewReplacer("NODE.A", "NODE.A", "A", w.URL(0), "B", w.URL(1)).Replace(list)
			var names []string
			for _, e := range dial(t, typed, provider.WithDialer(w.Dial)).Status().Endpoints {
				names = append(names, e.Name)
			}
			expect.Equal(t, fmt.Sprintf("%q", list), strings.Join(names, " "), "a.test#1 b.test#2")
		})
	}
}

func refuseDials(context.Context, string, string) (net.Conn, error) { return nil, fakenode.ErrRefused }

func TestBadInputIsNamedWithoutItsKey(t *testing.T) {
	const ok = "http://a.test"
	endpoint := func(e provider.Endpoint) provider.Option { e.URL = ok; return provider.WithEndpoint(e) }
	var many strings.Builder
	for i := range 1001 {
		fmt.Fprintf(&many, "http://a.test/%d\n", i)
	}
	for _, tc := range []struct {
		list string
		opt  provider.Option
		want string
	}{
		{" # nothing\n", nil, "list is empty"},
		{ok + "\n\nb.test/SECRET", nil, "entry 2 (line 3) has no scheme"},
		{ok + ",ftp://b.test/SECRET", nil, "entry 2 (line 1) has a scheme other than"},
		{"http://b.test:SECRET/", nil, "invalid host or port"},
		{"http://u:1#SECRET@b.test/", nil, "invalid host or port"},
		{"http://b.test:99999/SECRET", nil, "port outside"},
		{"http:///SECRET", nil, "has no host"},
		{"http://b.test/SECRET%zz", nil, "invalid % escape"},
		{"http://b.test/${SECRET}", nil, "not expanded"},
		{"SECRET=http://b.test", nil, "NAME="},
		{"http://b.test/SECRET\x1b", nil, "control characters"},
		{many.String(), nil, "limit of 1000 endpoints"},
		{ok, provider.WithMaxRetries(-1), "MaxRetries"},
		{ok, provider.WithChainID(0), "WithChainID"},
		{ok, provider.WithMaxReplySize(0), "WithMaxReplySize"},
		{ok, provider.WithTimeouts(provider.Timeouts{Attempt: -1}), "Timeouts.Attempt"},
		{ok, provider.WithReadMethods(sendRaw), "not safe to repeat"},
		{ok, endpoint(provider.Endpoint{Header: http.Header{"X-Key": {"SECRET\n"}}}), "Header X-Key"},
		{ok, endpoint(provider.Endpoint{Name: "a\x1b[2J"}), "Name"},
		{ok, endpoint(provider.Endpoint{RateLimit: -1}), "RateLimit"},
		{ok, endpoint(provider.Endpoint{WriteOnly: true}), "every endpoint is WriteOnly"},
	} {
		opts := []provider.Option{provider.WithDialer(refuseDials)}
		if tc.opt != nil {
			opts = append(opts, tc.opt)
		}
		_, err := provider.Dial(t.Context(), tc.list, opts...)
		expect.Says(t, err, tc.want)
		expect.Equal(t, "key shown", strings.Contains(fmt.Sprint(err), "SECRET"), false)
	}
}

func TestCredentialsReachOnlyTheirEndpoint(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		seen := make([]string, 2)
		for i, n := range w.Nodes {
			n.On(getBalance, func(rw http.ResponseWriter, r *fakenode.Request) {
				user, password, _ := r.BasicAuth()
				seen[i] = fmt.Sprint(r.URL, " ", user, " ", password, " ", r.Header.Get("X-Key"))
				rw.WriteHeader(http.StatusBadGateway)
			})
		}
		a := "http://me:p%40ss@node.a.test/v2/key?k=1"
		_ = pendingRead(t, dial(t, a+","+w.URL(1), provider.WithDialer(w.Dial),
			provider.WithEndpoint(provider.Endpoint{URL: a, Header: http.Header{"x-key": {"abc"}}})))
		expect.Equal(t, "A saw", seen[0], "/v2/key?k=1 me p@ss abc")
		expect.Equal(t, "B saw", seen[1], "/   ")
	})
}

func TestProxyVariables(t *testing.T) {
	node := fakenode.New()
	var proxied atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == "node.test" {
			proxied.Add(1)
		}
		node.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "none.test")
	c := dial(t, "http://node.test", provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != proxy.Listener.Addr().String() {
			return nil, fakenode.ErrRefused
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}))
	readAt(t, c)
	expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
	expect.Equal(t, "proxied requests", proxied.Load(), 3)
}

func TestOversizedRepliesAreCutOff(t *testing.T) {
	endless := func(w io.Writer) {
		for chunk, n := make([]byte, 32<<10), 0; n < 1<<15; n++ {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
		t.Error("a whole gibibyte was read")
	}
	for name, reply := range map[string]fakenode.Script{
		"endless":  func(w http.ResponseWriter, _ *fakenode.Request) { endless(w) },
		"declared": func(w http.ResponseWriter, _ *fakenode.Request) { w.Header().Set("Content-Length", "9999999999") },
		"gzip": func(w http.ResponseWriter, _ *fakenode.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			endless(gzip.NewWriter(w))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				c := w.dial(provider.WithMaxReplySize(1 << 20))
				w.all(getBalance, reply)
				w.all(sendRaw, reply)
				w.all("eth_getCode", reply)
				_, err := c.PendingCodeAt(t.Context(), someone)
				expect.Says(t, err, "limit of 1048576 bytes")
				expect.Equal(t, "a write", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Unknown)
				expect.Says(t, pendingRead(t, c), "limit of 266240 bytes")
				expect.Equal(t, "checks that the endpoint failed", fmt.Sprint(caught(c, 0)), "[malformed]")
			})
		})
	}
}

// countedDialer counts the connections that it makes, and those still open.
type countedDialer struct{ made, open atomic.Int64 }

type countedConn struct {
	*net.TCPConn
	closed func()
}

func (c countedConn) Close() error { c.closed(); return c.TCPConn.Close() }

func (d *countedDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.made.Add(1)
	d.open.Add(1)
	return countedConn{conn.(*net.TCPConn), sync.OnceFunc(func() { d.open.Add(-1) })}, nil
}

// Reported case 18.
func TestConnectionsAreReusedWhenBodiesEndLate(t *testing.T) {
	for _, protocol := range protocols {
		s := serveNodes(t, protocol, 1)
		var resets atomic.Int64
		s.nodes[0].On(getBalance, func(w http.ResponseWriter, r *fakenode.Request) {
			fakenode.Answer(w, r)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-time.After(2 * time.Millisecond):
				_, _ = io.WriteString(w, "\n")
			case <-r.Context().Done():
				resets.Add(1)
			}
		})
		var dialer countedDialer
		c := s.dial(t, provider.WithDialer(dialer.dial))
		for range 30 {
			readAt(t, c)
		}
		expect.Equal(t, protocol+" connections", dialer.made.Load(), 1)
		expect.Equal(t, protocol+" resets", resets.Load(), 0)
	}
}

// Reported case 19.
func TestCloseLeavesNothing(t *testing.T) {
	for _, protocol := range protocols {
		s := serveNodes(t, protocol, 3)
		s.nodes[2].On(fakenode.Any, fakenode.Hang)
		before := goleak.IgnoreCurrent()
		var dialer countedDialer
		for range 200 {
			c, err := provider.Dial(t.Context(), urlsOf(s.http), s.tls, provider.WithDialer(dialer.dial))
			expect.OK(t, err)
			expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
			expect.OK(t, c.CallContext(t.Context(), nil, "eth_chainId"))
			c.Close()
		}
		goleak.VerifyNone(t, before)
		expect.Equal(t, protocol+" sockets left", dialer.open.Load(), 0)
	}
}

func TestCloseEndsCallsUnderWay(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c, start := w.dial(), time.Now()
		w.all(getBalance, fakenode.Hang)
		w.all(sendRaw, fakenode.Hang)
		time.AfterFunc(time.Second, c.Close)
		var calls sync.WaitGroup
		calls.Go(func() { expect.Equal(t, "read", errors.Is(pendingRead(t, c), provider.ErrClosed), true) })
		calls.Go(func() {
			expect.Equal(t, "write", provider.OutcomeOf(c.SendTransaction(t.Context(), payment(0))), provider.Unknown)
		})
		calls.Wait()
		expect.Equal(t, "time", time.Since(start), time.Second)
		err := c.SendTransaction(t.Context(), payment(1))
		expect.Equal(t, "later write", provider.OutcomeOf(err), provider.NotSent)
		expect.Equal(t, "its cause", errors.Is(err, provider.ErrClosed), true)
		expect.Equal(t, "state", stateOf(c, 0), rotation.Healthy)
	})
}
