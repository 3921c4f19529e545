package provider

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Status is a snapshot of a Client. It holds no secret.
type Status struct {
	// Network is the chain's id, genesis hash or name, and ChainID the first as a number. Both are zero until an endpoint has answered.
	Network string
	ChainID uint64
	Head    uint64 // the highest block that is believed
	// BlockTime is the time between blocks lately; 0 until two have been seen.
	BlockTime time.Duration
	// RetryBudget is how many retries and hedges all calls together can still make at once.
	RetryBudget float64
	// Outage is set while every endpoint is lost.
	Outage    *rotation.Outage
	Endpoints []EndpointStatus
}

// EndpointStatus is a snapshot of one endpoint.
type EndpointStatus struct {
	rotation.Status
	Network string // by its own word; empty if unknown
	Head    uint64 // the highest block that it is known to have
	// Stale is set while it is passed over for lagging, or for claiming a head that cannot be true.
	Stale bool
	// WriteProblem says why it is passed over for writes, while it is.
	WriteProblem string
}

// Status returns what the client knows now. It sends nothing.
func (c *RPC) Status() Status {
	s := Status{Network: c.chain.get(), ChainID: c.chain.id(), RetryBudget: c.rotor.Spare(), Head: c.heads.Tip(), BlockTime: c.heads.Pace(), Outage: c.rotor.Outage()}
	for _, n := range c.nodes() {
		health, listed := c.rotor.Status(n)
		if !listed {
			continue
		}
		e := EndpointStatus{Status: health, Head: n.head.Head(), Stale: n.head.Suspect(), WriteProblem: n.writes.problem()}
		if id := n.identity.Load(); id != nil {
			e.Network = id.chain
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return s
}

// WaitOnline returns nil as soon as there is no outage, and waits as long as
// ctx allows. To be told of outages without asking, use [WithHook].
func (c *RPC) WaitOnline(ctx context.Context) error { return c.rotor.WaitOnline(ctx) }
