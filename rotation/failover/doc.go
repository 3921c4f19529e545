// Package failover is an http.RoundTripper over a list of base URLs, for an
// agent's other upstreams: Cosmos REST, IPFS gateways, price APIs.
//
//	transport, err := failover.New("https://a.example, https://b.example/KEY", failover.Config{})
//	resp, err := (&http.Client{Transport: transport}).Get("http://ipfs/ipfs/" + cid)
//
// A request's path and query go after each base URL's. Its scheme and host are ignored.
//
// It follows RFC 9110. Safe methods fail over and are hedged, and PUT and DELETE
// fail over. Any other request is a write: it moves on only while it has had no
// connection, and any status that it gets is returned. [NotSent] tells from
// its error whether it may have arrived.
package failover
