package fleet_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/fleet"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const limit, callers, method = 200, 4, "eth_getBalance"

// startServer runs a server of the test's own, as the test kills it.
func startServer(t *testing.T) (address string, kill func()) {
	valkey, _ := exec.LookPath("valkey-server")
	other, _ := exec.LookPath("redis-server")
	if valkey == "" && other == "" {
		fmt.Println("fleet: skipping", t.Name(), "as neither valkey-server nor redis-server is on the PATH")
		t.SkipNow()
	}
	port, err := freeport.Reserve()
	expect.OK(t, err)
	t.Cleanup(port.Release)
	address = port.Address()
	server := exec.Command(cmp.Or(valkey, other), "--bind", "127.0.0.1", "--port", strconv.Itoa(port.Number), "--save", "", "--dir", t.TempDir())
	expect.OK(t, server.Start())
	kill = sync.OnceFunc(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	t.Cleanup(kill)
	eventually(t, "the server is up", func() bool { return connect(t, address).Ping(t.Context()).Err() == nil })
	return address, kill
}

func connect(t *testing.T, address string) *redis.Client {
	logging.Disable()
	client := redis.NewClient(&redis.Options{Addr: address, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); <-time.After(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("it never came true that ", what)
		}
	}
}

func join(t *testing.T, address string, endpoints ...provider.Endpoint) *provider.Client {
	var opts []provider.Option
	for _, e := range endpoints {
		opts = append(opts, provider.WithEndpoint(e))
	}
	client, err := provider.Dial(t.Context(), "", opts...)
	expect.OK(t, err)
	t.Cleanup(client.Close)
	t.Cleanup(fleet.Join(connect(t, address), client.RPC, zerolog.Nop()).Leave)
	return client
}

func endpoint(t *testing.T, h http.Handler) *providertest.Endpoint {
	e, err := providertest.Serve(h)
	expect.OK(t, err)
	t.Cleanup(e.Close)
	return e
}

// grants returns the rate that the server has given each member.
func grants(t *testing.T, server *redis.Client) (rates []float64) {
	for _, key := range server.Keys(t.Context(), "*:members").Val() {
		for _, entry := range server.HVals(t.Context(), key).Val() {
			var wanted, granted float64
			_, err := fmt.Sscan(entry, &wanted, &granted)
			expect.OK(t, err)
			rates = append(rates, granted)
		}
	}
	return rates
}

// replica calls as fast as it may until its standard input closes, and fails if any call does.
func replica(t *testing.T) {
	client := join(t, os.Getenv("FLEET_TEST_SERVER"), provider.Endpoint{URL: os.Getenv("FLEET_TEST_URL"), RateLimit: limit})
	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for ctx.Err() == nil {
				expect.Equal(t, "error", client.CallContext(t.Context(), nil, method, "0x01"), nil)
			}
		})
	}
	fmt.Println("ready")
	_, _ = fmt.Scanln()
	stop()
	calling.Wait()
}

func TestEightProcessesShareALimitAndOutliveTheServer(t *testing.T) {
	if os.Getenv("FLEET_TEST_SERVER") != "" {
		replica(t)
		return
	}
	address, kill := startServer(t)
	vendor := endpoint(t, fakenode.New())
	for range 8 {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "FLEET_TEST_SERVER="+address, "FLEET_TEST_URL="+vendor.URL+"/SECRETKEY")
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		expect.OK(t, cmd.Start())
		_, _ = fmt.Fscanln(out, new(string))
		defer func() {
			_ = in.Close()
			said, _ := io.ReadAll(out)
			expect.Equal(t, string(said), cmd.Wait(), nil)
		}()
	}
	rate := func() float64 {
		<-time.After(time.Second)
		start := time.Now()
		before := vendor.Calls()
		<-time.After(5 * time.Second)
		const underWay = 8 * callers // these may have been let through before the start
		calls := vendor.Calls() - before - underWay
		return float64(calls) / time.Since(start).Seconds()
	}
	server := connect(t, address)
	eventually(t, "eight members are granted the whole limit between them", func() bool {
		rates, sum := grants(t, server), 0.0
		for _, granted := range rates {
			sum += granted
		}
		return len(rates) == 8 && math.Abs(sum-limit) < 0.01*limit
	})
	// A busy machine can only lower the rate, so the bounds here are upper ones.
	// TestAMemberUsesItsGrantAndThenAnEvenShare shows that a member uses all it is given.
	shared := rate()
	expect.Between(t, "calls a second", shared, 1, 1.05*limit)

	for _, key := range server.Keys(t.Context(), "*").Val() {
		stored := key + fmt.Sprint(server.HGetAll(t.Context(), key).Val())
		expect.Equal(t, stored, strings.Contains(stored, "SECRET") || strings.Contains(stored, "127.0.0.1") || server.PTTL(t.Context(), key).Val() < 0, false)
	}
	kill()
	alone := rate()
	expect.Between(t, "calls a second without the server", alone, 1, 1.05*limit)
	t.Logf("%.1f calls a second, and %.1f without the server", shared, alone)
}

func TestAnIdleMemberLeavesItsShareToABusyOne(t *testing.T) {
	address, _ := startServer(t)
	vendor := provider.Endpoint{URL: endpoint(t, fakenode.New()).URL, RateLimit: limit}
	busy := join(t, address, vendor)
	for range 3 {
		join(t, address, vendor)
	}
	server := connect(t, address)
	eventually(t, "one of four members is granted two thirds of the limit", func() bool {
		// Calls that are made at once are held back by the limit, however slow the machine.
		var burst sync.WaitGroup
		for range limit / 4 {
			burst.Go(func() { expect.Equal(t, "error", busy.CallContext(t.Context(), nil, method, "0x01"), nil) })
		}
		burst.Wait()
		rates := grants(t, server)
		return len(rates) == 4 && slices.Max(rates) > 2*limit/3
	})
}

func TestOneMembersQuotaSparesTheOthers(t *testing.T) {
	address, _ := startServer(t)
	spent, good := endpoint(t, fakenode.New()), endpoint(t, fakenode.New())
	list := []provider.Endpoint{{URL: spent.URL}, {URL: good.URL}}
	first, second := join(t, address, list...), join(t, address, list...)
	spent.Set(providertest.Reply(402, "pay up"))
	expect.OK(t, first.CallContext(t.Context(), nil, method, "0x01"))
	eventually(t, "the second has heard", func() bool { return second.Status().Endpoints[0].Class == rotation.Quota })
	before := spent.Calls()
	expect.OK(t, second.CallContext(t.Context(), nil, method, "0x01"))
	expect.Equal(t, "calls to the spent one", spent.Calls(), before)
}
