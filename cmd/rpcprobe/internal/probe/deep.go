package probe

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Capabilities is what an endpoint serves. A nil field could not be found out.
type Capabilities struct {
	StateDepth *Limit `json:"state_depth"` // how many blocks back it has state
	Batch      *Limit `json:"batch"`
	LogRange   *Limit `json:"log_range"`
	Debug      *bool  `json:"debug"`
	Trace      *bool  `json:"trace"`
	WebSocket  bool   `json:"websocket"` // at the same URL
	HTTP2      bool   `json:"http2"`
	// LoadBalanced is true if several nodes were seen to answer at the URL, and BalancedBy then says how that showed.
	LoadBalanced *bool  `json:"load_balanced"`
	BalancedBy   string `json:"balanced_by,omitzero"`
	// MissingLogs is true if eth_getLogs left out, with no error, logs that the endpoint's own receipts have.
	MissingLogs *bool  `json:"missing_logs"`
	MissingIn   string `json:"missing_in,omitzero"`
}

// Limit is the most that worked.
type Limit struct {
	Works uint64 `json:"works"`
	// Open is set if nothing larger was refused: the chain, or the probe, went no further.
	Open bool `json:"open"`
}

const (
	deepSteps = 8 // for each endpoint
	// bisections bounds the requests that narrow down one limit.
	bisections = 7
)

// Deepen adds what each usable endpoint serves to its report. Each request has
// the timeout. Progress is told how many steps are done, of how many.
func (l *List) Deepen(ctx context.Context, r *Report, timeout time.Duration, progress func(done, total int)) {
	worthIt := func(e *Endpoint) bool { return e.Head != nil && e.Verdict != BadKey && e.Verdict != NoQuota }
	total := 0
	for i := range r.Endpoints {
		if worthIt(&r.Endpoints[i]) {
			total += deepSteps
		}
	}
	var done atomic.Int64
	l.each(func(i int, s *session) {
		e := &r.Endpoints[i]
		if !worthIt(e) {
			return
		}
		d, head, serves := diver{s, timeout}, *e.Head, new(Capabilities)
		for n, step := range [deepSteps]func(){
			func() { serves.Batch = d.batch(ctx) },
			func() { serves.WebSocket = d.webSocket(ctx) },
			func() { serves.StateDepth = d.stateDepth(ctx, head) },
			func() { serves.LogRange = d.logRange(ctx, head) },
			func() { serves.Debug = d.method(ctx, "debug_traceTransaction") },
			func() { serves.Trace = d.method(ctx, "trace_transaction") },
			func() { serves.LoadBalanced, serves.BalancedBy = d.loadBalanced(ctx) },
			func() { serves.MissingLogs, serves.MissingIn = d.missingLogs(ctx, head, serves.LogRange) },
		} {
			if n < 2 || s.family() == provider.Ethereum {
				step()
			}
			progress(int(done.Add(1)), total)
		}
		state := s.tls.Load()
		serves.HTTP2, e.Serves = state != nil && state.NegotiatedProtocol == "h2", serves
	})
}

type diver struct {
	*session
	timeout time.Duration
}

// request is one question to the endpoint.
type request func(context.Context, *provider.RPC) error

// once returns the class of a request's failure. It waits after a throttle, which says nothing of the request.
func (d diver) once(ctx context.Context, r request) provider.Class {
	attempt, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	_, err := d.do(attempt, r)
	class := provider.ClassOf(err)
	if class == rotation.RateLimit {
		background.Sleep(ctx, time.Second)
	}
	return class
}

// try returns the class that a request gets, and whether that depends on the request and not on chance.
//
// A failure counts only if it comes each time. One that names no cause must
// come more often, and beside a plain request that succeeds.
func (d diver) try(ctx context.Context, r request) (class provider.Class, conclusive bool) {
	const namedTries, unnamedTries = 2, 4
	plain := func(ctx context.Context, c *provider.RPC) error {
		return c.CallContext(ctx, nil, d.dialect.Identity.Method)
	}
	named, plainWorks := 0, false
	for tries := 1; tries <= unnamedTries; tries++ {
		class = d.once(ctx, r)
		switch {
		case class == rotation.OK:
			return class, true
		case namesCause(class):
			named++
			if named == namedTries {
				return class, true
			}
		case tries == namedTries && (neverAboutRequest(class) || class == rotation.Timeout): // which are slow to repeat
			return class, class == rotation.Timeout && plainWorks
		case tries < unnamedTries-1: // and the last two come in a row, so that no fixed rhythm of failures hits all
			plainWorks = d.once(ctx, plain) == rotation.OK || plainWorks
		}
	}
	return class, plainWorks && !neverAboutRequest(class)
}

// namesCause reports a failure that says what is wrong with the request.
func namesCause(class provider.Class) bool {
	return slices.Contains([]provider.Class{rotation.TooLarge, rotation.Pruned, rotation.Unsupported, rotation.Auth, rotation.Answer, rotation.Missing}, class)
}

func neverAboutRequest(class provider.Class) bool {
	return class == rotation.RateLimit || class == rotation.Quota || class == rotation.Connection || class == rotation.Canceled
}

// search climbs the ladder until a size is refused, and then narrows that down, unless it is over fine.
func (d diver) search(ctx context.Context, ladder []uint64, top, fine uint64, ask func(context.Context, *provider.RPC, uint64) error) *Limit {
	var works, fails uint64
	try := func(size uint64) bool {
		class, conclusive := d.try(ctx, func(ctx context.Context, c *provider.RPC) error { return ask(ctx, c, size) })
		if class == rotation.OK {
			works = size
		} else if conclusive {
			fails = size
		}
		return conclusive
	}
	for _, size := range ladder {
		size = min(size, top)
		if size == works || !try(size) || fails != 0 {
			break
		}
	}
	// Limits are round numbers, so the rung that worked is the best guess.
	narrow := fails > works+1 && works < fine && try(works+1)
	for i := 1; narrow && i < bisections && fails > works+1; i++ {
		narrow = try(works + (fails-works)/2)
	}
	if works == 0 && fails == 0 && top > 0 {
		return nil
	}
	return &Limit{works, fails == 0}
}

func (d diver) stateDepth(ctx context.Context, head uint64) *Limit {
	ladder := []uint64{16, 120, 1000, 10_000, 100_000, 1e6, 1e7, head}
	return d.search(ctx, ladder, head-min(head, 1), head, func(ctx context.Context, c *provider.RPC, depth uint64) error {
		return c.CallContext(ctx, nil, "eth_getBalance", common.Address{}, hexutil.Uint64(head-depth))
	})
}

func (d diver) batch(ctx context.Context) *Limit {
	// Each call may be billed, so a limit of hundreds is not narrowed down.
	return d.search(ctx, []uint64{2, 10, 50, 100, 1000}, 1000, 100, func(ctx context.Context, c *provider.RPC, size uint64) error {
		batch := make([]rpc.BatchElem, size)
		for i := range batch {
			batch[i].Method = d.dialect.Identity.Method
		}
		if err := c.BatchCallContext(ctx, batch); err != nil {
			return err
		}
		// A limit fails the last calls. Others may fail by chance.
		last := batch[size-1].Error
		if last != nil && !namesCause(provider.ClassOf(last)) && size > 1 && batch[size-2].Error == nil {
			return nil
		}
		return last
	})
}

func (d diver) logRange(ctx context.Context, head uint64) *Limit {
	ladder := []uint64{1, 10, 100, 500, 1000, 2000, 5000, 10_000, 100_000}
	return d.search(ctx, ladder, head+1, head+1, func(ctx context.Context, c *provider.RPC, blocks uint64) error {
		// No contract is at this address, so the range alone decides.
		return c.CallContext(ctx, nil, "eth_getLogs", map[string]any{"address": common.Address{0xde, 0xad}, "fromBlock": hexutil.Uint64(head + 1 - blocks), "toBlock": hexutil.Uint64(head)})
	})
}

// method asks about a transaction that does not exist: any answer but a refusal shows that the method does.
func (d diver) method(ctx context.Context, name string) *bool {
	class, conclusive := d.try(ctx, func(ctx context.Context, c *provider.RPC) error {
		return c.CallContext(ctx, nil, name, common.Hash{1})
	})
	if !conclusive || class == rotation.Timeout || class == rotation.Reset {
		return nil
	}
	return new(class != rotation.Unsupported && class != rotation.Auth && class != rotation.Pruned)
}

// webSocket tries twice, as one handshake may fail by chance.
func (d diver) webSocket(ctx context.Context) bool {
	for range 2 {
		if d.handshake(ctx) {
			return true
		}
	}
	return false
}

func (d diver) handshake(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	u, _ := endpoint.Parse(d.spec.URL)
	request := &http.Request{Header: d.spec.Header.Clone()}
	if password, _ := u.User.Password(); u.User != nil {
		request.SetBasicAuth(u.User.Username(), password)
	}
	u.Scheme, u.User = strings.Replace(u.Scheme, "http", "ws", 1), nil
	conn, _, err := websocket.DefaultDialer.DialContext(ctx, u.String(), request.Header) //nolint:bodyclose // it need not be
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
