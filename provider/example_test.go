package provider_test

import (
	"context"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleDial() {
	ctx, nodes := context.Background(), must(providertest.Start(2))
	defer nodes.Close()
	nodes.Endpoints[0].Set(providertest.Down())

	client := must(provider.Dial(ctx, nodes.URLs()))
	defer client.Close()
	fmt.Println(client.BlockNumber(ctx))
	// Output: 1 <nil>
}

func ExampleOutcomeOf() {
	ctx, nodes := context.Background(), must(providertest.Start(2))
	defer nodes.Close()
	client := must(provider.Dial(ctx, nodes.URLs()))
	defer client.Close()

	nodes.Endpoints[0].Set(providertest.LoseWriteReplies())
	err := client.SendTransaction(ctx, nodes.Accounts[0].Transfer(0, common.Address{1}, big.NewInt(1)))
	fmt.Println(provider.OutcomeOf(err), len(nodes.Endpoints[0].Writes()), len(nodes.Endpoints[1].Writes()))
	// Output: accepted 1 0
}
