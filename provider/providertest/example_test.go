package providertest_test

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func ExampleEndpoint_Set() {
	nodes, err := providertest.Start(1)
	if err != nil {
		panic(err)
	}
	defer nodes.Close()
	endpoint := nodes.Endpoints[0]
	client, _ := ethclient.Dial(endpoint.URL)
	defer client.Close()

	endpoint.Set(providertest.Lag())
	nodes.Mine()
	fmt.Println(client.BlockNumber(context.Background()))
	endpoint.Heal()
	fmt.Println(client.BlockNumber(context.Background()))
	// Output:
	// 1 <nil>
	// 2 <nil>
}
