package settings

import (
	"context"
	"fmt"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Plan is what provider.Dial would make of a list and its options.
type Plan struct {
	// Endpoints have every default filled in. They hold the URLs, which are secret.
	Endpoints []Endpoint
	Attempts  int // the most that one call makes
	Timeouts  Timeouts
}

// Inspect checks a list and its options as provider.Dial does, and sends nothing.
func Inspect[Option ~func(*Client) error](urls string, options []Option) (Plan, error) {
	c, err := New(options)
	if err != nil {
		return Plan{}, err
	}
	if _, err := c.Dialect(dialect.Ethereum.Name); err != nil {
		return Plan{}, err
	}
	list, err := c.Resolve(urls, c.Endpoints, List{})
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{Timeouts: c.Timeouts}
	var endpoints []rotation.Endpoint[*Resolved]
	for _, resolved := range list.Endpoints {
		e := resolved.Endpoint
		e.Timeouts.Call, e.Timeouts.HeavyCall = 0, 0 // so that it is valid as an endpoint's own settings
		plan.Endpoints = append(plan.Endpoints, e)
		endpoints = append(endpoints, RotorEndpoint(resolved, resolved))
	}
	// The rotor checks the settings that it applies. It makes no call here, so it never probes.
	noProbe := func(context.Context, *Resolved) rotation.Verdict { return rotation.Verdict{Class: rotation.Canceled} }
	rotor, err := rotation.New(RotorConfig(c, noProbe), endpoints)
	if err != nil {
		return Plan{}, err
	}
	defer rotor.Close()
	plan.Attempts = rotor.Attempts()
	return plan, nil
}

// Dialect returns the dialect of a family, with the user's read methods added.
func (c *Client) Dialect(family string) (*dialect.Dialect, error) {
	d := dialect.Named(family)
	if d == nil {
		return nil, fmt.Errorf("there is no Family %.40q", family)
	}
	d, err := d.WithReads(c.ReadMethods)
	if err != nil {
		return nil, fmt.Errorf("WithReadMethods: %w", err)
	}
	return d, nil
}
