package fakenode

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/wsbridge"
)

// Network is a set of nodes in memory, for tests under testing/synctest.
// Node i is at http://node.<letter>.test, and Dial reaches nothing else.
type Network struct {
	Nodes []*Node

	mu    sync.Mutex
	hosts map[string]*host
}

type host struct {
	incoming chan net.Conn
	closed   chan struct{}
	conns    []net.Conn
	fail     func(context.Context) error
	dials    int
}

// ErrRefused is the error of a dial to a closed port.
var ErrRefused error = &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}

// NewNetwork starts n nodes, and stops them when the test ends.
func NewNetwork(t testing.TB, n int) *Network {
	nw := &Network{hosts: map[string]*host{}}
	for i := range n {
		node, h := New(), &host{incoming: make(chan net.Conn), closed: make(chan struct{})}
		nw.Nodes, nw.hosts[address(i)] = append(nw.Nodes, node), h
		server := &http.Server{Handler: wsbridge.Bridge{Calls: node}, ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.Serve(h) }()
		t.Cleanup(func() {
			_ = server.Close()
			nw.Break(i, ErrRefused)
		})
	}
	return nw
}

func address(i int) string { return fmt.Sprintf("node.%c.test:80", 'a'+i) }

// URL is the address of node i.
func (*Network) URL(i int) string { return "http://" + strings.TrimSuffix(address(i), ":80") }

// URLs lists all nodes.
func (nw *Network) URLs() string {
	var urls []string
	for i := range nw.Nodes {
		urls = append(urls, nw.URL(i))
	}
	return strings.Join(urls, ",")
}

// Break cuts node i's connections, and fails new ones with err; nil lets them through.
func (nw *Network) Break(i int, err error) {
	nw.set(i, func(context.Context) error { return err })
}

// Blackhole cuts node i's connections, and lets new ones hang.
func (nw *Network) Blackhole(i int) {
	nw.set(i, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

func (nw *Network) set(i int, fail func(context.Context) error) {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	h := nw.hosts[address(i)]
	for _, c := range h.conns {
		_ = c.Close()
	}
	h.conns, h.fail = nil, fail
}

// Dials counts the connections tried to node i.
func (nw *Network) Dials(i int) int {
	nw.mu.Lock()
	defer nw.mu.Unlock()
	return nw.hosts[address(i)].dials
}

// Dial is for provider.WithDialer.
func (nw *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	nw.mu.Lock()
	h := nw.hosts[address]
	if h == nil {
		nw.mu.Unlock()
		return nil, &net.DNSError{Err: "no such host", Name: address, IsNotFound: true}
	}
	h.dials++
	fail := h.fail
	nw.mu.Unlock()
	if fail != nil {
		if err := fail(ctx); err != nil {
			return nil, err
		}
	}
	client, server := net.Pipe()
	nw.mu.Lock()
	h.conns = append(h.conns, server)
	nw.mu.Unlock()
	select {
	case h.incoming <- server:
		return client, nil
	case <-h.closed:
		return nil, ErrRefused
	}
}

func (h *host) Accept() (net.Conn, error) {
	select {
	case c := <-h.incoming:
		return c, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *host) Close() error   { close(h.closed); return nil }
func (h *host) Addr() net.Addr { return &net.TCPAddr{} }
