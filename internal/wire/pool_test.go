package wire_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestABurstOverHTTP2SharesFewConnections(t *testing.T) {
	const requests, streams = 1500, 100
	var (
		connections  atomic.Int64
		arrived, all sync.WaitGroup
	)
	arrived.Add(requests)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait() // so that all are under way at once
	}))
	server.EnableHTTP2, server.Config.HTTP2 = true, &http.HTTP2Config{MaxConcurrentStreams: streams}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	u, _ := url.Parse(server.URL)
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig
	transport, err := wire.New(wire.Config{URL: u, TLS: trust, ConnectTimeout: time.Minute, MaxReply: maxReply, Redactor: endpoint.NewRedactor(u, nil)})
	expect.OK(t, err)
	defer transport.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range requests {
		all.Go(func() {
			_, v := transport.Exchange(ctx, wire.Request{Body: []byte("{}")})
			expect.Equal(t, "class", v.Class, rotation.OK)
		})
	}
	all.Wait()
	expect.Between(t, "connections", connections.Load(), requests/streams, 16)
}

func TestHTTP1ConnectionsAreBoundedAndAWriteDoesNotWaitForThem(t *testing.T) {
	over(t, "http", func(t *testing.T, f fixture) {
		f.node.On(method, fakenode.After(time.Second, fakenode.Answer))
		var all sync.WaitGroup
		for i := range uint64(2000) {
			all.Go(func() {
				_, v := f.exchange(t, i+1, false)
				expect.Equal(t, "class", v.Class, rotation.OK)
			})
		}
		synctest.Wait()
		start := time.Now()
		f.exchange(t, 9999, true)
		expect.Equal(t, "time of the write", time.Since(start), time.Second)
		all.Wait()
		expect.Equal(t, "dials", f.network.Dials(0), 512+1)
	})
}

func TestLargeRepliesTakeTurnsOnceTheirMemoryIsUsedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const replies, mebibytes = 8, 40
		var sent atomic.Int64
		network, finish := fakenode.NewNetwork(t, 1), make(chan struct{})
		network.Nodes[0].On(method, func(w http.ResponseWriter, _ *fakenode.Request) {
			chunk := make([]byte, 1<<20)
			for range mebibytes {
				_, _ = w.Write(chunk)
				sent.Add(1)
			}
			<-finish
		})
		u, _ := url.Parse(network.URL(0))
		transport, err := wire.New(wire.Config{
			URL: u, Dial: network.Dial, ConnectTimeout: time.Second, MaxReply: 1 << 30, Memory: wire.NewMemory(), Redactor: endpoint.NewRedactor(u, nil),
		})
		expect.OK(t, err)
		defer transport.Close()
		var all sync.WaitGroup
		for i := range uint64(replies) {
			all.Go(func() {
				resp, _ := fixture{Transport: transport}.exchange(t, i+1, false)
				expect.Equal(t, "size of a reply", len(resp.Body), mebibytes<<20)
			})
		}
		synctest.Wait()
		expect.Between(t, "MiB taken while no reply has ended", sent.Load(), mebibytes, 64+mebibytes+2*replies)
		close(finish)
		all.Wait()
	})
}
