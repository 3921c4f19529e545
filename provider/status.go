package provider

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Status is a snapshot of a Client. It holds no secret.
type Status struct {
	ChainID uint64 // 0 until an endpoint has answered
	Head    uint64 // the highest block that is believed
	// BlockTime is the time between blocks lately; 0 until two have been seen.
	BlockTime time.Duration
	// Outage is set while every endpoint is lost.
	Outage    *rotation.Outage
	Endpoints []EndpointStatus
}

// EndpointStatus is a snapshot of one endpoint.
type EndpointStatus struct {
	rotation.Status
	ChainID uint64 // by its own word; 0 if unknown
	Head    uint64 // the highest block that it is known to have
	// Stale is set while it is passed over for lagging, or for claiming a head that cannot be true.
	Stale bool
}

// Status returns what the client knows now. It sends nothing.
func (c *RPC) Status() Status {
	s := Status{ChainID: c.chain.id.Load(), Head: c.heads.Tip(), BlockTime: c.heads.Pace(), Outage: c.rotor.Outage()}
	for _, n := range c.nodes() {
		health, listed := c.rotor.Status(n)
		if !listed {
			continue
		}
		e := EndpointStatus{Status: health, Head: n.head.Head(), Stale: n.head.Suspect()}
		if id := n.identity.Load(); id != nil {
			e.ChainID = id.chain
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return s
}

// WaitOnline returns nil as soon as there is no outage, and waits as long as
// ctx allows. To be told of outages without asking, use [WithHook].
func (c *RPC) WaitOnline(ctx context.Context) error { return c.rotor.WaitOnline(ctx) }
