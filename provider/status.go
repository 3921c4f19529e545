package provider

import (
	"context"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/node"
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
	// Stale is set while it is passed over for lagging, for claiming a head that cannot be true, or for being Forked.
	Stale bool
	// Forked is set while most endpoints have other blocks. It then gets no reads.
	Forked bool
	// LoadBalanced is set while its head goes back and forth, which shows that several nodes answer at its URL.
	LoadBalanced bool
	// Caught lists the ways in which its answers have been wrong.
	Caught []Catch
	// Billed counts the calls that it was sent, by method. Each call of a batch counts.
	Billed []Billed
	// WriteProblem says why it is passed over for writes, while it is.
	WriteProblem string
}

// Catch is the times that an endpoint was found to be wrong in one way. Its fields are:
//
//	Check  string // such as "missing_logs"; docs/integrity.md lists them
//	Count  uint64
//	Last   time.Time
//	Detail string // of the last time
type Catch = node.Catch

// Billed is the calls of one method that an endpoint was sent. Its fields are:
//
//	Method string // "other" for a method that the client does not know
//	Calls  uint64
//	Checks uint64 // those of the Calls that the client made for itself, to check heads, chains and answers
type Billed = node.Billed

// Status returns what the client knows now. It sends nothing.
func (c *RPC) Status() Status {
	p := c.pipeline
	s := Status{
		Network:     p.identity.Name(),
		ChainID:     p.identity.ID(),
		Head:        p.heads.Tip(),
		BlockTime:   p.heads.Pace(),
		RetryBudget: p.pool.Rotor.Spare(),
		Outage:      p.pool.Rotor.Outage(),
	}
	for _, n := range p.pool.Nodes() {
		health, listed := p.pool.Rotor.Status(n)
		if !listed {
			continue
		}
		network, _ := n.Chain()
		s.Endpoints = append(s.Endpoints, EndpointStatus{
			Status:       health,
			Network:      network,
			Head:         n.Head.Head(),
			Stale:        n.Head.Suspect(),
			Forked:       n.Head.Forked(),
			LoadBalanced: n.Head.Balanced(),
			Caught:       n.Catches.List(),
			Billed:       n.Bill.List(),
			WriteProblem: n.WriteHealth.Problem(),
		})
	}
	return s
}

// WaitOnline returns nil as soon as there is no outage, and waits as long as
// ctx allows. To be told of outages without asking, use [WithHook].
func (c *RPC) WaitOnline(ctx context.Context) error { return c.pipeline.pool.Rotor.WaitOnline(ctx) }
