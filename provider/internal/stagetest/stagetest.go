// Package stagetest holds what the tests of stages share: a scripted next
// stage, and nodes in memory for tests under testing/synctest.
package stagetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Request returns an Ethereum request.
func Request(method, params string) *call.Request {
	return call.NewRequest(dialect.Ethereum, method, []byte(params))
}

// Result returns the reply that holds the given JSON.
func Result(json string) call.Reply { return call.Success([]byte(json)) }

// Failed returns a failure of the class.
func Failed(class rotation.Class) call.Reply {
	return call.Reply{Class: class, Err: errors.New(string(class))}
}

// Describe returns the result of each reply that has the class OK, and the class of each other.
func Describe(replies []call.Reply) string {
	var parts []string
	for _, reply := range replies {
		if reply.Class == rotation.OK {
			parts = append(parts, string(reply.Result))
		} else {
			parts = append(parts, string(reply.Class))
		}
	}
	return strings.Join(parts, " ")
}

// Next stands for the rest of a chain. It answers each request with Answer, and records the batches.
type Next struct {
	Answer func(call.Batch, *call.Request) call.Reply

	mu      sync.Mutex
	batches []call.Batch
}

// Always returns a Next that gives every request the same reply.
func Always(reply call.Reply) *Next {
	return &Next{Answer: func(call.Batch, *call.Request) call.Reply { return reply }}
}

// Handle implements call.Handler.
func (n *Next) Handle(_ context.Context, b call.Batch) []call.Reply {
	n.mu.Lock()
	n.batches = append(n.batches, b)
	n.mu.Unlock()
	replies := make([]call.Reply, len(b.Requests))
	for i, r := range b.Requests {
		replies[i] = n.Answer(b, r)
	}
	return replies
}

// Batches returns those that have arrived.
func (n *Next) Batches() []call.Batch {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.batches)
}

// Env is a pool of nodes with no stages, whose endpoints are named a, b and so on.
type Env struct {
	Network *fakenode.Network
	Group   *background.Group
	Pool    *node.Pool
	// Heads has no endpoints to compare, so it starts no rounds.
	Heads *heads.Tracker
}

// NewEnv returns an Env with one endpoint for each of the settings, whose URL and Name it fills in.
func NewEnv(t *testing.T, endpoints ...settings.Endpoint) *Env {
	t.Helper()
	env := &Env{Network: fakenode.NewNetwork(t, len(endpoints)), Group: background.NewGroup()}
	s, err := settings.New([]func(*settings.Client) error{})
	expect.OK(t, err)
	s.Dial = env.Network.Dial
	for i, e := range endpoints {
		e.URL, e.Name = env.Network.URL(i), fmt.Sprintf("%c", 'a'+i)
		s.Endpoints = append(s.Endpoints, e)
	}
	env.Pool = node.NewPool(s, dialect.Ethereum, env.Group)
	env.Heads = heads.New(env.Group, func() []*heads.Source { return nil })
	attach := func(n *node.Node) { n.Reads, n.Writes = n, n }
	probe := func(ctx context.Context, n *node.Node) rotation.Verdict { return n.Identify(ctx) }
	expect.OK(t, env.Pool.Open("", attach, probe))
	t.Cleanup(func() {
		env.Group.Stop()
		env.Pool.Close()
		env.Group.Wait()
	})
	return env
}

// Plain returns the settings of n endpoints that have none of their own.
func Plain(n int) []settings.Endpoint { return make([]settings.Endpoint, n) }
