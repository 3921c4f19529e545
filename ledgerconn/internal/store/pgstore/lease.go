package pgstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

const (
	renewEvery = time.Second
	// renewalTime is short, so that a dead connection does not cost the lease.
	renewalTime = 3 * time.Second
	// unleased is what a row of the table accounts is set to when its lease is given up.
	unleased = `holder = NULL, token = NULL, expires_at = '-infinity'`
)

// lease implements store.Lease. The database decides whether it holds, by its own clock, in the statement that saves.
type lease struct {
	store   *Store
	account store.Account
	token   string
	ended   chan struct{}
	// renewedAt is when the last renewal that succeeded began. Only keepLeases uses it.
	renewedAt time.Time

	mu    sync.Mutex // lets one save run at a time
	saves int64
}

// Lease also takes over one that this replica has given up and could not release.
func (s *Store) Lease(ctx context.Context, account store.Account) (store.Lease, error) {
	s.mu.Lock()
	held := s.leases[account] != nil
	s.mu.Unlock()
	if held {
		return nil, store.ErrLeased
	}
	l := &lease{store: s, account: account, token: rand.Text(), ended: make(chan struct{}), renewedAt: time.Now()}
	taken, err := exec(ctx, s.work, `
		INSERT INTO rpcrotor.accounts AS a (chain, sender, holder, token, expires_at) VALUES ($1, $2, $3, $4, clock_timestamp() + $5)
		ON CONFLICT (chain, sender) DO UPDATE SET holder = $3, token = $4, saves = 0, expires_at = clock_timestamp() + $5
		WHERE a.expires_at <= clock_timestamp() OR a.holder = $3`, account.Chain, senderOf(account), s.id, l.token, store.LeaseTime)
	if taken == 0 {
		return nil, cmp.Or(err, store.ErrLeased)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases[account] = l
	return l, nil
}

func (s *Store) heldLeases() []*lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.leases))
}

// keepLeases renews the leases, and ends those that the database no longer has, or must have let run out.
func (s *Store) keepLeases() {
	for background.Sleep(s.renewal.Context(), renewEvery) {
		start, leases := time.Now(), s.heldLeases()
		renewed, err := s.renew(leases)
		for _, l := range leases {
			if renewed[l.token] {
				l.renewedAt = start
			} else if err == nil || time.Since(l.renewedAt) >= store.LeaseTime {
				l.end()
			}
		}
	}
}

// renew returns the tokens of those that it has renewed.
func (s *Store) renew(leases []*lease) (map[string]bool, error) {
	if len(leases) == 0 {
		return nil, nil
	}
	var tokens []string
	for _, l := range leases {
		tokens = append(tokens, l.token)
	}
	ctx, cancel := context.WithTimeout(s.renewal.Context(), renewalTime)
	defer cancel()
	tokens, err := query(ctx, s.work, pgx.RowTo[string], `
		UPDATE rpcrotor.accounts SET expires_at = clock_timestamp() + $2
		WHERE token = ANY ($1) AND expires_at > clock_timestamp() RETURNING token`, tokens, store.LeaseTime)
	renewed := map[string]bool{}
	for _, token := range tokens {
		renewed[token] = true
	}
	return renewed, err
}

// end stops the lease from being used or renewed.
func (l *lease) end() {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.store.leases[l.account] == l {
		delete(l.store.leases, l.account)
		close(l.ended)
	}
}

func (l *lease) Ended() <-chan struct{} { return l.ended }

func (l *lease) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

func (l *lease) Release(ctx context.Context) error {
	l.end()
	ctx, cancel := context.WithTimeout(ctx, renewalTime)
	defer cancel()
	_, err := exec(ctx, l.store.work, `UPDATE rpcrotor.accounts SET `+unleased+` WHERE chain = $1 AND sender = $2 AND token = $3`, l.account.Chain, senderOf(l.account), l.token)
	return err
}

func (l *lease) Confirm(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	holds, err := queryOne(ctx, l.store.work, pgx.RowTo[bool], `SELECT EXISTS (
		SELECT FROM rpcrotor.accounts WHERE chain = $1 AND sender = $2 AND token = $3 AND saves = $4 AND expires_at > clock_timestamp()
	)`, l.account.Chain, senderOf(l.account), l.token, l.saves)
	if err == nil && !holds {
		l.end()
	}
	if l.hasEnded() {
		return store.ErrLeaseLost
	}
	return err
}
