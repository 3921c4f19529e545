package metrics_test

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rpcrotor/rpcrotor/metrics"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func ExampleCollector() {
	nodes, err := providertest.Start(1)
	if err != nil {
		panic(err)
	}
	defer nodes.Close()

	m, registry := metrics.New(), prometheus.NewRegistry()
	registry.MustRegister(m)
	client, err := provider.Dial(context.Background(), nodes.URLs(), provider.WithHook(m.Hook("dev")))
	if err != nil {
		panic(err)
	}
	defer client.Close()
	m.Watch("dev", client.RPC)

	_, _ = client.BlockNumber(context.Background())
	families, _ := registry.Gather()
	fmt.Println(families[0].GetName(), families[0].Metric[0].Counter.GetValue())
	// Output: rpcrotor_attempts_total 1
}
