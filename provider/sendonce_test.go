package provider_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/rpcrotor/rpcrotor/internal/cutconn"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

var (
	writes = flag.Int("writes", 300, "how many writes the send-once property test cuts on each wire")
	seed   = flag.Uint64("seed", 1, "the seed of the property tests")
)

// witness stands for a set of endpoints. It notes each write of which any
// recognisable part arrives, and then treats it as its number says.
type witness struct {
	node     *fakenode.Node
	mu       sync.Mutex
	arrivals map[int]int
	answered map[int]bool
}

var writeMark = regexp.MustCompile(`"(?:AQAA)?0x7f([0-9]{8})`)

func (s *witness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	head := make([]byte, 128)
	n, _ := io.ReadFull(r.Body, head)
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head[:n]), r.Body))
	mark := writeMark.FindSubmatch(head[:n])
	if mark == nil || bytes.Contains(head, []byte("ByHash")) {
		s.node.ServeHTTP(w, r)
		return
	}
	id, _ := strconv.Atoi(string(mark[1]))
	s.mu.Lock()
	s.arrivals[id]++
	s.mu.Unlock()
	fate := rand.New(rand.NewPCG(*seed, uint64(id))).IntN(12)
	if fate == 0 {
		panic(http.ErrAbortHandler) // during the body
	}
	body, err := io.ReadAll(r.Body)
	switch {
	case fate == 1 || err != nil:
		panic(http.ErrAbortHandler) // after it
	case fate <= 4:
		http.Redirect(w, r, "/again", []int{http.StatusFound, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}[fate-2])
	case fate == 5:
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		s.mu.Lock()
		s.answered[id] = true
		s.mu.Unlock()
		if fate == 6 {
			w.Header().Set("Connection", "close")
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.node.ServeHTTP(w, r)
	}
}

// For the full run: go test ./provider -run TestNoWriteArrivesTwice -writes 10000 -v
func TestNoWriteArrivesTwice(t *testing.T) {
	for _, name := range []string{"ethereum HTTP1", "ethereum HTTP2", "ethereum WebSocket", "solana HTTP1", "solana HTTP2", "cometbft HTTP1", "cometbft HTTP2"} {
		t.Run(name, func(t *testing.T) {
			family, protocol, _ := strings.Cut(name, " ")
			s := &witness{node: fakenode.New(), arrivals: map[int]int{}, answered: map[int]bool{}}
			s.node.Speaks = dialect.Named(family)
			s.node.On("test_write", fakenode.Result("true"))
			s.node.On("test_goodbye", func(w http.ResponseWriter, r *fakenode.Request) {
				w.Header().Set("Connection", "close") // which is a GOAWAY over HTTP/2
				fakenode.Result("true")(w, r)
			})
			outcomes := make([]provider.Outcome, *writes)
			var next atomic.Int64
			var workers sync.WaitGroup
			var all []*httptest.Server
			for worker := range 8 {
				servers, withTLS := serveClosingIdle(t, protocol, time.Duration(worker%2)*4*time.Millisecond, s, s, s)
				all = append(all, servers...)
				workers.Go(func() {
					for id := int(next.Add(4) - 4); id < len(outcomes); id = int(next.Add(4) - 4) {
						cutWrites(t, provider.Family(family), servers, withTLS, id, outcomes[id:min(id+4, len(outcomes))])
					}
				})
			}
			workers.Wait()
			for _, server := range all {
				server.Close() // waits for what is still on its way
			}

			s.mu.Lock()
			defer s.mu.Unlock()
			tally := map[provider.Outcome]int{}
			for id, outcome := range outcomes {
				tally[outcome]++
				switch arrivals := s.arrivals[id]; {
				case arrivals > 1:
					t.Errorf("write %d arrived %d times", id, arrivals)
				case outcome == provider.NotSent && arrivals > 0:
					t.Errorf("write %d arrived, and was called NotSent", id)
				case outcome == provider.Accepted && !s.answered[id]:
					t.Errorf("write %d reached no pool, and was called Accepted", id)
				}
			}
			t.Log(tally)
			for _, outcome := range []provider.Outcome{provider.Accepted, provider.NotSent, provider.Unknown} {
				if tally[outcome] == 0 {
					t.Errorf("no write ended as %s, so the run shows too little", outcome)
				}
			}
		})
	}
}

// cutWrites sends a few writes through one client, each cut in a way that its number decides.
func cutWrites(t *testing.T, family provider.Family, servers []*httptest.Server, withTLS provider.Option, first int, outcomes []provider.Outcome) {
	var allowance atomic.Int64
	allowance.Store(cutconn.Plenty)
	c, err := provider.DialRPC(t.Context(), family, urlsOf(servers), withTLS, provider.WithFailFast(),
		provider.WithEndpoint(provider.Endpoint{URL: servers[0].URL, Header: http.Header{"Idempotency-Key": {"invites a replay"}}}),
		provider.WithDialer(cutconn.Dialer(&allowance)))
	if err != nil {
		t.Error(err)
		return
	}
	defer c.Close()
	for i := range outcomes {
		random := rand.New(rand.NewPCG(*seed+1, uint64(first+i)))
		size := 64 << random.IntN(11)
		payload := fmt.Sprintf("0x7f%08d%s", first+i, strings.Repeat("00", size))
		method, params, patience := "test_write", provider.Params(`["`+payload+`"]`), 10*time.Second
		if random.IntN(8) == 0 { // with a lookup
			method, params = signedWrite(family, payload)
			patience = 100 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		soon := time.Duration(random.Int64N(1 << random.IntN(24)))
		var meddling sync.WaitGroup
		meddle := func(f func()) {
			meddling.Go(func() {
				<-time.After(soon)
				f()
			})
		}
		allowance.Store(cutconn.Plenty)
		switch random.IntN(8) {
		case 0:
			allowance.Store(random.Int64N(300))
		case 1:
			allowance.Store(random.Int64N(int64(2*size + 2500)))
		case 2:
			meddle(cancel)
		case 3:
			meddle(servers[0].CloseClientConnections)
		case 4: // on the connection that the write shares
			meddling.Go(func() { _ = c.CallContext(ctx, nil, "test_goodbye") })
		case 5: // so that the write may cross an idle close
			<-time.After(3*time.Millisecond + soon%(2*time.Millisecond))
		}
		outcomes[i] = provider.OutcomeOf(c.CallContext(ctx, nil, method, params))
		meddling.Wait()
		cancel()
	}
}

// net/http would repeat a request after any of these, though the server has its body.
func TestHTTP2ErrorsDoNotRepeatARequest(t *testing.T) {
	for name, refuse := range map[string]func(*http2.Framer, uint32) error{
		"PROTOCOL_ERROR": func(f *http2.Framer, stream uint32) error { return f.WriteRSTStream(stream, http2.ErrCodeProtocol) },
		"REFUSED_STREAM": func(f *http2.Framer, stream uint32) error {
			return f.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
		},
		"GOAWAY": func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			var bodies atomic.Int64
			server := httptest.NewUnstartedServer(nil)
			server.EnableHTTP2 = true
			server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
				"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { speakHTTP2(conn, &bodies, refuse) },
			}
			server.StartTLS()
			t.Cleanup(server.Close)
			trust := provider.WithTLS(server.Client().Transport.(*http.Transport).TLSClientConfig)

			err := dial(t, server.URL, trust).CallContext(t.Context(), nil, "test_write")
			expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.Unknown)
			expect.Equal(t, "copies of the write", bodies.Swap(0), 1)
			expect.Equal(t, "read failed", pendingRead(t, dial(t, server.URL, trust, provider.WithMaxRetries(0))) != nil, true)
			expect.Equal(t, "copies of the read", bodies.Load(), 1)
		})
	}
}

// speakHTTP2 names its chain, and refuses every other request once it has the body.
func speakHTTP2(conn *tls.Conn, bodies *atomic.Int64, refuse func(*http2.Framer, uint32) error) {
	_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	framer := http2.NewFramer(conn, conn)
	_ = framer.WriteSettings()
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		data, ok := frame.(*http2.DataFrame)
		switch {
		case !ok || len(data.Data()) == 0:
		case bytes.Contains(data.Data(), []byte("eth_chainId")):
			const status200 = 0x88
			id := regexp.MustCompile(`"id":\d+`).Find(data.Data())
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: data.StreamID, BlockFragment: []byte{status200}, EndHeaders: true})
			_ = framer.WriteData(data.StreamID, true, fmt.Appendf(nil, `{%s,"result":"0x539"}`, id))
		default:
			bodies.Add(1)
			_ = refuse(framer, data.StreamID)
		}
	}
}

func TestClosedIdleConnectionsCauseNoUnknown(t *testing.T) {
	for _, protocol := range []string{"HTTP1", "HTTP1 over TLS", "HTTP2"} {
		t.Run(protocol, func(t *testing.T) {
			s := serveNodes(t, protocol, 1)
			c := s.dial(t)
			for nonce := range uint64(100) {
				expect.OK(t, c.SendTransaction(t.Context(), payment(nonce)))
				s.http[0].CloseClientConnections()
			}
			expect.Equal(t, "sends", s.nodes[0].Calls(sendRaw), 100)
			expect.Equal(t, "lookups", s.nodes[0].Calls("eth_getTransactionByHash"), 0)
		})
	}
}

func TestWriteGoesOnAfterAFailedDialOrHandshake(t *testing.T) {
	for _, fault := range []string{"refused", "handshake"} {
		t.Run(fault, func(t *testing.T) {
			s := serveNodes(t, "HTTP2", 2)
			notTLS := httptest.NewServer(nil)
			defer notTLS.Close()
			// Only new connections fail, and none is kept, so the endpoint has passed its chain check and the write is the first to know.
			s.nodes[0].On("eth_chainId", func(w http.ResponseWriter, r *fakenode.Request) {
				w.Header().Set("Connection", "close")
				fakenode.Answer(w, r)
			})
			var broken atomic.Bool
			c := s.dial(t, provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
				if broken.Load() && address == s.http[0].Listener.Addr().String() {
					if fault == "refused" {
						return nil, fakenode.ErrRefused
					}
					address = notTLS.Listener.Addr().String()
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}))
			broken.Store(true)
			expect.OK(t, c.SendTransaction(t.Context(), payment(0)))
			expect.Equal(t, "sends at A", s.nodes[0].Calls(sendRaw), 0)
			expect.Equal(t, "sends at B", s.nodes[1].Calls(sendRaw), 1)
		})
	}
}
