package probe

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Options shape a probe.
type Options struct {
	Timeout    time.Duration // of the whole probe
	Samples    int           // round trips timed at each endpoint
	MinHealthy int           // 0 asks for all
}

// observation is what one endpoint said.
type observation struct {
	chain     string
	family    provider.Family
	client    string
	syncing   bool
	head      *header
	late      bool // its head was read after the others', so it cannot set the tip
	at        map[uint64]*header
	latencies []time.Duration
	requests  int
	errors    []error
}

// Probe examines every endpoint at once, within the timeout.
func (l *List) Probe(ctx context.Context, opts Options) Report {
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	// Heads are read together, so that they compare, and hashes after that. An
	// endpoint that hangs holds up each step only for its share of the time.
	connected := newBarrier(ctx, len(l.sessions), opts.Timeout*4/10)
	compared := newBarrier(ctx, len(l.sessions), opts.Timeout*6/10)
	seen := make([]*observation, len(l.sessions))
	var (
		mu    sync.Mutex
		heads = map[string][]*header{} // by chain
	)
	l.each(func(i int, s *session) {
		o := &observation{at: map[uint64]*header{}}
		seen[i] = o
		if !o.connect(ctx, s) || s.spec.WriteOnly {
			connected.leave()
			compared.leave()
			return
		}
		connected.wait()
		o.head = families[o.family].block(o.asker(ctx, s), nil)
		mu.Lock()
		o.late = compared.open()
		if o.head != nil && !o.late {
			heads[o.chain] = append(heads[o.chain], o.head)
		}
		mu.Unlock()
		compared.wait()
		mu.Lock()
		heights := commonHeights(heads[o.chain])
		mu.Unlock()
		o.details(ctx, s, heights, opts.Samples)
	})
	return l.judge(seen, opts)
}

// note counts a request, and its failure. Running out of the probe's time is not the endpoint's.
func (o *observation) note(ctx context.Context, err error, optional bool) (ok bool) {
	if err != nil && ctx.Err() != nil && o.head != nil {
		return false
	}
	if class := provider.ClassOf(err); err != nil && (!optional || class == rotation.Server || class == rotation.RateLimit) {
		o.errors = append(o.errors, err)
	}
	o.requests++
	return err == nil
}

// asker makes requests that count. An endpoint need not serve those that come after its head, nor Solana's blocks.
func (o *observation) asker(ctx context.Context, s *session) asker {
	return func(result any, method, params string) bool {
		_, err := s.call(ctx, result, method, provider.Params(params))
		return o.note(ctx, err, o.head != nil || method == "getBlock")
	}
}

// connect gives a flaky endpoint three chances to name its chain.
func (o *observation) connect(ctx context.Context, s *session) bool {
	for range 3 {
		if chain, took, err := s.identify(ctx); o.note(ctx, err, false) {
			o.chain, o.family, o.latencies = chain, s.family(), append(o.latencies, took)
			return true
		}
		if class := provider.ClassOf(o.errors[len(o.errors)-1]); ctx.Err() != nil || class != rotation.Server && class != rotation.Reset {
			break
		}
	}
	return false
}

func (o *observation) details(ctx context.Context, s *session, heights []uint64, samples int) {
	for tries := 0; o.head == nil && tries < 2 && ctx.Err() == nil; tries++ {
		o.head = families[o.family].block(o.asker(ctx, s), nil)
		o.late = true
	}
	if o.head == nil {
		return
	}
	for _, height := range heights {
		h := o.head
		if h.Number != height { // it may have dropped old blocks
			h = families[o.family].block(func(result any, method, params string) bool {
				_, err := s.call(ctx, result, method, provider.Params(params))
				return err == nil
			}, &height)
		}
		if h != nil && h.Hash != "" {
			o.at[height] = h
		}
	}
	o.client, o.syncing = families[o.family].about(o.asker(ctx, s))
	o.client = s.redactor.Clean(o.client, 80)

	first := o.latencies
	o.latencies = nil
	for i := 0; i < samples && ctx.Err() == nil; i++ {
		if took, err := s.call(ctx, nil, s.dialect.Head.Method, provider.Params(s.dialect.Head.Params)); o.note(ctx, err, false) {
			o.latencies = append(o.latencies, took)
		}
	}
	if o.latencies == nil {
		o.latencies = first
	}
}

// commonHeights are where hashes are compared: the lowest head of all, and the lowest that is not stale.
func commonHeights(heads []*header) []uint64 {
	if len(heads) < 2 {
		return nil
	}
	heads = slices.SortedFunc(slices.Values(heads), func(a, b *header) int { return cmp.Compare(a.Number, b.Number) })
	fresh := slices.IndexFunc(heads, func(h *header) bool { return !stale(lag(h, heads[len(heads)-1])) })
	return slices.Compact([]uint64{heads[0].Number, heads[fresh].Number})
}

// barrier opens when all have come or left, or when its time is up.
type barrier struct {
	done  <-chan struct{}
	leave func()
}

func newBarrier(ctx context.Context, n int, limit time.Duration) barrier {
	ctx, open := context.WithTimeout(ctx, limit)
	var missing atomic.Int64
	missing.Store(int64(n))
	return barrier{ctx.Done(), func() {
		if missing.Add(-1) == 0 {
			open()
		}
	}}
}

func (b barrier) wait() {
	b.leave()
	<-b.done
}

func (b barrier) open() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}
