// Package metrics exports rpcrotor's events and snapshots to Prometheus.
//
//	m := metrics.New()
//	client, err := provider.Dial(ctx, urls, provider.WithHook(m.Hook("base")))
//	m.Watch("base", client.RPC)
//	prometheus.MustRegister(m)
//
// Every label is bounded. A method that the library does not know is "other",
// and an endpoint's series go when it leaves the list of a watched client.
package metrics
