package pgstore

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

func (l *lease) Load(ctx context.Context) (txmgr.Record, []txmgr.Payment, error) {
	chain, sender := l.account.Chain, senderOf(l.account)
	data, err := queryOne(ctx, l.store.work, pgx.RowTo[[]byte], `SELECT (SELECT record FROM rpcrotor.accounts WHERE chain = $1 AND sender = $2)`, chain, sender)
	if err != nil {
		return txmgr.Record{}, nil, err
	}
	record, err := store.DecodeAccount(data)
	if err != nil {
		return txmgr.Record{}, nil, err
	}
	var withNonces []txmgr.Payment
	for _, stage := range []store.Stage{store.StageLanded, store.StageFlying} {
		for after := uint64(0); ; {
			page, err := l.inStage(ctx, stage, after, pageSize)
			if err != nil {
				return txmgr.Record{}, nil, err
			}
			withNonces = append(withNonces, page...)
			if len(page) < pageSize {
				break
			}
			after = page[pageSize-1].Sequence
		}
	}
	return record, withNonces, nil
}

func (l *lease) Queued(ctx context.Context, after uint64, limit int) ([]txmgr.Payment, error) {
	return l.inStage(ctx, store.StageQueued, after, limit)
}

func (l *lease) inStage(ctx context.Context, stage store.Stage, after uint64, limit int) ([]txmgr.Payment, error) {
	found, err := query(ctx, l.store.work, readEntry, `
		SELECT sequence, record FROM rpcrotor.entries
		WHERE stage <> 'finished' AND chain = $1 AND sender = $2 AND stage = $3 AND sequence > $4 ORDER BY sequence LIMIT $5`,
		l.account.Chain, senderOf(l.account), stage, bigint(after), limit)
	return store.Payments(found), err
}

// Get finds only the account's own entries.
func (l *lease) Get(ctx context.Context, key string) (txmgr.Payment, error) {
	e, err := l.store.Get(ctx, key)
	if err == nil && e.Account != l.account {
		return txmgr.Payment{}, store.ErrUnknownKey
	}
	return e.Payment, err
}

func (l *lease) Save(ctx context.Context, record txmgr.Record, payments []txmgr.Payment) error {
	data, err := store.EncodeAccount(record)
	if err != nil {
		return err
	}
	return l.replace(ctx, new(string(data)), payments, l.account)
}

func (l *lease) Move(ctx context.Context, payments []txmgr.Payment, to common.Address) error {
	return l.replace(ctx, nil, payments, store.Account{Chain: l.account.Chain, From: to})
}

// replace stores the next version of each of the lease's entries, as that of an account.
func (l *lease) replace(ctx context.Context, record *string, payments []txmgr.Payment, account store.Account) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasEnded() {
		return store.ErrLeaseLost
	}
	entries, changes, err := l.nextVersions(ctx, payments, account)
	if err != nil {
		return err
	}
	_, err = exec(ctx, l.store.work, `SELECT rpcrotor.save($1, $2, $3, $4, $5, $6, $7)`,
		l.account.Chain, senderOf(l.account), l.token, l.saves, record, jsonArray(entries), jsonArray(changes))
	if err == nil {
		l.saves++
	} else if !errors.Is(err, txmgr.ErrConflict) {
		// It may have been committed, or may yet be. The next lease waits for it or fences it, and then reads what is there.
		l.end()
	}
	return err
}

// jsonArray keeps pgx from sending an empty list as null.
func jsonArray[T any](rows []T) []T { return append([]T{}, rows...) }

// nextVersions reads the stored entries, to find what the feed should tell of the new ones.
func (l *lease) nextVersions(ctx context.Context, payments []txmgr.Payment, account store.Account) (entries []entryRow, changes []changeRow, err error) {
	var keys []string
	for _, p := range payments {
		keys = append(keys, p.Key)
	}
	found, err := query(ctx, l.store.work, readEntry, `SELECT sequence, record FROM rpcrotor.entries WHERE key = ANY ($1)`, keys)
	if err != nil {
		return nil, nil, err
	}
	stored := map[string]store.Entry{}
	for _, e := range found {
		stored[e.Key] = e
	}
	for _, p := range payments {
		old := stored[p.Key]
		if err := store.CheckVersion(old, l.account, p); err != nil {
			return nil, nil, err
		}
		p.Version++
		e := store.Entry{Account: account, Payment: p}
		row, err := rowOf(e)
		if err != nil {
			return nil, nil, err
		}
		entries = append(entries, row)
		if change, told := store.ChangeOf(old, e); told {
			record, err := store.EncodeChange(change)
			if err != nil {
				return nil, nil, err
			}
			changes = append(changes, changeRow{OldStage: old.Stage(), Stage: e.Stage(), Record: string(record)})
		}
	}
	return entries, changes, nil
}
