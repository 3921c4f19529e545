package gateway

import (
	"encoding/json"
	"net/http"
	"time"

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
}

type endpointStatus struct {
	Name     string         `json:"name"`
	State    rotation.State `json:"state"`
	Since    time.Time      `json:"since"`
	Class    provider.Class `json:"class,omitzero"`
	Reason   string         `json:"reason,omitzero"`
	Head     uint64         `json:"head"`
	Stale    bool           `json:"stale"`
	Attempts uint64         `json:"attempts"`
	Failures uint64         `json:"failures"`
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
			out.Endpoints = append(out.Endpoints, endpointStatus{e.Name, e.State, e.Since, e.Class, e.Reason, e.Head, e.Stale, e.Attempts, e.Failures})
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
func (g *Gateway) health(w http.ResponseWriter) {
	for _, c := range g.snapshot() {
		if c.Outage != nil {
			send(w, http.StatusServiceUnavailable, []byte(`{"status":"outage"}`+"\n"))
			return
		}
	}
	send(w, http.StatusOK, []byte(`{"status":"ok"}`+"\n"))
}
