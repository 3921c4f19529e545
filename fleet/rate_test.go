package fleet_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/fleet"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

// scriptedServer is a hook that answers heartbeats in place of a server, so that a test can run on synctest's clock.
type scriptedServer struct {
	rate, members string
	down          atomic.Bool
}

func (*scriptedServer) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*scriptedServer) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (s *scriptedServer) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, commands []redis.Cmder) (err error) {
		if s.down.Load() {
			err = errors.New("the server is down")
		}
		for _, command := range commands {
			command.(*redis.Cmd).SetVal([]any{s.rate, s.members, "", "-2"})
			command.SetErr(err)
		}
		return err
	}
}

func TestAMemberUsesItsGrantAndThenAnEvenShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := fakenode.NewNetwork(t, 1)
		client, err := provider.Dial(t.Context(), "", provider.WithDialer(network.Dial), provider.WithEndpoint(provider.Endpoint{URL: network.URL(0), RateLimit: limit}))
		expect.OK(t, err)
		defer client.Close()
		server := &scriptedServer{rate: "80", members: "8"}
		// The client resolves a host name when it is made, so it gets an address, and a dialer that reaches nothing real.
		conn := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: network.Dial})
		conn.AddHook(server)
		defer conn.Close()
		defer fleet.Join(conn, client.RPC, zerolog.Nop()).Leave()

		perSecond := func() float64 {
			const seconds = 20
			calls := 0
			for start := time.Now(); time.Since(start) < seconds*time.Second; calls++ {
				expect.OK(t, client.CallContext(t.Context(), nil, method, "0x01"))
			}
			return float64(calls) / seconds
		}
		expect.Between(t, "calls a second, with a grant of 80", perSecond(), 0.95*80, 1.05*80)
		server.down.Store(true)
		expect.Between(t, "calls a second, as one of 8 without the server", perSecond(), 0.95*limit/8, 1.05*limit/8)
	})
}
