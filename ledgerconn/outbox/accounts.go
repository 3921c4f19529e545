package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// AccountStatus is a snapshot of one account on one chain.
type AccountStatus struct {
	Chain   string
	Address common.Address
	// Replica names the process that sends for it, if the outbox is on a database.
	Replica string
	// Paused says that it, or its chain, is.
	Paused bool
	// Problem says what holds it up, or is nil.
	Problem error
}

// Accounts returns a snapshot of each of the Config's accounts on each chain, and of
// any other that has entries under way. What another replica says of its own is about a second old.
func (o *Outbox) Accounts() []AccountStatus {
	for _, id := range o.configuredAccounts() {
		if s, err := o.useSender(context.Background(), id); err == nil { // which reads whether it is paused
			s.release()
		}
	}
	all := o.activeAccounts()
	for i, a := range all {
		c := o.chains[a.Chain]
		all[i].Paused = a.Paused || c != nil && c.paused.Load()
	}
	return all
}

func (o *Outbox) configuredAccounts() (ids []store.Account) {
	for chain := range o.chains {
		for address := range o.signers {
			ids = append(ids, store.Account{Chain: chain, From: address})
		}
	}
	return ids
}

// activeAccounts returns, in order, the accounts that have a sender, and on a database also those that should have one.
func (o *Outbox) activeAccounts() []AccountStatus {
	found := map[store.Account]AccountStatus{}
	if o.replica != nil {
		found = o.replica.remoteAccounts()
	}
	for _, s := range o.localSenders() {
		found[s.id] = s.status()
	}
	var all []AccountStatus
	for _, id := range slices.SortedFunc(maps.Keys(found), store.Account.Compare) {
		all = append(all, found[id])
	}
	return all
}

func (s *sender) status() AccountStatus {
	status := AccountStatus{Chain: s.id.Chain, Address: s.id.From, Paused: s.queue.Paused(), Problem: s.queue.Problem()}
	if r := s.box.replica; r != nil {
		status.Replica = r.name
	}
	return status
}

var (
	errNoChain  = errors.New("it has unfinished entries, and no running replica has a chain of that name: put the chain back in the configuration")
	errNoSender = errors.New("no replica sends for it now: one takes it over within 15 s, once the database answers")
)

// remoteAccounts returns what the other replicas have reported. A configured account that none holds has errNoSender.
func (r *replica) remoteAccounts() map[store.Account]AccountStatus {
	found := map[store.Account]AccountStatus{}
	for _, id := range r.box.configuredAccounts() {
		found[id] = AccountStatus{Chain: id.Chain, Address: id.From, Problem: errNoSender}
	}
	r.mu.Lock()
	for _, id := range r.orphans {
		found[id] = AccountStatus{Chain: id.Chain, Address: id.From, Problem: errNoChain}
	}
	r.mu.Unlock()
	for _, other := range r.alive() {
		for _, h := range other.Holds {
			status := AccountStatus{Chain: h.Chain, Address: h.From, Replica: other.Name, Paused: h.Paused}
			if h.Problem != "" {
				status.Problem = errors.New(h.Problem)
			}
			if other.Name != r.name && r.box.chains[h.Chain] != nil {
				found[h.Account] = status
			}
		}
	}
	return found
}
