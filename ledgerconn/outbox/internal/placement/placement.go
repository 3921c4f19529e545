// Package placement decides which replica should send for each account.
// Every replica computes it from the same reports, so they agree without a leader.
package placement

import (
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// group is accounts of one chain that must be with one replica, as entries of their pools move between them.
type group []store.Account

// Assign returns the name of a replica for each account that one of them signs for, and for each
// that has work. An account stays with its holder unless moving it makes the spread more even.
func Assign(replicas []store.Replica, withWork []store.Account) map[store.Account]string {
	groups := groupsOf(replicas, withWork)
	owners, load := make([]string, len(groups)), map[string]int{}
	for i, g := range groups {
		if holder := g.holder(replicas); slices.Contains(g.fittest(replicas), holder) {
			owners[i] = holder
			load[holder] += len(g)
		}
	}
	// Those without a holder go first, as placing them may make a move needless.
	for _, placing := range []bool{true, false} {
		for i, g := range groups {
			candidates := g.fittest(replicas)
			if (owners[i] == "") != placing || len(candidates) == 0 {
				continue
			}
			least := slices.MinFunc(candidates, func(a, b string) int { return load[a] - load[b] })
			if placing || load[least]+len(g) < load[owners[i]] {
				load[owners[i]] -= len(g)
				load[least] += len(g)
				owners[i] = least
			}
		}
	}
	placed := map[store.Account]string{}
	for i, g := range groups {
		for _, account := range g {
			placed[account] = owners[i]
		}
	}
	return placed
}

// groupsOf returns the groups in order.
func groupsOf(replicas []store.Replica, withWork []store.Account) []group {
	accounts := slices.Clone(withWork)
	for _, r := range replicas {
		for chain := range r.Chains {
			for _, signer := range r.Signers {
				accounts = append(accounts, store.Account{Chain: chain, From: signer})
			}
		}
	}
	slices.SortFunc(accounts, store.Account.Compare)
	leaders, groups := leadersOf(replicas), map[store.Account]group{}
	for _, account := range slices.Compact(accounts) {
		id := account
		if leader, pooled := leaders[account.From]; pooled {
			id.From = leader
		}
		groups[id] = append(groups[id], account)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b group) int { return a[0].Compare(b[0]) })
}

// leadersOf gives all the addresses that pools connect one value: the address of one of them.
func leadersOf(replicas []store.Replica) map[common.Address]common.Address {
	leaders := map[common.Address]common.Address{}
	for _, r := range replicas {
		for _, pool := range r.Pools {
			joined := map[common.Address]bool{}
			for _, member := range pool {
				if leader, known := leaders[member]; known {
					joined[leader] = true
				}
				leaders[member] = pool[0]
			}
			for member, leader := range leaders {
				if joined[leader] {
					leaders[member] = pool[0]
				}
			}
		}
	}
	return leaders
}

// holder names the first replica that holds any of the group, if there is one.
func (g group) holder(replicas []store.Replica) string {
	for _, r := range replicas {
		if slices.ContainsFunc(r.Holds, func(h store.Holding) bool { return slices.Contains(g, h.Account) }) {
			return r.Name
		}
	}
	return ""
}

// fittest names the replicas that have the most of the group's keys, then those that can reach its chain, and then
// those whose signers work. That comes last, as a signer is still reported for a while after its last failure.
func (g group) fittest(replicas []store.Replica) (names []string) {
	best := 0
	for _, r := range replicas {
		reachable, hasChain := r.Chains[g[0].Chain]
		if !hasChain {
			continue
		}
		score := 0
		if !slices.ContainsFunc(g, func(a store.Account) bool { return slices.Contains(r.FailingSigners, a.From) }) {
			score++
		}
		if reachable {
			score += 2
		}
		for _, account := range g {
			if slices.Contains(r.Signers, account.From) {
				score += 4
			}
		}
		if score > best {
			best, names = score, nil
		}
		if score == best {
			names = append(names, r.Name)
		}
	}
	return names
}
