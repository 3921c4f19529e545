package fleet_test

import (
	"context"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/fleet"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Every replica gives the key's whole limit, and together they keep to it.
func ExampleJoin() {
	client, err := provider.Dial(context.Background(), "", provider.WithEndpoint(provider.Endpoint{URL: os.Getenv("RPC_URL"), RateLimit: 200}))
	if err != nil {
		panic(err)
	}
	defer client.Close()
	server := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	defer server.Close()

	member := fleet.Join(server, client.RPC, zerolog.New(os.Stderr))
	defer member.Leave()
}
