package metrics

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Collector is a prometheus.Collector. It is safe for concurrent use, and a scrape sends nothing upstream.
type Collector struct {
	calls, attempts, hedges, writes *prometheus.CounterVec
	latency                         *prometheus.HistogramVec

	mu      sync.Mutex
	clients map[string]*provider.RPC
	pool    func() workerpool.Stats
	outbox  Outbox
	tried   sync.Map // [2]string{chain, endpoint}
}

// New returns a Collector that watches nothing as yet.
func New() *Collector {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rpcrotor_" + name, Help: help}, labels)
	}
	return &Collector{
		calls:    counter("calls_total", "Calls, by the class that they ended with.", "chain", "method", "class"),
		attempts: counter("attempts_total", "Attempts, by class.", "chain", "endpoint", "class"),
		hedges:   counter("hedges_total", "Attempts that began beside a late one.", "chain"),
		writes:   counter("writes_total", "Writes, by outcome.", "chain", "outcome"),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rpcrotor_call_seconds", Help: "The time of a call, over all its attempts.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 17),
		}, []string{"chain", "method"}),
		clients: map[string]*provider.RPC{},
	}
}

// Hook counts the events of one chain. Give it to provider.WithHook or failover.Config.
func (c *Collector) Hook(chain string) func(context.Context, rotation.Event) {
	// Prometheus sees no increase in a series that begins at 1, and would miss the first unknown write.
	for _, outcome := range []provider.Outcome{provider.Accepted, provider.NotSent, provider.Rejected, provider.Unknown} {
		c.writes.WithLabelValues(chain, outcome.String())
	}
	return func(_ context.Context, e rotation.Event) {
		switch e.Type {
		case rotation.Attempted:
			c.tried.LoadOrStore([2]string{chain, e.Endpoint}, true)
			if c.attempts.WithLabelValues(chain, e.Endpoint, string(e.Class)).Inc(); e.Hedge {
				c.hedges.WithLabelValues(chain).Inc()
			}
		case rotation.CallEnded:
			method, _, _ := strings.Cut(e.Kind, " ")
			if method != "batch" && dialect.Of(method) == nil {
				method = "other"
			}
			c.calls.WithLabelValues(chain, method, string(e.Class)).Inc()
			c.latency.WithLabelValues(chain, method).Observe(e.Took.Seconds())
		case rotation.Wrote:
			c.writes.WithLabelValues(chain, e.Outcome).Inc()
		}
	}
}

// Watch reports a client's endpoints, lag and budget, in place of the chain's last client. Nil ends that.
func (c *Collector) Watch(chain string, client *provider.RPC) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients[chain] = client; client == nil {
		delete(c.clients, chain)
	}
}

// WatchPool reports a pool's lanes. Give it the Stats method of a ledgerconn.Conn or a workerpool.Pool.
func (c *Collector) WatchPool(stats func() workerpool.Stats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pool = stats
}

// Outbox is what a Collector reads of an *outbox.Outbox. It is an interface so that this package links no database.
type Outbox interface {
	Depths() map[string]map[string]int
}

// WatchOutbox reports an outbox's depth.
func (c *Collector) WatchOutbox(box Outbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox = box
}

var gauges []*prometheus.Desc

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("rpcrotor_"+name, help, labels, nil)
	gauges = append(gauges, desc)
	return desc
}

var (
	budget  = gauge("retry_budget", "Retries and hedges that all calls together can still make at once.", "chain")
	outage  = gauge("outage", "1 while every endpoint is lost.", "chain")
	head    = gauge("head", "The highest block that is believed.", "chain")
	state   = gauge("endpoint_state", "1 for the state that an endpoint is in.", "chain", "endpoint", "state")
	lag     = gauge("endpoint_lag_blocks", "How far an endpoint was behind the head when it was last heard.", "chain", "endpoint")
	caught  = gauge("endpoint_caught_total", "Wrong answers that an endpoint was caught at, by the check that caught it.", "chain", "endpoint", "check")
	billed  = gauge("billed_calls_total", "Calls that an endpoint was sent, for a caller or as a check of the client's own.", "chain", "endpoint", "method", "for")
	tasks   = gauge("pool_tasks", "Tasks that are running or queued.", "lane", "state")
	entries = gauge("outbox_entries", "Entries that are queued or in flight. The held are among the queued.", "chain", "state")
)

func (c *Collector) vectors() []prometheus.Collector {
	return []prometheus.Collector{c.calls, c.attempts, c.hedges, c.writes, c.latency}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, v := range c.vectors() {
		v.Describe(out)
	}
	for _, desc := range gauges {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	clients, pool, box := maps.Clone(c.clients), c.pool, c.outbox
	c.mu.Unlock()
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	count := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	one := map[bool]float64{true: 1}
	for chain, client := range clients {
		s := client.Status()
		set(budget, s.RetryBudget, chain)
		set(outage, one[s.Outage != nil], chain)
		set(head, float64(s.Head), chain)
		for _, e := range s.Endpoints {
			for _, each := range []rotation.State{rotation.Healthy, rotation.Slow, rotation.Cooling, rotation.Trial, rotation.Barred} {
				set(state, one[e.State == each], chain, e.Name, string(each))
			}
			for _, c := range e.Caught {
				count(caught, c.Count, chain, e.Name, c.Check)
			}
			for _, b := range e.Billed {
				count(billed, b.Calls-b.Checks, chain, e.Name, b.Method, "caller")
				count(billed, b.Checks, chain, e.Name, b.Method, "check")
			}
			if e.Head > 0 {
				set(lag, float64(s.Head-min(s.Head, e.Head)), chain, e.Name)
			}
		}
		c.forgetAllBut(chain, s.Endpoints)
	}
	if pool != nil {
		for _, lane := range pool().Lanes {
			set(tasks, float64(lane.Running), lane.Name, "running")
			set(tasks, float64(lane.Queued), lane.Name, "queued")
		}
	}
	if box != nil {
		for chain, depths := range box.Depths() {
			for state, depth := range depths {
				set(entries, float64(depth), chain, state)
			}
		}
	}
	for _, v := range c.vectors() {
		v.Collect(out)
	}
}

func (c *Collector) forgetAllBut(chain string, listed []provider.EndpointStatus) {
	for key := range c.tried.Range {
		if at := key.([2]string); at[0] == chain && !slices.ContainsFunc(listed, func(e provider.EndpointStatus) bool { return e.Name == at[1] }) {
			c.tried.Delete(key)
			c.attempts.DeletePartialMatch(prometheus.Labels{"chain": chain, "endpoint": at[1]})
		}
	}
}
