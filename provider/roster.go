package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// roster is the list of endpoints. It is replaced, never changed.
type roster struct {
	nodes  []*node
	relays bool // some are write-only, so writes go to those alone
	named  int  // labels given out so far
}

func (c *RPC) nodes() []*node { return c.roster.Load().nodes }

// SetEndpoints replaces the list while the client runs. Its arguments are read
// as Dial's list and [WithEndpoint] are. An endpoint whose settings are unchanged
// keeps its health and connections, and calls under way finish where they are.
// The chain stays the same. On an error, so does the list.
func (c *RPC) SetEndpoints(urls string, settings ...Endpoint) error {
	c.listMu.Lock()
	defer c.listMu.Unlock()
	if c.ctx.Err() != nil {
		return ErrClosed
	}
	old := c.roster.Load()
	list, err := c.newRoster(urls, settings, old)
	if err == nil {
		err = c.rotor.Replace(list.endpoints())
	}
	if err != nil {
		return fmt.Errorf("rpcrotor: %w", err)
	}
	c.chain.fix()
	c.roster.Store(list)
	for _, n := range old.nodes {
		if !slices.Contains(list.nodes, n) {
			c.retire(n)
		}
	}
	return nil
}

// retire closes a node once no attempt can still be running on it.
func (c *RPC) retire(n *node) {
	drain := func() {
		ctx, cancel := context.WithTimeout(c.ctx, max(n.spec.Timeouts.Attempt, n.spec.Timeouts.HeavyAttempt)+time.Second)
		defer cancel()
		<-ctx.Done()
		n.wire.Close()
	}
	if !c.spawn(drain) {
		n.wire.Close()
	}
}

func (c *RPC) newRoster(urls string, settings []Endpoint, old *roster) (*roster, error) {
	parsed, specs, err := mergeSettings(urls, settings)
	if err != nil {
		return nil, err
	}
	list := &roster{named: old.named}
	names := map[string]bool{}
	for i, spec := range specs {
		spec.Timeouts = spec.Timeouts.or(c.cfg.timeouts)
		var n *node
		if at := slices.IndexFunc(old.nodes, func(o *node) bool { return o.spec.URL == spec.URL && reflect.DeepEqual(o.spec, spec) }); at >= 0 {
			n = old.nodes[at]
		} else {
			list.named++
			if n, err = c.newNode(parsed[i], spec, cmp.Or(spec.Name, endpoint.Label(parsed[i], list.named))); err != nil {
				return nil, err
			}
		}
		if names[n.label] {
			return nil, fmt.Errorf("two endpoints have the Name %q", n.label)
		}
		names[n.label] = true
		list.nodes = append(list.nodes, n)
		list.relays = list.relays || spec.WriteOnly
	}
	if !slices.ContainsFunc(specs, func(e Endpoint) bool { return !e.WriteOnly }) {
		return nil, errors.New("every endpoint is WriteOnly: reads need one that is not")
	}
	return list, nil
}

// mergeSettings returns the URLs in order, each with its settings.
func mergeSettings(urls string, settings []Endpoint) ([]*url.URL, []Endpoint, error) {
	parsed, err := endpoint.ParseList(urls)
	if err != nil {
		return nil, nil, err
	}
	specs := make([]Endpoint, len(parsed))
	place := map[string]int{}
	for i, u := range parsed {
		specs[i].URL = u.String()
		place[specs[i].URL] = i
	}
	given := map[string]bool{}
	for i, spec := range settings {
		u, err := spec.normalize()
		if err != nil {
			return nil, nil, fmt.Errorf("endpoint settings %d: %w", i+1, err)
		}
		at, listed := place[spec.URL]
		switch {
		case given[spec.URL]:
			return nil, nil, fmt.Errorf("endpoint settings %d: the URL already has settings", i+1)
		case listed:
			specs[at] = spec
		default:
			parsed, specs = append(parsed, u), append(specs, spec)
		}
		given[spec.URL] = true
	}
	switch {
	case len(specs) == 0:
		return nil, nil, errors.New("the URL list is empty")
	case len(specs) > endpoint.MaxEndpoints:
		return nil, nil, fmt.Errorf("the list is over the limit of %d endpoints", endpoint.MaxEndpoints)
	}
	return parsed, specs, nil
}

// Validate reports what is wrong with the settings, without quoting a secret.
func (e Endpoint) Validate() error {
	_, err := e.normalize()
	return err
}

// normalize checks the settings, makes the URL canonical, and takes its own copy of the header.
func (e *Endpoint) normalize() (*url.URL, error) {
	const maxName = 64
	u, err := endpoint.Parse(strings.TrimSpace(e.URL))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the URL %w", err)
	case text.Clean(e.Name, maxName) != e.Name || text.Clean(e.Domain, maxName) != e.Domain:
		return nil, fmt.Errorf("a Name or Domain must be printable, and at most %d characters", maxName)
	case e.Timeouts.Call != 0 || e.Timeouts.HeavyCall != 0:
		return nil, errors.New("Timeouts.Call and HeavyCall span endpoints: set them for the whole list")
	}
	header, err := endpoint.Header(e.Header)
	if err != nil {
		return nil, err
	}
	e.URL, e.Header = u.String(), header
	return u, e.Timeouts.validate()
}

func (r *roster) endpoints() []rotation.Endpoint[*node] {
	list := make([]rotation.Endpoint[*node], len(r.nodes))
	for i, n := range r.nodes {
		list[i] = rotation.Endpoint[*node]{
			Target: n, Name: n.label, Domain: n.domain, Tier: n.spec.Tier, RateLimit: n.spec.RateLimit, Reserved: n.spec.WriteOnly,
			Timeout: rotation.Limits{Light: n.spec.Timeouts.Attempt, Heavy: n.spec.Timeouts.HeavyAttempt},
		}
	}
	return list
}
