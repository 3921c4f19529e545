package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/internal/placement"
)

const (
	reportEvery = time.Second
	// pollEvery is how soon a replica learns of another's changes and commands.
	pollEvery = 100 * time.Millisecond
	// outageLimit is how long a replica's chain or signer may fail before others are preferred for its accounts.
	outageLimit = 15 * time.Second
)

// replica is this process's part among those that share a store. It takes and gives up
// accounts so that they are spread. That is only a policy: the leases are what keeps each to one sender.
type replica struct {
	box   *Outbox
	store store.Shared
	name  string

	signerHealth signerHealth

	mu        sync.Mutex
	holds     map[store.Account]context.CancelFunc // ends each call of hold
	inherited uint64                               // the highest that inherit has returned
	// orphans have unfinished entries on a chain that no replica has.
	orphans    []store.Account
	consumers  []string
	reports    []store.Replica // of all that were alive at reportedAt
	reportedAt time.Time
}

func newReplica(o *Outbox, s store.Shared) *replica {
	host, _ := os.Hostname()
	name := fmt.Sprintf("%s:%d:%s", text.Clean(host, 64), os.Getpid(), strings.ToLower(rand.Text()[:4]))
	return &replica{box: o, store: s, name: name, holds: map[store.Account]context.CancelFunc{}}
}

func (r *replica) start(ctx context.Context) error {
	cursor, err := r.store.LastCursor(ctx)
	if err != nil {
		return err
	}
	if err := r.coordinate(ctx); err != nil {
		return err
	}
	r.box.running.Go(func() { r.keepCoordinating(ctx) })
	r.box.running.Go(func() { r.followChanges(ctx, cursor) })
	r.box.running.Go(func() { r.serveCommands(ctx) })
	return nil
}

func (r *replica) keepCoordinating(ctx context.Context) {
	log, down := r.box.cfg.Logger, false
	for background.Sleep(ctx, reportEvery) {
		err := r.coordinate(ctx)
		if err != nil && !down && ctx.Err() == nil {
			log.Error().Err(err).Msg("the database is out of reach: nothing is sent until it is back")
		} else if err == nil && down {
			log.Info().Msg("the database is back")
		}
		down = err != nil
	}
}

// coordinate publishes this replica's report, and takes and gives up accounts by those of all.
func (r *replica) coordinate(ctx context.Context) error {
	start := time.Now()
	reports, err := r.store.Report(ctx, r.report())
	if err != nil {
		return err
	}
	unfinished, err := r.store.Unfinished(ctx)
	if err != nil {
		return err
	}
	asked, err := r.store.Asked(ctx)
	if err != nil {
		return err
	}
	for _, c := range r.box.chains {
		if err := c.loadPaused(ctx); err != nil {
			return err
		}
	}
	placed := placement.Assign(reports, append(asked, unfinished...))
	var orphans []store.Account
	for _, id := range unfinished {
		r.box.wakeIfIdle(id)
		if placed[id] == "" {
			orphans = append(orphans, id)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports, r.reportedAt, r.orphans = reports, start, orphans
	for id, release := range r.holds {
		if placed[id] != r.name {
			release()
		}
	}
	for id, name := range placed {
		if name == r.name && r.holds[id] == nil {
			holding, release := context.WithCancel(ctx)
			r.holds[id] = release
			r.box.running.Go(func() { r.hold(holding, id) })
		}
	}
	return nil
}

func (r *replica) report() store.Replica {
	o := r.box
	self := store.Replica{Name: r.name, Chains: map[string]bool{}, Signers: slices.Collect(maps.Keys(o.signers)), Pools: o.cfg.Pools}
	self.FailingSigners = r.signerHealth.failing()
	for name, c := range o.chains {
		status, saved := c.provider.Status(), c.savedID.Load()
		reachable := status.Outage == nil || time.Since(status.Outage.Since) < outageLimit
		self.Chains[name] = reachable && (saved == 0 || status.Network == strconv.FormatUint(saved, 10))
	}
	for _, s := range o.localSenders() {
		status := s.status()
		holding := store.Holding{Account: s.id, Paused: status.Paused}
		if status.Problem != nil {
			holding.Problem = text.Clean(txmgr.Brief(status.Problem), 1000)
		}
		self.Holds = append(self.Holds, holding)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	self.Consumers = slices.Clone(r.consumers)
	return self
}

// inherit returns the last sequence at the start of a lease, as the database may have been restored at any time before that.
func (r *replica) inherit(ctx context.Context) (uint64, error) {
	last, err := r.store.LastSequence(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inherited = max(r.inherited, last)
	return last, err
}

// poolInherited covers an entry that has moved from an account which noticed a restore to one whose lease outlasted it.
func (r *replica) poolInherited() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inherited
}

// hold sends for an account until ctx or its lease ends.
func (r *replica) hold(ctx context.Context, id store.Account) {
	o := r.box
	log := o.cfg.Logger.With().Str("chain", id.Chain).Stringer("account", id.From).Str("replica", r.name).Logger()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.holds[id]()
		delete(r.holds, id)
	}()
	s, err := o.newSender(ctx, id)
	if err != nil { // the next report tries again
		if !errors.Is(err, store.ErrLeased) && ctx.Err() == nil {
			log.Error().Err(err).Msg("account cannot be taken over")
		}
		return
	}
	o.sendersMu.Lock()
	o.senders[id] = s
	o.sendersMu.Unlock()
	o.wakeSender(ctx, id)
	log.Info().Msg("this replica now sends for the account")

	select {
	case <-ctx.Done():
	case <-s.lease.Ended():
	}
	o.sendersMu.Lock()
	delete(o.senders, id)
	s.stop()
	o.sendersMu.Unlock()
	s.goroutine.Wait()
	s.detach()
	log.Info().Msg("this replica no longer sends for the account")
}

// followChanges wakes this process's waiters and senders for what other processes have stored.
func (r *replica) followChanges(ctx context.Context, cursor uint64) {
	o := r.box
	for more := false; more || background.Sleep(ctx, pollEvery); {
		page, err := r.store.Changes(ctx, cursor, feedPage)
		more = len(page) == feedPage
		if errors.Is(err, ErrCursor) { // the database has been restored, so anything may have changed
			if last, err := r.store.LastCursor(ctx); err == nil {
				cursor = last
				r.wakeAll(ctx)
			}
		}
		withWork := map[store.Account]bool{}
		for _, c := range page {
			cursor = c.Cursor
			o.notify(c.Key)
			if c.State == txmgr.Queued {
				withWork[c.Account] = true
			}
		}
		if len(page) > 0 {
			o.notify(anyKey)
		}
		for id := range withWork {
			o.wakeSender(ctx, id)
		}
	}
}

func (r *replica) wakeAll(ctx context.Context) {
	r.box.notifyAll()
	for _, s := range r.box.localSenders() {
		r.box.wakeSender(ctx, s.id)
	}
}

// alive returns the reports of the replicas, or none if those are out of date.
func (r *replica) alive() []store.Replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.reportedAt) > store.LeaseTime {
		return nil
	}
	return r.reports
}

// offer tells the other replicas that this one can feed a consumer, until withdraw is called.
func (r *replica) offer(consumer string) (withdraw func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.consumers = append(r.consumers, consumer)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.Index(r.consumers, consumer)
		r.consumers = slices.Delete(r.consumers, i, i+1)
	}
}

// feeds reports that this is the first of the replicas that have offered to feed a consumer.
func (r *replica) feeds(consumer string) bool {
	for _, other := range r.alive() {
		if slices.Contains(other.Consumers, consumer) {
			return other.Name == r.name
		}
	}
	return false
}
