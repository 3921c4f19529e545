package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// The errors that a caller can act on. Test for them with errors.Is.
var (
	ErrLocked     = store.ErrLocked
	ErrDamaged    = store.ErrDamaged
	ErrVersion    = store.ErrVersion
	ErrDiskFull   = store.ErrDiskFull
	ErrFull       = errors.New("the queue is full")
	ErrUnknownKey = errors.New("no entry has that key")
	ErrClosed     = errors.New("the outbox is closed")
)

// Outbox is an open file, and the work of sending what is in it. It is safe for concurrent use.
//
// If every endpoint is down for an hour, it goes on taking entries, and expires
// those whose time passes. Its log and Status say since when, why, and how many
// are queued. It resumes by itself.
type Outbox struct {
	cfg      Config
	store    *store.Store
	accounts map[common.Address]ledgerconn.Account
	workers  map[string]*worker

	stopping, aborted context.Context // the first ends when Close begins, the second when it runs out of time
	stop, abort       context.CancelFunc
	running           sync.WaitGroup

	mu      sync.Mutex
	waiters map[string][]chan struct{}
}

// Open opens or makes the file, private to its owner, and starts sending. Call
// it before the Conn sends anything else: only then are the saved nonces taken.
// Close the Outbox before the Conn.
func Open(path string, conn *ledgerconn.Conn, cfg Config) (*Outbox, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	o := &Outbox{cfg: cfg, accounts: map[common.Address]ledgerconn.Account{}, workers: map[string]*worker{}, waiters: map[string][]chan struct{}{}}
	for _, a := range cfg.Accounts {
		o.accounts[a.Address] = a
	}
	if o.store, err = store.Open(path, format, false); err != nil {
		return nil, fmt.Errorf("outbox %s: %w", path, err)
	}
	if err := o.restore(conn); err != nil {
		_ = o.store.Close()
		return nil, fmt.Errorf("outbox %s: %w", path, err)
	}
	o.aborted, o.abort = context.WithCancel(context.Background())
	o.stopping, o.stop = context.WithCancel(o.aborted)
	for _, w := range o.workers {
		o.running.Go(w.run)
	}
	o.running.Go(o.keepHouse)
	return o, nil
}

// restore gives the Conn's tracker back what it held.
func (o *Outbox) restore(conn *ledgerconn.Conn) error {
	for _, name := range conn.Chains() {
		chain, _ := conn.Chain(name)
		o.workers[name] = newWorker(o, name, chain)
	}
	for _, index := range []string{queued, flying} {
		var stray string
		if err := o.store.View(func(tx store.Tx) error {
			prefix := countKey(index, "")
			for key := range tx.From(numbers, prefix, nil) {
				if name := string(key[len(prefix):]); o.workers[name] == nil && tx.Number(numbers, key) > 0 {
					stray = name
				}
			}
			return nil
		}); err != nil {
			return err
		} else if stray != "" {
			return fmt.Errorf("it has entries for the chain %q, which the Conn lacks", stray)
		}
	}
	records, err := firstOf(o.store, flying, nil, 0, nil)
	for _, r := range records {
		if _, err := o.workers[r.Chain].track(r); err != nil {
			return err
		}
	}
	return err
}

// Close lets a send that has been saved finish until ctx ends, so that it is not left in doubt.
func (o *Outbox) Close(ctx context.Context) error {
	o.stop()
	defer o.abort()
	defer context.AfterFunc(ctx, o.abort)()
	o.running.Wait()
	return o.store.Close()
}

// Get returns the entry under a key.
func (o *Outbox) Get(key string) (Entry, error) {
	var r *record
	if err := o.store.View(func(tx store.Tx) (err error) {
		r, err = load(tx, []byte(key))
		return err
	}); err != nil {
		return Entry{}, o.explain(key, err)
	}
	return r.entry(), nil
}

// Wait returns the entry once it has ended; its State says how. If ctx ends
// first, it returns the entry as it stands, with the context's error.
func (o *Outbox) Wait(ctx context.Context, key string) (Entry, error) {
	changed := make(chan struct{}, 1)
	o.mu.Lock()
	o.waiters[key] = append(o.waiters[key], changed)
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.waiters[key] = slices.DeleteFunc(o.waiters[key], func(c chan struct{}) bool { return c == changed }); len(o.waiters[key]) == 0 {
			delete(o.waiters, key)
		}
	}()
	for {
		e, err := o.Get(key)
		switch {
		case err != nil || e.State.Ended():
			return e, err
		case ctx.Err() != nil:
			return e, ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-o.stopping.Done():
			return e, o.explain(key, ErrClosed)
		}
	}
}

// change is the way of every change to an entry. Edit may run more than once.
func (o *Outbox) change(key string, edit func(*record) error) (r *record, err error) {
	var was record
	if err = o.store.Update(func(tx store.Tx) (err error) {
		if r, err = load(tx, []byte(key)); err != nil {
			return err
		}
		was = *r
		if err = r.remove(tx); err == nil {
			err = edit(r)
		}
		if err != nil {
			return err
		}
		return r.insert(tx)
	}); err != nil {
		return nil, err
	}
	if r.Reason != "" && r.Reason != was.Reason {
		o.cfg.Logger.Warn().Str("key", key).Str("chain", r.Chain).Str("state", string(r.State)).Str("reason", r.Reason).Msg("entry needs attention")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, changed := range o.waiters[key] {
		signal(changed)
	}
	return r, nil
}

func (o *Outbox) explain(key string, err error) error {
	if o.stopping.Err() != nil {
		err = ErrClosed
	}
	return fmt.Errorf("outbox: key %.80q: %w", key, err)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
