package boltstore

import (
	"cmp"
	"context"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// lease implements store.Lease.
type lease struct {
	store   *Store
	account store.Account
	ended   chan struct{}
}

// Lease never expires by itself, as the process that holds it also holds the file.
func (s *Store) Lease(ctx context.Context, account store.Account) (store.Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leases[account] != nil {
		return nil, store.ErrLeased
	}
	l := &lease{s, account, make(chan struct{})}
	s.leases[account] = l
	return l, nil
}

func (l *lease) Release(context.Context) error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.store.leases[l.account] == l {
		delete(l.store.leases, l.account)
		close(l.ended)
	}
	return nil
}

func (l *lease) Confirm(context.Context) error {
	select {
	case <-l.ended:
		return store.ErrLeaseLost
	default:
		return nil
	}
}

func (l *lease) Ended() <-chan struct{} { return l.ended }

func (l *lease) Load(ctx context.Context) (txmgr.Record, []txmgr.Payment, error) {
	var record txmgr.Record
	unfinished, err := view(ctx, l.store, func(tx boltfile.Tx) (_ []txmgr.Payment, err error) {
		record, err = store.DecodeAccount(tx.Get(accounts, accountPrefix(l.account)))
		if err != nil {
			return nil, err
		}
		return withNonces(tx, accountPrefix(l.account))
	})
	return record, unfinished, err
}

// withNonces returns an account's entries that have a nonce and are not final.
func withNonces(tx boltfile.Tx, prefix []byte) ([]txmgr.Payment, error) {
	inBlocks, _, landedErr := scan(tx, landed, prefix, nil, 0)
	inFlight, _, flyingErr := scan(tx, flying, prefix, nil, 0)
	return store.Payments(append(inBlocks, inFlight...)), cmp.Or(landedErr, flyingErr)
}

func (l *lease) Queued(ctx context.Context, after uint64, limit int) ([]txmgr.Payment, error) {
	return view(ctx, l.store, func(tx boltfile.Tx) ([]txmgr.Payment, error) {
		found, _, err := scan(tx, queued, accountPrefix(l.account), withNumbers(nil, after+1), limit)
		return store.Payments(found), err
	})
}

func (l *lease) Get(ctx context.Context, key string) (txmgr.Payment, error) {
	e, err := view(ctx, l.store, func(tx boltfile.Tx) (store.Entry, error) { return l.get(tx, key) })
	return e.Payment, err
}

// get finds only the account's own entries.
func (l *lease) get(tx boltfile.Tx, key string) (store.Entry, error) {
	e, err := get(tx, []byte(key))
	if err == nil && e.Account != l.account {
		return store.Entry{}, store.ErrUnknownKey
	}
	return e, err
}

func (l *lease) Save(ctx context.Context, record txmgr.Record, payments []txmgr.Payment) error {
	return l.store.update(ctx, func(tx boltfile.Tx) error {
		return cmp.Or(l.replace(tx, payments, l.account), putAccount(tx, accountPrefix(l.account), record))
	})
}

func (l *lease) Move(ctx context.Context, payments []txmgr.Payment, to common.Address) error {
	return l.store.update(ctx, func(tx boltfile.Tx) error {
		return l.replace(tx, payments, store.Account{Chain: l.account.Chain, From: to})
	})
}

// replace stores the next version of each of the lease's entries, as that of an account.
func (l *lease) replace(tx boltfile.Tx, payments []txmgr.Payment, account store.Account) error {
	if err := l.Confirm(context.Background()); err != nil {
		return err
	}
	for _, p := range payments {
		old, err := get(tx, []byte(p.Key))
		if err != nil {
			return err
		}
		if err := store.CheckVersion(old, l.account, p); err != nil {
			return err
		}
		p.Version++
		e := store.Entry{Account: account, Payment: p}
		if err := cmp.Or(remove(tx, old), put(tx, e), addChange(tx, old, e)); err != nil {
			return err
		}
	}
	return nil
}

func putAccount(tx boltfile.Tx, prefix []byte, r txmgr.Record) error {
	data, err := store.EncodeAccount(r)
	if err != nil {
		return err
	}
	return tx.Put(accounts, prefix, data)
}
