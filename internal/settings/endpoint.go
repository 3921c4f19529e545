package settings

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Endpoint holds the settings of one URL. Only URL is required.
type Endpoint struct {
	URL string
	// Name stands for the endpoint in errors, logs and statuses. The default is
	// its registered domain and its place in the list, as in "example.com#2".
	Name string
	// Header is sent to this endpoint only. Its values are kept as secret as the URL.
	Header   http.Header
	Timeouts Timeouts
	// WriteOnly marks a private relay. If the list has any, writes go to those
	// alone, and never fall back to a public node. Reads never go to them.
	WriteOnly bool
	// Archive marks a node that keeps old state. Reads of old blocks prefer it.
	Archive bool
	// Domain is shared by endpoints that fail together. Failover goes to
	// another domain first. The default is the URL's registered domain.
	Domain string
	// Tier keeps a costly endpoint unused while one of a lower tier can serve.
	Tier int
	// RateLimit is the most calls a second. The excess goes to other endpoints, or waits.
	RateLimit float64
}

// Validate reports what is wrong with an endpoint's settings, without quoting a secret.
func Validate(e Endpoint) error {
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

// RotorEndpoint returns the part of an endpoint's settings that package rotation applies.
func RotorEndpoint[E comparable](e *Resolved, target E) rotation.Endpoint[E] {
	return rotation.Endpoint[E]{
		Target:    target,
		Name:      e.Name,
		Timeout:   rotation.Limits{Light: e.Timeouts.Attempt, Heavy: e.Timeouts.HeavyAttempt},
		Domain:    e.Domain,
		Tier:      e.Tier,
		RateLimit: e.RateLimit,
		Archive:   e.Archive,
		Reserved:  e.WriteOnly,
	}
}
