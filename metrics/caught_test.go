package metrics_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/metrics"
	"github.com/rpcrotor/rpcrotor/provider"
)

func TestScrapeNamesTheEndpointThatWasCaughtAndTheCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const getBlock = "eth_getBlockByNumber"
		network := fakenode.NewNetwork(t, 2)
		client, err := provider.Dial(t.Context(), network.URLs(),
			provider.WithDialer(network.Dial),
			provider.WithEndpoint(provider.Endpoint{URL: network.URL(0), Name: "wrong"}),
		)
		expect.OK(t, err)
		defer client.Close()
		synctest.Wait()
		m := metrics.New()
		m.Watch("dev", client.RPC)

		network.Nodes[0].On(getBlock, fakenode.Result(fmt.Sprintf(`{"number":"0x8","hash":"%#064x"}`, 9)))
		expect.OK(t, client.CallContext(t.Context(), nil, getBlock, "0x7", false))

		caught := map[string]float64{}
		for name, value := range scrape(t, m) {
			if labels, ok := strings.CutPrefix(name, "endpoint_caught_total "); ok {
				caught[labels] = value
			}
		}
		expect.Equal(t, "catches by chain, check and endpoint", fmt.Sprint(caught), "map[dev wrong_block wrong:1]")
	})
}
