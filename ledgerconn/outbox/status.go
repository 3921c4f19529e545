package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Status is a snapshot of one chain's entries.
type Status struct {
	Chain string
	// Outage says since when the chain has been out of reach, and why; nil if it is not.
	Outage *rotation.Outage
	// Problem is the first thing that needs attention, or nil.
	Problem error
	// Stalled says, for each account that makes no progress, what holds it up.
	Stalled map[common.Address]error
	// Paused says that the whole chain is. An account that is paused, and has queued entries, is among the Stalled.
	Paused bool
	Queued int
	// Held counts the queued entries that wait for [Outbox.Resolve].
	Held int
	// InFlight counts the entries that are Pending or InDoubt.
	InFlight int
}

// Status returns a snapshot of each chain. It sends nothing.
func (o *Outbox) Status() []Status {
	accounts := o.activeAccounts()
	names := slices.Collect(maps.Keys(o.chains))
	for _, a := range accounts { // on a database, there can be work for a chain that no replica has
		names = append(names, a.Chain)
	}
	slices.Sort(names)
	var all []Status
	for _, name := range slices.Compact(names) {
		counts, err := o.store.Counts(context.Background(), name)
		s := Status{
			Chain: name, Problem: err, Stalled: map[common.Address]error{},
			Queued: counts.Queued, Held: counts.Held, InFlight: counts.InFlight,
		}
		if c := o.chains[name]; c != nil {
			s.Outage, s.Paused = c.provider.Status().Outage, c.paused.Load()
		}
		for _, a := range accounts {
			if a.Chain != name || a.Problem == nil {
				continue
			}
			s.Stalled[a.Address] = a.Problem
			if s.Problem == nil {
				s.Problem = fmt.Errorf("account %s: %w", a.Address, a.Problem)
			}
		}
		if s.Problem == nil && s.Held > 0 {
			s.Problem = fmt.Errorf("%d entries are held, as they may have been paid: see their reasons, and resolve them", s.Held)
		}
		all = append(all, s)
	}
	return all
}

// Depths counts each chain's entries that are "queued", "held" and "in_flight". Package metrics reads it.
func (o *Outbox) Depths() map[string]map[string]int {
	depths := map[string]map[string]int{}
	for _, s := range o.Status() {
		depths[s.Chain] = map[string]int{"queued": s.Queued, "held": s.Held, "in_flight": s.InFlight}
	}
	return depths
}

// problemLog logs outages and stalled accounts when they begin, change and end.
type problemLog struct {
	logger   zerolog.Logger
	offline  map[string]bool
	problems map[store.Account]string
}

func (l *problemLog) update(chains []Status) {
	problems := map[store.Account]string{}
	for _, s := range chains {
		if was := l.offline[s.Chain]; s.Outage != nil && !was {
			l.logger.Error().Str("chain", s.Chain).Time("since", s.Outage.Since).Str("cause", string(s.Outage.Cause)).Int("queued", s.Queued).Msgf("outbox is %v", s.Outage)
		} else if s.Outage == nil && was {
			l.logger.Info().Str("chain", s.Chain).Int("queued", s.Queued).Msg("outbox is back online")
		}
		l.offline[s.Chain] = s.Outage != nil
		for from, problem := range s.Stalled {
			if errors.Is(problem, errNoSender) { // as at every handover, which has its own lines
				continue
			}
			id, words := store.Account{Chain: s.Chain, From: from}, txmgr.Brief(problem)
			problems[id] = words
			if s.Outage == nil && words != l.problems[id] {
				l.logger.Warn().Str("chain", s.Chain).Stringer("account", from).Str("reason", words).Msg("account is held up")
			}
		}
	}
	l.problems = problems
}
