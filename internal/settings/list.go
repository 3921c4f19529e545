package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
)

// Resolved is an endpoint with every default filled in.
type Resolved struct {
	Endpoint
	Parsed *url.URL

	given Endpoint // as the user wrote it, to tell whether a later list changes it
}

// List is a client's endpoints, most preferred first.
type List struct {
	Endpoints []*Resolved
	// numbered counts the endpoints of this list and of those before it, so that a default name is never used twice.
	numbered int
}

// Resolve turns a list of URLs and the settings of some into a List. An
// endpoint whose settings are the same as in previous is the same *Resolved.
func (c *Client) Resolve(urls string, settings []Endpoint, previous List) (List, error) {
	merged, err := merge(urls, settings)
	if err != nil {
		return List{}, err
	}
	list := List{numbered: previous.numbered}
	names := map[string]bool{}
	for _, e := range merged {
		e.Timeouts = e.Timeouts.or(c.Timeouts)
		e.given = e.Endpoint
		if unchanged := previous.find(e.given); unchanged != nil {
			e = unchanged
		} else {
			list.numbered++
			e.Name = cmp.Or(e.Name, endpoint.Label(e.Parsed, list.numbered))
			e.Domain = cmp.Or(e.Domain, endpoint.Domain(e.Parsed))
		}
		if names[e.Name] {
			return List{}, fmt.Errorf("two endpoints have the Name %q", e.Name)
		}
		names[e.Name] = true
		list.Endpoints = append(list.Endpoints, e)
	}
	if !slices.ContainsFunc(merged, func(e *Resolved) bool { return !e.WriteOnly }) {
		return List{}, errors.New("every endpoint is WriteOnly: reads need one that is not")
	}
	return list, nil
}

func (l List) find(given Endpoint) *Resolved {
	for _, e := range l.Endpoints {
		if e.URL == given.URL && reflect.DeepEqual(e.given, given) {
			return e
		}
	}
	return nil
}

// merge returns the URLs in order, each with its settings. Settings for a URL that is not listed add it at the end.
func merge(urls string, settings []Endpoint) ([]*Resolved, error) {
	parsed, err := endpoint.ParseList(urls)
	if err != nil {
		return nil, err
	}
	var merged []*Resolved
	listed := map[string]*Resolved{}
	for _, u := range parsed {
		e := &Resolved{URL: u.String(), Parsed: u}
		merged = append(merged, e)
		listed[e.URL] = e
	}
	configured := map[string]bool{}
	for i, given := range settings {
		u, err := given.normalize()
		switch {
		case err != nil:
			return nil, fmt.Errorf("endpoint settings %d: %w", i+1, err)
		case configured[given.URL]:
			return nil, fmt.Errorf("endpoint settings %d: the URL already has settings", i+1)
		case listed[given.URL] != nil:
			listed[given.URL].Endpoint = given
		default:
			merged = append(merged, &Resolved{Endpoint: given, Parsed: u})
		}
		configured[given.URL] = true
	}
	switch {
	case len(merged) == 0:
		return nil, errors.New("the URL list is empty")
	case len(merged) > endpoint.MaxEndpoints:
		return nil, fmt.Errorf("the list is over the limit of %d endpoints", endpoint.MaxEndpoints)
	}
	return merged, nil
}
