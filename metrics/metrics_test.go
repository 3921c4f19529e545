package metrics_test

import (
	"fmt"
	"math/big"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/metrics"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// scrape maps a metric's name and label values to its value.
func scrape(t *testing.T, m *metrics.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	expect.OK(t, registry.Register(m))
	families, err := registry.Gather()
	expect.OK(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, series := range family.Metric {
			name := strings.TrimPrefix(family.GetName(), "rpcrotor_")
			for _, label := range series.Label {
				name += " " + label.GetValue()
			}
			values[name] = series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return values
}

// noHedges keeps a stall of the machine from changing which endpoint answers.
func noHedges(c *settings.Client) error {
	c.Slack = time.Hour
	return nil
}

func TestScrapeShowsWhatHappenedUnderBoundedLabels(t *testing.T) {
	nodes, m := providertest.New(t, 2), metrics.New()
	a, b := provider.Endpoint{URL: nodes.Endpoints[0].URL, Name: "a"}, provider.Endpoint{URL: nodes.Endpoints[1].URL, Name: "b"}
	conn, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {
		Endpoints: []provider.Endpoint{a, b}, Options: []provider.Option{provider.WithHook(m.Hook("dev")), noHedges},
	}}})
	expect.OK(t, err)
	defer conn.Close(t.Context())
	box, err := outbox.Open(filepath.Join(t.TempDir(), "box"), conn, outbox.Config{Resend: outbox.NeverResend, Raise: outbox.NeverRaise})
	expect.OK(t, err)
	defer box.Close(t.Context())
	chain, _ := conn.Chain("dev")
	client := chain.Provider
	m.Watch("dev", client.RPC)
	m.WatchPool(conn.Stats)
	m.WatchOutbox(box)

	expect.OK(t, client.SendTransaction(t.Context(), nodes.Accounts[0].Transfer(0, common.Address{1}, big.NewInt(1))))
	for i := range 50 {
		_ = client.CallContext(t.Context(), nil, fmt.Sprint("made_up", i))
	}
	nodes.Endpoints[0].Set(providertest.Reply(401, "bad key"))
	_, err = client.NetworkID(t.Context())
	expect.OK(t, err)

	got := scrape(t, m)
	for name, want := range map[string]float64{
		"calls_total dev ok net_version": 1, "call_seconds dev net_version": 1, "calls_total dev unsupported other": 50, "attempts_total dev auth a": 1,
		"writes_total dev accepted": 1, "writes_total dev rejected": 50, "endpoint_state dev a cooling": 1, "endpoint_state dev b healthy": 1,
		"outage dev": 0, "pool_tasks dev/ledger queued": 0, "outbox_entries dev queued": 0,
	} {
		value, present := got[name]
		expect.Equal(t, fmt.Sprint(name, " is ", value), present && value == want, true)
	}
	expect.Between(t, "budget", got["retry_budget dev"], 90, 100)

	expect.OK(t, client.SetEndpoints("", b))
	for name := range scrape(t, m) {
		expect.Equal(t, name, strings.Contains(name+" ", " a "), false)
	}
}
