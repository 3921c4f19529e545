package failover_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/rpcrotor/rpcrotor/internal/cutconn"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/rotation/failover"
)

var (
	writes = flag.Int("writes", 400, "how many writes the send-once property test cuts on each protocol")
	seed   = flag.Uint64("seed", 1, "the seed of the property test")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type server struct {
	*httptest.Server
	hits atomic.Int64
}

func serve(t *testing.T, h http.HandlerFunc) *server {
	s := new(server)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.hits.Add(1)
		h(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func says(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, `["%s %s %s"]`, r.RequestURI, r.Header.Get("Authorization")+r.Header.Get("X-Key"), body)
}

func client(t *testing.T, cfg failover.Config, urls ...string) *http.Client {
	transport, err := failover.New(strings.Join(urls, ","), cfg)
	expect.OK(t, err)
	t.Cleanup(transport.Close)
	return &http.Client{Transport: transport}
}

// do returns a reply's status and body on one line.
func do(ctx context.Context, c *http.Client, method, path, body string, header ...string) (string, error) {
	req, _ := http.NewRequestWithContext(ctx, method, "http://any"+path, strings.NewReader(body))
	for _, name := range header {
		req.Header.Set(name, "1")
	}
	resp, err := c.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(got)), err
}

func TestWhatFailsOverAfterItWasSent(t *testing.T) {
	for _, tc := range []struct {
		method, path string
		cfg          failover.Config
		moves        bool
	}{
		{"GET", "/a", failover.Config{}, true},
		{"PUT", "/a", failover.Config{}, true},
		{"DELETE", "/a", failover.Config{}, true},
		{"POST", "/a", failover.Config{}, false},
		{"PATCH", "/a", failover.Config{}, false},
		{"POST", "/a", failover.Config{SharedKeys: true}, true},
		{"GET", "/broadcast_tx_sync?tx=1", failover.Config{Writes: []string{"/broadcast_tx_"}}, false},
		{"GET", "//./%62roadcast_tx_sync", failover.Config{Writes: []string{"/broadcast_tx_"}}, false},
		{"GET", "/a", failover.Config{Attempts: 1}, false},
		{"GET", "/a", failover.Config{Answers: []int{503}}, false},
	} {
		a, b := serve(t, says(503, "busy")), serve(t, echo)
		got, err := do(t.Context(), client(t, tc.cfg, a.URL, b.URL), tc.method, tc.path, "body", "Idempotency-Key")
		expect.OK(t, err)
		expect.Equal(t, fmt.Sprint(tc.method, tc.path), got, map[bool]string{true: `200 ["` + tc.path + `  body"]`, false: "503 busy"}[tc.moves])
	}
}

func TestCredentialsStayWithTheirEndpoint(t *testing.T) {
	a, b := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "<html>\x1b[2J ", r.RequestURI, " ", r.Header.Get("X-Key"), " ", r.Header.Get("Authorization"), " </html>")
	}), serve(t, echo)
	first := strings.Replace(a.URL, "//", "//me:SECRETONE@", 1) + "/SECRETTWO?key=SECRETTHREE"
	cfg := failover.Config{Check: failover.JSON, Headers: map[string]http.Header{first: {"X-Key": {"SECRETFOUR"}}}}
	got, err := do(t.Context(), client(t, cfg, first, b.URL+"/v1/?k=b"), "GET", "/x%2Fy?q=1", "")
	expect.OK(t, err)
	expect.Equal(t, "the second's request", got, `200 ["/v1/x%2Fy?k=b&q=1  "]`)

	_, err = do(t.Context(), client(t, cfg, first), "GET", "/x", "")
	expect.Is(t, err, failover.ErrNotJSON)
	page, _ := errors.AsType[*failover.ReplyError](err)
	expect.Equal(t, page.Preview, strings.HasPrefix(page.Preview, "<html> [2J /[redacted]/x"), true)
	expect.Equal(t, err.Error(), strings.Contains(err.Error(), "SECRET"), false)
	_, err = do(t.Context(), client(t, cfg, first), "GET", "/../x", "")
	expect.Equal(t, "a path that climbs", failover.NotSent(err), true)
}

func TestRedirectsStayOnTheList(t *testing.T) {
	stranger := serve(t, echo)
	a := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/KEY/dir":
			http.Redirect(w, r, "/KEY/dir/", http.StatusTemporaryRedirect)
		case "/KEY/made":
			w.Header().Set("Location", "https://"+r.Host+"/KEY/new")
		case "/KEY/away":
			http.Redirect(w, r, stranger.URL, http.StatusFound)
		default:
			echo(w, r)
		}
	})
	c := client(t, failover.Config{}, a.URL+"/KEY")
	got, err := do(t.Context(), c, "GET", "/dir", "")
	expect.OK(t, err)
	expect.Equal(t, "one within the base", got, `200 ["/KEY/dir/  "]`)
	before := a.hits.Load()
	_, err = do(t.Context(), c, "POST", "/dir", "pay")
	expect.Equal(t, "a write is not made again", err != nil && !failover.NotSent(err) && a.hits.Load() == before+1, true)
	_, err = do(t.Context(), c, "GET", "/away", "")
	expect.Says(t, err, "redirect")
	resp, err := c.Post("http://any/made", "", nil)
	expect.OK(t, err)
	expect.OK(t, resp.Body.Close())
	expect.Equal(t, "a Location that holds the key", resp.Header.Get("Location"), "")
	expect.Equal(t, "requests elsewhere", stranger.hits.Load(), 0)
}

func TestBodiesStreamAndStallsEnd(t *testing.T) {
	hung := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	next := make(chan struct{})
	b := serve(t, func(w http.ResponseWriter, r *http.Request) {
		for range 2 {
			_, _ = io.WriteString(w, "[1]\n")
			w.(http.Flusher).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	})
	resp, err := client(t, failover.Config{AttemptTimeout: time.Second, Check: failover.JSON}, hung.URL, b.URL).Get("http://any/")
	expect.OK(t, err)
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	expect.Equal(t, "the first line, before the second is written", lines.Scan(), true)
	next <- struct{}{}
	expect.Equal(t, "the second, and no more", lines.Scan() && !lines.Scan(), true)
	expect.Says(t, lines.Err(), "stalled")
}

func TestNotFoundGetsASecondOpinion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := http.NewServeMux()
		hosts.Handle("a.test/", says(404, "none"))
		hosts.HandleFunc("b.test/", echo)
		hosts.Handle("c.test/", says(404, "none either"))
		inMemory := httptest.NewTestServer(t, hosts).Client().Transport.(*http.Transport)
		cfg := failover.Config{Dial: inMemory.DialContext}

		got, err := do(t.Context(), client(t, cfg, "http://a.test", "http://b.test"), "GET", "/f", "")
		expect.Equal(t, "if another has it", fmt.Sprint(got, err), `200 ["/f  "]<nil>`)
		got, err = do(t.Context(), client(t, cfg, "http://a.test", "http://c.test"), "GET", "/f", "")
		expect.Equal(t, "if not", fmt.Sprint(got, err), "404 none<nil>")
	})
}

func TestHealthPathShowsThatAnEndpointIsBack(t *testing.T) {
	var back atomic.Bool
	a := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/key/ready" {
			back.Store(true)
		} else if !back.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		says(200, "a")(w, r)
	})
	c := client(t, failover.Config{HealthPath: "/ready"}, a.URL+"/key", serve(t, says(200, "b")).URL)
	for got, until := "", time.Now().Add(time.Minute); got != "200 a"; <-time.After(20 * time.Millisecond) {
		got, _ = do(t.Context(), c, "GET", "/f", "")
		if time.Now().After(until) {
			t.Fatal("it was never readmitted")
		}
	}
}

func TestWritesMoveOnOnlyBeforeAConnection(t *testing.T) {
	cut, b := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), serve(t, echo)
	port, err := freeport.Reserve()
	expect.OK(t, err)
	defer port.Release()
	dead := "http://" + port.Address()
	resp, err := client(t, failover.Config{}, dead, b.URL).Post("http://any/", "text/plain", io.MultiReader(strings.NewReader("read once")))
	expect.OK(t, err)
	got, _ := io.ReadAll(resp.Body)
	expect.OK(t, resp.Body.Close())
	expect.Equal(t, "through the next", string(got), `["/  read once"]`)

	for url, want := range map[string]string{cut.URL: "600 true reset", dead: "600 false connection"} {
		var cfg failover.Config
		if url == dead {
			cfg.Timeout = 2 * time.Second // for which it keeps trying to connect
		}
		c := client(t, cfg, url)
		c.Transport = failover.Reflect(c.Transport)
		resp, err := c.Post("http://any/pay", "", nil)
		expect.OK(t, err)
		expect.OK(t, resp.Body.Close())
		expect.Equal(t, "reflected", fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Failover-Sent"), " ", resp.Header.Get("Failover-Class")), want)
	}
	expect.Equal(t, "arrivals", cut.hits.Load(), 1)
}

// For the full run: go test ./rotation/failover -run TestNoWriteArrivesTwice -writes 10000 -v
func TestNoWriteArrivesTwice(t *testing.T) {
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		t.Run(protocol, func(t *testing.T) {
			var arrivals sync.Map
			witness := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var id uint64
				if _, err := fmt.Sscanf(r.URL.RawQuery, "id=%d", &id); err != nil {
					return
				}
				if _, again := arrivals.LoadOrStore(id, true); again {
					t.Errorf("write %d arrived twice", id)
				}
				switch fate := rand.New(rand.NewPCG(*seed, id)).IntN(10); fate {
				case 0:
					panic(http.ErrAbortHandler)
				case 1, 2:
					http.Redirect(w, r, r.RequestURI, []int{302, 307}[fate-1])
				case 3:
					w.WriteHeader(http.StatusServiceUnavailable)
				default:
					echo(w, r)
				}
			}))
			witness.Config.ErrorLog = log.New(io.Discard, "", 0)
			roots := x509.NewCertPool()
			if witness.EnableHTTP2 = protocol == "HTTP2"; witness.EnableHTTP2 {
				witness.StartTLS()
				roots.AddCert(witness.Certificate())
			} else {
				witness.Start()
			}
			var allowance atomic.Int64
			cfg := failover.Config{Writes: []string{"/pay"}, TLS: &tls.Config{RootCAs: roots}, Dial: cutconn.Dialer(&allowance)}
			var unsent []uint64
			tally := map[rotation.Class]int{}
			for first := uint64(0); first < uint64(*writes); first += 4 {
				transport, err := failover.New(witness.URL+"/a,"+witness.URL+"/b", cfg)
				expect.OK(t, err)
				for id := first; id < first+4; id++ {
					random := rand.New(rand.NewPCG(*seed+1, id))
					body, patience := strings.Repeat("x", []int{0, 10, 50_000}[random.IntN(3)]), 100*time.Millisecond
					switch allowance.Store(cutconn.Plenty); random.IntN(4) {
					case 0:
						allowance.Store(random.Int64N(int64(len(body) + 2500)))
					case 1:
						patience = time.Duration(random.Int64N(1 << random.IntN(23)))
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					_, err := do(ctx, &http.Client{Transport: transport}, []string{"POST", "PATCH", "GET"}[random.IntN(3)], fmt.Sprint("/pay?id=", id), body, "Idempotency-Key")
					if cancel(); failover.NotSent(err) {
						unsent = append(unsent, id)
					} else if e, ok := errors.AsType[*failover.Error](err); ok {
						tally[e.Class]++
					}
				}
				transport.Close()
			}
			witness.Close()
			for _, id := range unsent {
				_, arrived := arrivals.Load(id)
				expect.Equal(t, fmt.Sprint("write ", id, " was called not sent, and arrived"), arrived, false)
			}
			expect.Equal(t, "the run shows both ends", len(unsent) > 0 && tally[rotation.Reset] > 0, true)
			t.Log(len(unsent), "not sent; in doubt:", tally)
		})
	}
}
