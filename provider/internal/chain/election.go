package chain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// stragglerWait is how long an election waits for its first vote, and then for the rest.
const stragglerWait = time.Second

// Elect asks every endpoint for its chain. It returns once the chain is decided, or nobody has answered in time.
func (id *Identity) Elect(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err, ok := id.election.Do(ctx, id.Group, id.runElection); ok {
		return err
	}
	return ctx.Err()
}

func (id *Identity) runElection() error {
	nodes := id.Pool.Nodes()
	asked := make(chan *node.Node, len(nodes))
	for _, n := range nodes {
		id.Group.Go(func() {
			id.askForVote(n)
			asked <- n
		})
	}
	timeUp := time.NewTimer(stragglerWait)
	defer timeUp.Stop()
	anyAnswered := false
	for range nodes {
		select {
		case n := <-asked:
			name, answered := n.Chain()
			if name != "" && name == id.Name() {
				return nil
			}
			if answered && !anyAnswered {
				anyAnswered = true
				timeUp.Reset(stragglerWait)
			}
		case <-timeUp.C:
			return id.closeElection()
		case <-id.Group.Context().Done():
			return rotation.ErrClosed
		}
	}
	return id.closeElection()
}

// askForVote identifies n, as a health check, unless its chain is known.
func (id *Identity) askForVote(n *node.Node) {
	if n.Identified() {
		return
	}
	start := time.Now()
	v, _ := id.identify(context.Background(), n) // which has its own timeout
	if v.Class == rotation.OK {
		v = id.compare(n)
	}
	id.Pool.Report(n, start, v)
}

// closeElection decides on the votes that have come, and fails if they rule out every choice.
func (id *Identity) closeElection() error {
	v := countVotes(id.Pool.Nodes())
	chosen := id.decide(v, true)
	option := "WithNetwork"
	if id.Dialect.Name == dialect.Ethereum.Name {
		option = "WithChainID"
	}
	switch {
	case chosen == "" && v.cast > 0:
		return fmt.Errorf("%w: no chain has a majority (%s); name the right one with %s", call.ErrWrongChain, v, option)
	case v.cast == len(v.nodes) && len(v.byChain[chosen]) == 0:
		return fmt.Errorf("%w: no endpoint serves chain %s (%s)", call.ErrWrongChain, chosen, v)
	}
	return nil
}

// decide sets the chain if the votes allow, and returns it. A majority of the
// whole list decides for good. When the time is up, a majority of those that
// answered decides, until a majority of the whole list says otherwise.
func (id *Identity) decide(v votes, timeUp bool) string {
	id.mu.Lock()
	previous := id.Name()
	for name, voters := range v.byChain {
		ofList := 2*len(voters) > len(v.nodes)
		ofAnswers := timeUp && previous == "" && 2*len(voters) > v.cast
		if !id.fixed && (ofList || ofAnswers) {
			id.name.Store(name)
			id.fixed = ofList
		}
	}
	chosen := id.Name()
	id.mu.Unlock()

	if chosen != previous {
		id.changed(v.nodes, previous, chosen)
	}
	return chosen
}

// changed bars the endpoints that are not on the chosen chain, and readmits those that were barred for being on it.
func (id *Identity) changed(nodes []*node.Node, previous, chosen string) {
	if previous != "" {
		id.Logger.Error().Str("was", previous).Str("chain", chosen).Msg("the majority of the endpoints is on another chain; following it")
		id.Heads.Forget()
	}
	for _, n := range nodes {
		if v := id.compare(n); v.Class != rotation.OK {
			id.Pool.Report(n, time.Now(), v)
		} else if previous != "" {
			id.Pool.Rotor.Retry(n)
		}
	}
}

// votes is which chain each endpoint has named.
type votes struct {
	nodes   []*node.Node        // all, including those that have named none
	byChain map[string][]string // the names of the endpoints
	cast    int
}

func countVotes(nodes []*node.Node) votes {
	v := votes{nodes: nodes, byChain: map[string][]string{}}
	for _, n := range nodes {
		if name, _ := n.Chain(); name != "" {
			v.byChain[name] = append(v.byChain[name], n.Name)
			v.cast++
		}
	}
	return v
}

func (v votes) String() string {
	const maxChains, maxVoters = 5, 3
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(v.byChain)) {
		voters := v.byChain[name]
		parts = append(parts, fmt.Sprintf("chain %s: %s", name, strings.Join(voters[:min(len(voters), maxVoters)], ", ")))
	}
	return strings.Join(parts[:min(len(parts), maxChains)], "; ")
}
