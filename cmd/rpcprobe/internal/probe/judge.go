package probe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	expiryWarning = 14 * 24 * time.Hour
	// oldHead is how long a public chain can plausibly go without a block.
	oldHead = 10 * time.Minute
)

// devChains make blocks only on demand.
var devChains = []string{"1337", "31337"}

func lag(h, tip *header) (blocks, seconds uint64) {
	if h.Timestamp == 0 { // it did not say
		return tip.Number - min(h.Number, tip.Number), 0
	}
	return tip.Number - min(h.Number, tip.Number), tip.Timestamp - min(h.Timestamp, tip.Timestamp)
}

// stale allows for the blocks that a fast chain makes while the answers travel.
func stale(blocks, seconds uint64) bool { return blocks >= 2 && seconds >= 2 || blocks >= 20 }

func chainID(network string) uint64 {
	id, _ := strconv.ParseUint(network, 10, 64)
	return id
}

func byNumber(a, b string) int { return cmp.Or(cmp.Compare(chainID(a), chainID(b)), cmp.Compare(a, b)) }

// majority returns the value that more than half of the votes are for.
func majority[T comparable](votes map[T]int) (winner T, ok bool) {
	cast := 0
	for _, n := range votes {
		cast += n
	}
	for value, n := range votes {
		if 2*n > cast {
			return value, true
		}
	}
	return winner, false
}

// comparison is what the endpoints' observations show together.
type comparison struct {
	chain  string // empty if there is no majority
	chains []string
	tip    *header
	forked map[*observation]string
}

func compare(seen []*observation, chain string) comparison {
	votes := map[string]int{}
	for _, o := range seen {
		if o.chain != "" {
			votes[o.chain]++
		}
	}
	elected, _ := majority(votes)
	c := comparison{chain: cmp.Or(chain, elected), chains: slices.SortedFunc(maps.Keys(votes), byNumber), forked: map[*observation]string{}}
	seen = slices.DeleteFunc(slices.Clone(seen), func(o *observation) bool { return o.chain != c.chain || o.head == nil })

	hashes, parents := map[uint64]map[string]int{}, map[uint64]map[string]bool{}
	for _, o := range seen {
		for height, h := range o.at {
			if hashes[height] == nil {
				hashes[height], parents[height] = map[string]int{}, map[string]bool{}
			}
			if h != nil {
				hashes[height][h.Hash]++
				parents[height][h.ParentHash] = true
			}
		}
	}
	for _, o := range seen {
		for height, h := range o.at {
			if usual, decided := majority(hashes[height]); h != nil && (!decided || h.Hash != usual) {
				c.forked[o] = fmt.Sprintf("its block %d is not the one that most endpoints have", height)
				if !decided {
					c.forked[o] = fmt.Sprintf("the endpoints disagree on block %d, with no majority", height)
				}
				if len(parents[height]) == 1 && height > 0 {
					c.forked[o] += " (its parent is, so this may be a passing reorg)"
				}
			}
		}
		if c.forked[o] == "" && !o.late && (c.tip == nil || o.head.Number > c.tip.Number) {
			c.tip = o.head
		}
	}
	return c
}

func (l *List) judge(seen []*observation, opts Options) Report {
	c, plan := compare(seen, l.chain.Network()), l.chain.Plan
	r := Report{
		Name: l.chain.Name, Family: cmp.Or(l.usualFamily(), provider.Ethereum), Network: c.chain, ChainID: chainID(c.chain), Attempts: plan.Attempts, Warnings: []string{},
		WorstCase: millis(plan.Timeouts.Call), WorstCaseHeavy: millis(plan.Timeouts.HeavyCall),
	}
	domains, usable := map[string]bool{}, 0
	for i, s := range l.sessions {
		e := seen[i].describe(s, c)
		e.Verdict, e.Reason = seen[i].verdict(e, c)
		r.Endpoints = append(r.Endpoints, e)
		if e.Verdict == Healthy {
			r.Healthy++
		}
		if !e.WriteOnly {
			domains[e.Domain] = true
			if e.Verdict.Usable() {
				usable++
			}
		}
	}
	switch {
	case usable == 0 || r.Healthy < opts.MinHealthy:
		r.Status = StatusUnusable
	case opts.MinHealthy == 0 && r.Healthy < len(r.Endpoints):
		r.Status = StatusDegraded
	}
	if r.Healthy < opts.MinHealthy {
		r.Warnings = append(r.Warnings, fmt.Sprintf("--min-healthy asks for %d healthy endpoints", opts.MinHealthy))
	}
	if len(domains) == 1 && len(r.Endpoints) > 1 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("all URLs share one failure domain (%s), so they can fail together", slices.Collect(maps.Keys(domains))[0]))
	}
	r.Order = recommend(r.Endpoints)
	return r
}

func (o *observation) describe(s *session, c comparison) Endpoint {
	e := Endpoint{
		Name: s.spec.Name, Domain: s.spec.Domain, WriteOnly: s.spec.WriteOnly, Network: o.chain, ChainID: chainID(o.chain), Client: o.client,
		Requests: o.requests, Errors: map[provider.Class]int{},
	}
	for _, err := range o.errors {
		e.Errors[provider.ClassOf(err)]++
	}
	if n := len(o.latencies); n > 0 {
		slices.Sort(o.latencies)
		e.P50, e.P95 = millis(o.latencies[(n-1)/2]), millis(o.latencies[(n*95+99)/100-1])
	}
	if o.head != nil {
		e.Head = new(o.head.Number)
		if c.tip != nil && o.chain == c.chain {
			blocks, seconds := lag(o.head, c.tip)
			e.LagBlocks, e.LagSeconds = &blocks, &seconds
		}
	}
	if state := s.tls.Load(); state != nil && len(state.PeerCertificates) > 0 {
		e.CertExpires = state.PeerCertificates[0].NotAfter
	}
	return e
}

// verdict gives the gravest thing that is true of the endpoint.
func (o *observation) verdict(e Endpoint, c comparison) (Verdict, string) {
	said := func(class provider.Class) string {
		return cause(o.errors[slices.IndexFunc(o.errors, func(err error) bool { return provider.ClassOf(err) == class })])
	}
	var last error
	if len(o.errors) > 0 {
		last = o.errors[len(o.errors)-1]
	}
	_, refused := errors.AsType[rpc.Error](last)
	switch {
	case e.Errors[rotation.Auth] > 0:
		return BadKey, "the key is refused: " + said(rotation.Auth)
	case e.Errors[rotation.Quota] > 0:
		return NoQuota, "the quota is spent: " + said(rotation.Quota)
	case o.chain != "" && c.chain == "":
		return WrongChain, fmt.Sprintf("no chain of %v has a majority: name the right one with --chain-id", c.chains)
	case o.chain != "" && o.chain != c.chain:
		return WrongChain, fmt.Sprintf("it serves chain %s, not %s", o.chain, c.chain)
	case e.WriteOnly && (o.chain != "" || refused):
		return Healthy, "write-only, so only its chain was asked"
	case o.head == nil && e.Errors[rotation.RateLimit] > 0:
		return Down, "it throttles every request: " + said(rotation.RateLimit)
	case o.head == nil && last != nil:
		return Down, cause(last)
	case o.head == nil:
		return Down, "it has no newest block"
	case c.forked[o] != "":
		return Fork, c.forked[o]
	case o.syncing:
		return Syncing, "the node says that it is still syncing"
	case e.LagBlocks != nil && stale(*e.LagBlocks, *e.LagSeconds):
		return Stale, fmt.Sprintf("%d blocks (%v) behind the others", *e.LagBlocks, time.Duration(min(*e.LagSeconds, 1<<32))*time.Second)
	case o.head.Timestamp != 0 && o.age() > oldHead && !slices.Contains(devChains, o.chain):
		return Stale, fmt.Sprintf("its newest block is %v old", o.age().Round(time.Minute))
	case e.Errors[rotation.RateLimit] > 0:
		return Throttled, "it throttles even this probe: " + said(rotation.RateLimit)
	case last != nil:
		return Flaky, fmt.Sprintf("%d of %d requests failed: %s", len(o.errors), o.requests, cause(last))
	case !e.CertExpires.IsZero() && time.Until(e.CertExpires) < expiryWarning:
		return Expiring, "its certificate expires on " + e.CertExpires.UTC().Format(time.DateOnly)
	}
	return Healthy, ""
}

func (o *observation) age() time.Duration {
	return time.Since(time.Unix(int64(min(o.head.Timestamp, 1<<40)), 0))
}

// recommend orders the usable endpoints: sound before shaky, then quick before
// slow, with each followed by one from another failure domain where there is one.
func recommend(all []Endpoint) []string {
	rest := slices.DeleteFunc(slices.Clone(all), func(e Endpoint) bool { return !e.Verdict.Usable() || e.WriteOnly })
	shaky := func(e Endpoint) bool { return e.Verdict != Healthy }
	order, previous := []string{}, ""
	for len(rest) > 0 {
		best := 0
		for i, e := range rest {
			switch b := rest[best]; {
			case shaky(e) != shaky(b):
				if shaky(b) {
					best = i
				}
			case (e.Domain == previous) != (b.Domain == previous):
				if b.Domain == previous {
					best = i
				}
			case e.P50*1.25+5 < b.P50: // a smaller gain is noise, and no reason to change the list
				best = i
			}
		}
		order, previous = append(order, rest[best].Name), rest[best].Domain
		rest = slices.Delete(rest, best, best+1)
	}
	return order
}
