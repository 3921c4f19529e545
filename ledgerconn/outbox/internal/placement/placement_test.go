package placement_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/internal/placement"
)

func account(i byte) store.Account { return store.Account{Chain: "dev", From: common.Address{i}} }

func replica(name string, keys byte) store.Replica {
	r := store.Replica{Name: name, Chains: map[string]bool{"dev": true}}
	for i := range keys {
		r.Signers = append(r.Signers, account(i).From)
	}
	return r
}

func hold(replicas []store.Replica, placed map[store.Account]string) {
	for i := range replicas {
		replicas[i].Holds = nil
		for id, name := range placed {
			if name == replicas[i].Name {
				replicas[i].Holds = append(replicas[i].Holds, store.Holding{Account: id})
			}
		}
	}
}

func TestTheSpreadBecomesEvenAndThenStays(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys := byte(1 + random.IntN(20))
		var replicas []store.Replica
		for i := range 1 + random.IntN(5) {
			replicas = append(replicas, replica(fmt.Sprint(i), keys))
		}
		placed := map[store.Account]string{}
		for i := range keys {
			placed[account(i)] = fmt.Sprint(random.IntN(1 + random.IntN(7))) // some are with replicas that have died
		}
		for range 3 {
			hold(replicas, placed)
			placed = placement.Assign(replicas, nil)
		}
		hold(replicas, placed)
		var loads []int
		total := 0
		for _, r := range replicas {
			loads = append(loads, len(r.Holds))
			total += len(r.Holds)
		}
		expect.Equal(t, fmt.Sprint("seed ", seed, ": the accounts that are placed"), total, int(keys))
		expect.Between(t, fmt.Sprint("seed ", seed, ": the spread of the loads ", loads), slices.Max(loads)-slices.Min(loads), 0, 1)
		expect.Equal(t, fmt.Sprint("seed ", seed, ": nothing more moves"), maps.Equal(placement.Assign(replicas, nil), placed), true)
	}
}

func TestAccountsGoWhereTheyCanBeSent(t *testing.T) {
	keyless, offline, sound := replica("keyless", 0), replica("offline", 5), replica("sound", 4)
	offline.Chains["dev"] = false
	keyless.Holds = []store.Holding{{Account: account(0)}}
	placed := placement.Assign([]store.Replica{keyless, offline, sound}, []store.Account{account(9), {Chain: "other"}})
	expect.Equal(t, "the replica of an account that two can sign for", placed[account(0)], "sound")
	expect.Equal(t, "that of one whose only key is offline", placed[account(4)], "offline")
	expect.Equal(t, "that of one which needs no key", placed[account(9)], "keyless")
	expect.Equal(t, "that of one on a chain that none has", placed[store.Account{Chain: "other"}], "")
}

func TestPoolsThatShareAnAccountStayTogether(t *testing.T) {
	a, b := replica("a", 6), replica("b", 6)
	a.Pools = map[string][]common.Address{"x": {{0}, {1}}, "y": {{2}, {3}}}
	b.Pools = map[string][]common.Address{"z": {{3}, {1}}}
	placed := placement.Assign([]store.Replica{a, b}, nil)
	names := ""
	for i := range byte(6) {
		names += placed[account(i)]
	}
	expect.Equal(t, "the replica of each account", names, "aaaabb")
}

func TestAnAccountLeavesAFailingSignerOnlyForASoundOne(t *testing.T) {
	holder, other, keyless := replica("holder", 1), replica("other", 1), replica("keyless", 0)
	holder.Holds = []store.Holding{{Account: account(0)}}
	holder.FailingSigners = holder.Signers
	placeAmong := func(replicas ...store.Replica) string { return placement.Assign(replicas, nil)[account(0)] }
	expect.Equal(t, "its replica, beside one with a sound signer", placeAmong(holder, other), "other")
	expect.Equal(t, "beside one with no key", placeAmong(keyless, holder), "holder")
	other.FailingSigners = other.Signers
	expect.Equal(t, "beside one whose signer fails too", placeAmong(other, holder), "holder")

	holder.FailingSigners, holder.Chains["dev"] = nil, false
	expect.Equal(t, "when the holder loses the chain, and the other's signer has lately failed", placeAmong(holder, other), "other")
}
