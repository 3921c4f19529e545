package outbox

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// sender joins one account's entries in the store to its transaction manager.
// It runs while the account has work, apart from every other account.
type sender struct {
	box     *Outbox
	chain   *chain
	id      store.Account
	account *txmgr.Account
	lease   store.Lease
	queue   *txmgr.Queue
	// guest is set if the account has no signer. Such a sender is dropped when it has no work.
	guest bool

	stopping  context.Context // ends when the outbox closes, or the account passes to another replica
	stop      context.CancelFunc
	goroutine sync.WaitGroup

	// Guarded by Outbox.sendersMu.
	users   int  // calls of withQueue under way
	running bool // its goroutine is
	hasNews bool // something has changed since its goroutine last began to look
}

// withQueue runs f with an account's queue, and then lets the account's sender see what has changed.
func (o *Outbox) withQueue(ctx context.Context, id store.Account, f func(*txmgr.Queue) error) error {
	s, err := o.useSender(ctx, id)
	if err != nil {
		return err
	}
	defer s.wake()
	return f(s.queue)
}

// useSender finds or makes a sender, which stays until its wake is called.
func (o *Outbox) useSender(ctx context.Context, id store.Account) (*sender, error) {
	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	if o.stopping.Err() != nil {
		return nil, ErrClosed
	}
	s := o.senders[id]
	if s == nil && o.replica != nil {
		return nil, store.ErrLeased
	}
	if s == nil {
		var err error
		s, err = o.newSender(ctx, id)
		if err != nil {
			return nil, err
		}
		o.senders[id] = s
	}
	s.users++
	return s, nil
}

func (o *Outbox) newSender(ctx context.Context, id store.Account) (*sender, error) {
	lease, err := o.store.Lease(ctx, id)
	if err != nil {
		return nil, err
	}
	c := o.chains[id.Chain]
	signer, signable := o.signers[id.From]
	s := &sender{box: o, chain: c, id: id, account: c.manager.Own(id.From), lease: lease, guest: !signable}
	asEntry := func(p txmgr.Payment) Entry { return entryOf(store.Entry{Account: id, Payment: p}) }
	cfg := txmgr.QueueConfig{
		Journal: &journal{Journal: lease, box: o, chain: id.Chain, logged: map[string]string{}}, Inherited: o.inherited,
		Resend: func(p txmgr.Payment) bool { return o.cfg.Resend(asEntry(p)) },
		Raise:  func(p txmgr.Payment) bool { return o.cfg.Raise(asEntry(p)) },
		Ready:  c.ready, Pace: c.pace.Wait, MaxBatch: c.maxBatch, Siblings: s.siblings, TriedByAll: s.triedByAll, Paused: c.paused.Load, Abort: o.aborted,
	}
	if o.replica != nil {
		cfg.Confirm, cfg.PoolInherited = s.confirm, o.replica.poolInherited
		cfg.Inherited, err = o.replica.inherit(ctx)
	}
	if s.guest {
		cfg.Rounds = c.guests
	} else {
		cfg.Signer = s.account.Signer(txmgr.UserAccount(signer))
	}
	if o.replica != nil && !s.guest {
		cfg.Signer = o.replica.signerHealth.track(id.From, cfg.Signer)
	}
	if err == nil {
		s.queue, err = s.account.Attach(ctx, cfg)
	}
	if err != nil {
		_ = lease.Release(context.WithoutCancel(ctx))
		return nil, err
	}
	s.stopping, s.stop = context.WithCancel(o.stopping)
	return s, nil
}

// confirm keeps a replica from signing after it has lost the account, or after another has paused the chain.
func (s *sender) confirm(ctx context.Context) error {
	if err := s.lease.Confirm(ctx); err != nil {
		return err
	}
	return s.chain.loadPaused(ctx)
}

// wakeSender lets an account's sender see what has changed, if this process is its sender.
func (o *Outbox) wakeSender(ctx context.Context, id store.Account) {
	_ = o.withQueue(ctx, id, func(*txmgr.Queue) error { return nil })
}

// wakeIfIdle is for an account that has work. No change in the feed tells of an entry that has moved to it.
func (o *Outbox) wakeIfIdle(id store.Account) {
	o.sendersMu.Lock()
	s := o.senders[id]
	idle := s != nil && !s.running
	o.sendersMu.Unlock()
	if idle {
		o.wakeSender(o.stopping, id)
	}
}

// localSenders returns the senders that this process has, in the order of their accounts.
func (o *Outbox) localSenders() []*sender {
	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	return slices.SortedFunc(maps.Values(o.senders), func(a, b *sender) int { return a.id.Compare(b.id) })
}

// release ends a use of a sender that is no guest, and to which nothing has been added.
func (s *sender) release() {
	s.box.sendersMu.Lock()
	defer s.box.sendersMu.Unlock()
	s.users--
}

// wake ends a use of the sender, and starts its goroutine if that is not running.
func (s *sender) wake() {
	o := s.box
	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	s.users--
	s.hasNews = true
	s.queue.Wake()
	if !s.running && s.stopping.Err() == nil {
		s.running = true
		s.goroutine.Add(1)
		o.running.Go(s.run)
	}
}

func (s *sender) run() {
	defer s.goroutine.Done()
	for s.takeNews() {
		s.queue.Run(s.stopping)
	}
}

// takeNews reports whether the goroutine should go on. If not, it marks that as ended, and drops a guest.
func (s *sender) takeNews() bool {
	o := s.box
	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	stopping := s.stopping.Err() != nil
	s.running = !stopping && s.hasNews
	s.hasNews = false
	if !s.running && !stopping && s.guest && s.users == 0 && o.replica == nil {
		delete(o.senders, s.id)
		s.detach()
	}
	return s.running
}

// detach gives up the account.
func (s *sender) detach() {
	s.stop()
	s.queue.Detach()
	_ = s.lease.Release(context.Background()) // a lease that cannot be released runs out
	s.chain.manager.Disown(s.account)
}

// journal tells the log and the waiters of each change that is saved.
type journal struct {
	txmgr.Journal
	box   *Outbox
	chain string
	// logged holds the last reason of each entry that has one. The account saves one change at a time.
	logged map[string]string
}

func (j *journal) Save(ctx context.Context, record txmgr.Record, entries []txmgr.Payment) error {
	if err := j.Journal.Save(ctx, record, entries); err != nil {
		return err
	}
	for _, p := range entries {
		if p.Reason != "" && p.Reason != j.logged[p.Key] {
			j.box.cfg.Logger.Warn().Str("key", p.Key).Str("chain", j.chain).Str("state", string(p.State)).Str("reason", p.Reason).Msg("entry needs attention")
		}
		if p.Reason == "" || p.Final() {
			delete(j.logged, p.Key)
		} else {
			j.logged[p.Key] = p.Reason
		}
		j.box.notify(p.Key)
	}
	j.box.notify(anyKey)
	return nil
}
