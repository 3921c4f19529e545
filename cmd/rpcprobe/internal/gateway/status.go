package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type chainStatus struct {
	Name      string           `json:"name"`
	Family    provider.Family  `json:"family"`
	Network   string           `json:"network"`
	Head      uint64           `json:"head"`
	Outage    *outageStatus    `json:"outage,omitzero"`
	Endpoints []endpointStatus `json:"endpoints"`
}

type outageStatus struct {
	Since   time.Time      `json:"since"`
	Cause   rotation.Cause `json:"cause"`
	Waiting int            `json:"waiting"`
	Denied  string         `json:"denied,omitzero"`
}

type endpointStatus struct {
	Name     string            `json:"name"`
	State    rotation.State    `json:"state"`
	Since    time.Time         `json:"since"`
	Class    provider.Class    `json:"class,omitzero"`
	Reason   string            `json:"reason,omitzero"`
	Head     uint64            `json:"head"`
	Stale    bool              `json:"stale"`
	Attempts uint64            `json:"attempts"`
	Failures uint64            `json:"failures"`
	Billed   map[string]billed `json:"billed"`
}

type billed struct {
	Calls  uint64 `json:"calls"`
	Checks uint64 `json:"checks"`
}

func (g *Gateway) snapshot() (all []chainStatus) {
	for _, name := range g.Names() {
		c := g.use(name)
		if c == nil {
			continue
		}
		s := c.Status()
		c.users.Done()
		out := chainStatus{Name: label(name), Family: c.Family, Network: s.Network, Head: s.Head, Outage: (*outageStatus)(s.Outage)}
		for _, e := range s.Endpoints {
			bill := map[string]billed{}
			for _, b := range e.Billed {
				bill[b.Method] = billed{b.Calls, b.Checks}
			}
			out.Endpoints = append(out.Endpoints, endpointStatus{e.Name, e.State, e.Since, e.Class, e.Reason, e.Head, e.Stale, e.Attempts, e.Failures, bill})
		}
		all = append(all, out)
	}
	return all
}

func (g *Gateway) status(w http.ResponseWriter) {
	body, _ := json.MarshalIndent(map[string][]chainStatus{"chains": g.snapshot()}, "", "  ")
	send(w, http.StatusOK, append(body, '\n'))
}

// health needs no token, so it names nothing.
func (g *Gateway) health(w http.ResponseWriter, names []string) {
	var all errgroup.Group
	found := false
	for _, name := range names {
		if c := g.use(name); c != nil {
			found = true
			all.Go(func() error {
				defer c.users.Done()
				return c.check()
			})
		}
	}
	if !found {
		send(w, http.StatusNotFound, []byte(`{"status":"no such chain"}`+"\n"))
		return
	}
	sendHealth(w, all.Wait())
}

func sendHealth(w http.ResponseWriter, err error) {
	if err != nil {
		send(w, http.StatusServiceUnavailable, []byte(`{"status":"outage"}`+"\n"))
	} else {
		send(w, http.StatusOK, []byte(`{"status":"ok"}`+"\n"))
	}
}

// check reads the head now and then, as an idle client would not know that its endpoints are gone.
func (c *chain) check() error {
	if c.Status().Outage != nil {
		return provider.ErrUnavailable
	}
	c.checking.Lock()
	defer c.checking.Unlock()
	if time.Now().After(c.checkAt) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		c.checked = c.CallContext(ctx, nil, c.dialect.Head.Method, provider.Params(c.dialect.Head.Params))
		c.checkAt = time.Now().Add(time.Second)
		if c.checked == nil {
			c.checkAt = time.Now().Add(10 * time.Second)
		}
	}
	return c.checked
}
