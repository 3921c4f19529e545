package provider

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Share is this process's part in an endpoint that other processes use too.
// Package fleet drives these through Redis; another store can do the same.
type Share struct {
	// ID is the same wherever the URL and headers are, and reveals neither.
	ID string
	// RateLimit is the endpoint's, for all processes together; 0 if it has none.
	RateLimit float64
	rotation.Status

	rotor *rotation.Rotor[*node.Node]
	node  *node.Node
}

// Shares returns a snapshot of each endpoint. It sends nothing.
func (c *RPC) Shares() []Share {
	var shares []Share
	rotor := c.pipeline.pool.Rotor
	for _, n := range c.pipeline.pool.Nodes() {
		if status, listed := rotor.Status(n); listed {
			id := sha256.Sum256(fmt.Append(nil, "rpcrotor ", n.URL, n.Header))
			shares = append(shares, Share{fmt.Sprintf("%x", id[:12]), n.RateLimit, status, rotor, n})
		}
	}
	return shares
}

// SetRate holds this process to so many calls a second. It does nothing without a RateLimit.
func (s Share) SetRate(perSecond float64) { s.rotor.SetRate(s.node, perSecond) }

// SetAside cools the endpoint down, as if it had just failed here with that class and asked for that wait.
func (s Share) SetAside(class Class, wait time.Duration, cause error) {
	s.rotor.Report(s.node, time.Now(), rotation.Verdict{Class: class, Err: cause, Wait: wait, NotSent: true})
}
