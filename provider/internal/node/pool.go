package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Pool is a client's list of nodes. It is safe for concurrent use once it is open.
type Pool struct {
	// Rotor keeps the nodes' health, and chooses among them.
	Rotor  *rotation.Rotor[*Node]
	Outage OutageWatch

	settings *settings.Client
	dialect  *dialect.Dialect
	group    *background.Group
	memory   *wire.Memory
	attach   func(*Node)

	mu    sync.Mutex              // allows one change of the list at a time
	list  settings.List           // guarded by mu
	nodes atomic.Pointer[[]*Node] // replaced under mu, never changed
}

// NewPool returns a Pool that has no nodes until Open. The two steps let the
// functions that Open takes be built on the Pool.
func NewPool(s *settings.Client, d *dialect.Dialect, group *background.Group) *Pool {
	p := &Pool{settings: s, dialect: d, group: group, memory: wire.NewMemory()}
	p.nodes.Store(new([]*Node))
	return p
}

// Open makes the nodes, and connects to none. Attach is called on each new
// node before its first use, and probe to see whether one that failed is back.
func (p *Pool) Open(urls string, attach func(*Node), probe func(context.Context, *Node) rotation.Verdict) error {
	p.attach = attach
	list, nodes, err := p.build(urls, p.settings.Endpoints)
	if err != nil {
		return err
	}
	p.list = list
	p.nodes.Store(&nodes)
	cfg := settings.RotorConfig(p.settings, probe)
	cfg.OnOutage = p.Outage.set
	p.Rotor, err = rotation.New(cfg, rotorEndpoints(nodes))
	return err
}

// Replace swaps the list, and keeps the nodes whose settings are unchanged.
// It calls beforeSwap once the swap cannot fail, and before Nodes returns the new list.
func (p *Pool) Replace(urls string, endpoints []settings.Endpoint, beforeSwap func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.group.Stopped() {
		return rotation.ErrClosed
	}
	list, nodes, err := p.build(urls, endpoints)
	if err != nil {
		return err
	}
	if err := p.Rotor.Replace(rotorEndpoints(nodes)); err != nil {
		return err
	}
	beforeSwap()
	p.list = list
	for _, old := range *p.nodes.Swap(&nodes) {
		if !slices.Contains(nodes, old) {
			p.closeWhenIdle(old)
		}
	}
	return nil
}

func (p *Pool) build(urls string, endpoints []settings.Endpoint) (settings.List, []*Node, error) {
	list, err := p.settings.Resolve(urls, endpoints, p.list)
	if err != nil {
		return list, nil, err
	}
	nodes := make([]*Node, len(list.Endpoints))
	for i, e := range list.Endpoints {
		if at := slices.Index(p.list.Endpoints, e); at >= 0 {
			nodes[i] = p.Nodes()[at]
			continue
		}
		nodes[i], err = newNode(p, e)
		if err != nil {
			return list, nil, err
		}
		p.attach(nodes[i])
	}
	return list, nodes, nil
}

func rotorEndpoints(nodes []*Node) []rotation.Endpoint[*Node] {
	endpoints := make([]rotation.Endpoint[*Node], len(nodes))
	for i, n := range nodes {
		endpoints[i] = settings.RotorEndpoint(n.Resolved, n)
	}
	return endpoints
}

// closeWhenIdle closes a removed node once no attempt can still be running on it.
func (p *Pool) closeWhenIdle(n *Node) {
	started := p.group.Go(func() {
		background.Sleep(p.group.Context(), max(n.Timeouts.Attempt, n.Timeouts.HeavyAttempt)+time.Second)
		n.transport.Close()
	})
	if !started {
		n.transport.Close()
	}
}

// Close ends the calls under way, and every connection. Stop the group first.
func (p *Pool) Close() {
	p.Rotor.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.Nodes() {
		n.transport.Close()
	}
}

// Nodes returns the list. The caller must not change it.
func (p *Pool) Nodes() []*Node { return *p.nodes.Load() }

// Has reports whether n is still on the list.
func (p *Pool) Has(n *Node) bool { return slices.Contains(p.Nodes(), n) }

// Named returns the node of that name, or nil.
func (p *Pool) Named(name string) *Node {
	for _, n := range p.Nodes() {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// HasRelays reports whether some nodes are WriteOnly, so that writes go to those alone.
func (p *Pool) HasRelays() bool {
	return slices.ContainsFunc(p.Nodes(), func(n *Node) bool { return n.WriteOnly })
}

// Usable lists the nodes in service, best first by a rank that may be nil.
func (p *Pool) Usable(rank func(*Node) rotation.Rank) []*Node {
	return p.Rotor.Usable(rotation.Call[*Node]{Rank: rank})
}

// Witnesses counts the endpoints that could give a second opinion on a read: those in service, and those that have only just left it.
func (p *Pool) Witnesses() int {
	const awaitedFor = time.Minute
	count := 0
	for _, n := range p.Nodes() {
		status, _ := p.Rotor.Status(n)
		inService := status.State == rotation.Healthy || status.State == rotation.Slow
		passing := status.Class != rotation.Auth && status.Class != rotation.Quota && status.Class != rotation.WrongChain
		if !n.WriteOnly && !n.Head.Forked() && (inService || passing && time.Since(status.Since) < awaitedFor) {
			count++
		}
	}
	return count
}

// Report gives the rotor the verdict of a health check, unless closing the client caused it.
func (p *Pool) Report(n *Node, start time.Time, v rotation.Verdict) {
	if !p.group.Stopped() {
		p.Rotor.Report(n, start, v)
	}
}

// CheapestTiers drops the nodes of a higher tier than the first two have, as two are enough to compare.
func CheapestTiers(nodes []*Node) []*Node {
	if len(nodes) <= 2 {
		return nodes
	}
	tier := max(nodes[0].Tier, nodes[1].Tier)
	return slices.DeleteFunc(nodes, func(n *Node) bool { return n.Tier > tier })
}
