package providertest

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// Fault is one way for an endpoint to misbehave. See [Endpoint.Set].
type Fault struct {
	wrap                             func(next http.Handler) http.Handler
	down, lagging, isolated, stalled bool
}

// Down closes the endpoint's connections, and refuses new ones.
func Down() Fault { return Fault{down: true} }

// Lag keeps new blocks from the endpoint's node, which answers without error from where it stands.
func Lag() Fault { return Fault{lagging: true} }

// Isolate keeps the node's pool to itself, so that what only it accepts is never mined.
func Isolate() Fault { return Fault{isolated: true} }

// Stall drops the notifications of subscriptions. Their sockets stay open, and calls work.
func Stall() Fault { return Fault{stalled: true} }

// Wrap makes a Fault of any middleware.
func Wrap(middleware func(next http.Handler) http.Handler) Fault { return Fault{wrap: middleware} }

func intercept(f func(w http.ResponseWriter, r *http.Request, next http.Handler)) Fault {
	return Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f(w, r, next) })
	})
}

// Hang takes each request and says nothing, until the client gives up.
func Hang() Fault {
	f := intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	f.stalled = true
	return f
}

// Slow holds each request for the delay.
func Slow(delay time.Duration) Fault {
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		select {
		case <-time.After(delay):
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
}

// Reply answers each request with the status and body.
func Reply(status int, body string) Fault {
	return intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

// RateLimit answers each request with a 429.
func RateLimit() Fault {
	return Reply(http.StatusTooManyRequests, `{"jsonrpc":"2.0","id":null,"error":{"code":-32005,"message":"rate limit exceeded"}}`)
}

// HTMLPage answers each request with a web page and status 200, as a CDN may.
func HTMLPage() Fault {
	return Reply(http.StatusOK, "<!doctype html><html><title>One moment</title><p>Checking your browser.</html>")
}

// LoseWriteReplies lets the node accept each transaction, and then cuts the
// connection before the reply. Reads work as usual.
func LoseWriteReplies() Fault {
	return afterSend(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
}

// afterSend lets the node take each send, and then has answer reply in its place.
func afterSend(answer func(w http.ResponseWriter, r *http.Request, next http.Handler)) Fault {
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !bytes.Contains(rewind(r), []byte(`"eth_send`)) {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		answer(w, r, next)
	})
}

// Sometimes applies a fault to a share of the requests, drawn from the seed.
// Down, Lag, Stall and Isolate are not about single requests, and are left as they are.
func Sometimes(share float64, seed uint64, f Fault) Fault {
	if f.wrap == nil {
		return f
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, seed))
	return intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		hit := random.Float64() < share
		mu.Unlock()
		if hit {
			next = f.wrap(next)
		}
		next.ServeHTTP(w, r)
	})
}

// rewind returns the request's body, and leaves it to be read again.
func rewind(r *http.Request) []byte {
	const limit = 64 << 20
	body, _ := io.ReadAll(io.LimitReader(r.Body, limit))
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}
