package provider

// Plan is what Dial would make of a list and its options.
type Plan struct {
	// Endpoints have every default filled in. They hold the URLs, which are secret.
	Endpoints []Endpoint
	Attempts  int // the most that one call makes
	Timeouts  Timeouts
}

// Inspect checks a list and its options as Dial does, and sends nothing.
func Inspect(urls string, opts ...Option) (Plan, error) {
	c, err := newRPC(Ethereum, urls, opts)
	if err != nil {
		return Plan{}, err
	}
	defer c.Close()
	plan := Plan{Attempts: c.rotor.Attempts(), Timeouts: c.cfg.timeouts}
	for _, n := range c.nodes() {
		e := n.spec
		e.Name, e.Domain, e.Timeouts.Call, e.Timeouts.HeavyCall = n.label, n.domain, 0, 0
		plan.Endpoints = append(plan.Endpoints, e)
	}
	return plan, nil
}
