package gateway

import (
	"cmp"
	"crypto/subtle"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
)

const (
	maxBody     = 5 << 20
	maxBodies   = 256 << 20 // of all requests together
	maxBatch    = 1000
	maxRequests = 2048
	// A caller has so long to send its request, and to take each call's reply.
	readTime, writeTime = 10 * time.Second, 20 * time.Second
)

// Loopback reports a host, with or without a port, that can only be this machine.
func Loopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return strings.EqualFold(name, "localhost") || err == nil && address.IsLoopback()
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	send(w, status, failure(nil, invalidRequest, fmt.Sprintf(format, args...), nil))
}

func send(w http.ResponseWriter, status int, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTime))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

func (g *Gateway) authorized(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if user, password, ok := r.BasicAuth(); ok { // for a client that takes nothing but a URL
		token = cmp.Or(password, user)
	} else if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return g.cfg.Token == "" || subtle.ConstantTimeCompare([]byte(token), []byte(g.cfg.Token)) == 1
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTime))
	reading := r.Method == http.MethodGet || r.Method == http.MethodHead
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case r.Header.Get("Origin") != "" || site != "" && site != "none":
		refuse(w, http.StatusForbidden, "web pages may not use the gateway")
	case g.cfg.Token == "" && !Loopback(r.Host): // a page's own name, pointed at this machine
		refuse(w, http.StatusForbidden, "without a token, the Host must be localhost or a loopback address")
	case reading && r.URL.Path == "/healthz":
		g.health(w, g.Names())
	case reading && g.api != nil && r.URL.Path == payments.Prefix+"healthz":
		sendHealth(w, g.apiHealth(r.Context()))
	case reading && strings.HasPrefix(r.URL.Path, "/healthz/"):
		g.health(w, []string{strings.TrimPrefix(r.URL.Path, "/healthz/")})
	case !g.authorized(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		refuse(w, http.StatusUnauthorized, "the token is missing or wrong")
	case reading && r.URL.Path == "/status":
		g.status(w)
	case reading && r.URL.Path == "/metrics":
		g.scrape.ServeHTTP(w, r)
	case g.api != nil && strings.HasPrefix(r.URL.Path, payments.Prefix):
		w.Header().Set("X-Content-Type-Options", "nosniff")
		g.api.ServeHTTP(w, r)
	case websocket.IsWebSocketUpgrade(r):
		g.serveSocket(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		refuse(w, http.StatusMethodNotAllowed, "the gateway takes JSON-RPC by HTTP POST, or over WebSocket")
	case mediaType != "application/json":
		refuse(w, http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
	default:
		g.post(w, r)
	}
}

func (g *Gateway) refuseChain(w http.ResponseWriter) {
	refuse(w, http.StatusNotFound, "there is no such chain: the paths are /%s", strings.Join(g.Names(), ", /"))
}

const busyWords = "too many requests at once: nothing of this one was sent"

func (g *Gateway) post(w http.ResponseWriter, r *http.Request) {
	size := r.ContentLength
	if size < 0 {
		size = maxBody
	}
	if size > maxBody {
		refuse(w, http.StatusRequestEntityTooLarge, "the body is over the limit of %d MiB", maxBody>>20)
		return
	}
	busy := !g.requests.TryAcquire(1)
	if !busy {
		defer g.requests.Release(1)
	}
	if busy || !g.bytes.TryAcquire(size) {
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, busyWords)
		return
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(readTime))
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	held := min(int64(len(body)), size)
	g.bytes.Release(size - held)
	defer g.bytes.Release(held)
	if len(body) > maxBody {
		refuse(w, http.StatusRequestEntityTooLarge, "the body is over the limit of %d MiB", maxBody>>20)
		return
	} else if err != nil {
		refuse(w, http.StatusBadRequest, "the body did not arrive whole within %v", readTime)
		return
	}
	_ = control.SetReadDeadline(time.Time{}) // or it would end the request's context
	_ = control.SetWriteDeadline(time.Time{})

	c := g.use(r.URL.Path)
	if c == nil {
		g.refuseChain(w)
		return
	}
	defer c.users.Done()
	reply := &httpReply{w: w}
	(&request{gateway: g, chain: c}).answer(r.Context(), body, reply)
	reply.finish()
}

// httpReply holds back the errors of calls that ran out of time, as the status is 408 only if all did.
type httpReply struct {
	w       http.ResponseWriter
	late    []byte
	started bool
}

func (h *httpReply) write(part []byte, allLate bool) error {
	if allLate {
		h.late = append(h.late, part...)
		return nil
	}
	if !h.started {
		h.started = true
		send(h.w, http.StatusOK, h.late)
	}
	_ = http.NewResponseController(h.w).SetWriteDeadline(time.Now().Add(writeTime))
	_, err := h.w.Write(part)
	return err
}

func (h *httpReply) blocksOthers() bool { return false }

func (h *httpReply) finish() {
	switch {
	case h.started:
	case h.late != nil:
		send(h.w, http.StatusRequestTimeout, h.late)
	default:
		h.w.WriteHeader(http.StatusNoContent)
	}
}
