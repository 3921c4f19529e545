package outbox

import (
	"context"
	"fmt"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Outbox is an open file or database, and the work of sending what is in it. It is safe for concurrent use.
//
// If every endpoint is down for an hour, it goes on taking entries, and expires
// those whose time passes. Its log and Status say since when, why, and how many
// are queued. It resumes by itself.
type Outbox struct {
	cfg     Config
	store   store.Store
	signers map[common.Address]ledgerconn.Account
	chains  map[string]*chain
	// inherited is the sequence of the last entry that the file had when it was opened.
	inherited uint64
	// replica is nil unless other processes share the store. It then decides which accounts have a sender here.
	replica *replica

	stopping, aborted context.Context // the first ends when Close begins, the second when it runs out of time
	stop, abort       context.CancelFunc
	running           sync.WaitGroup

	sendersMu sync.Mutex // also orders Close and the start of a sender
	senders   map[store.Account]*sender

	waitersMu sync.Mutex
	waiters   map[string][]chan struct{}
}

// Open opens or makes the file, private to its owner, and starts sending. Call
// it before the Conn sends anything else: only then are the saved nonces taken.
// Close the Outbox before the Conn.
func Open(path string, conn *ledgerconn.Conn, cfg Config) (*Outbox, error) {
	if err := cfg.Check(); err != nil { // before a file is made
		return nil, fmt.Errorf("outbox: %w", err)
	}
	file, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("outbox %s: %w", path, err)
	}
	o, err := OpenOn(file, conn, cfg)
	if err != nil {
		return nil, fmt.Errorf("outbox %s: %w", path, err)
	}
	return o, nil
}

// OpenOn is Open for any store, which it closes on an error. It is for package postgres.
func OpenOn(s store.Store, conn *ledgerconn.Conn, cfg Config) (*Outbox, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	o := &Outbox{
		cfg: cfg, store: s, signers: map[common.Address]ledgerconn.Account{}, chains: map[string]*chain{},
		senders: map[store.Account]*sender{}, waiters: map[string][]chan struct{}{},
	}
	for _, a := range cfg.Accounts {
		o.signers[a.Address] = a
	}
	for _, name := range conn.Chains() {
		c, _ := conn.Chain(name)
		o.chains[name] = newChain(name, c, s, cfg.Rate)
	}
	o.aborted, o.abort = context.WithCancel(context.Background())
	o.stopping, o.stop = context.WithCancel(o.aborted)
	if shared, isShared := s.(store.Shared); isShared {
		o.replica = newReplica(o, shared)
		err = o.replica.start(o.stopping)
	} else {
		err = o.resume(o.stopping)
	}
	if err != nil {
		_ = o.Close(context.Background())
		return nil, err
	}
	o.running.Go(o.keepHouse)
	return o, nil
}

// resume starts a sender for each account that has unfinished entries.
func (o *Outbox) resume(ctx context.Context) (err error) {
	o.inherited, err = o.store.LastSequence(ctx)
	if err != nil {
		return err
	}
	for _, c := range o.chains {
		if err := c.loadPaused(ctx); err != nil {
			return err
		}
	}
	accounts, err := o.store.Unfinished(ctx)
	if err != nil {
		return err
	}
	for _, a := range accounts {
		if o.chains[a.Chain] != nil {
			continue
		}
		counts, err := o.store.Counts(ctx, a.Chain)
		if err != nil {
			return err
		}
		if counts.Queued+counts.InFlight > 0 {
			return fmt.Errorf("it has entries for the chain %q, which the Conn lacks", a.Chain)
		}
	}
	for _, a := range accounts {
		if o.chains[a.Chain] == nil {
			continue
		}
		if err := o.withQueue(ctx, a, func(*txmgr.Queue) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// Close lets a send that has been saved finish until ctx ends, so that it is not left in doubt.
// It does not wait for a signer.
func (o *Outbox) Close(ctx context.Context) error {
	o.sendersMu.Lock()
	o.stop()
	o.sendersMu.Unlock()
	defer o.abort()
	defer context.AfterFunc(ctx, o.abort)()
	o.running.Wait()

	o.sendersMu.Lock()
	defer o.sendersMu.Unlock()
	for _, s := range o.senders {
		s.detach()
	}
	clear(o.senders)
	return o.store.Close()
}

// Get returns the entry under a key.
func (o *Outbox) Get(key string) (Entry, error) {
	saved, err := o.store.Get(context.Background(), key)
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	return entryOf(saved), nil
}
