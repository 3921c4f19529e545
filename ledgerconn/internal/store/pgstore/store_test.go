package pgstore_test

import (
	"context"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/pgstore"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/storetest"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

var _ store.Shared = (*pgstore.Store)(nil)

func open(t *testing.T, url string) *pgstore.Store {
	s, err := pgstore.Open(t.Context(), url)
	expect.OK(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

var alice = store.Account{Chain: "dev", From: common.Address{1}}

func queued(key string) store.Entry {
	return store.Entry{Account: alice, Key: key, State: txmgr.Queued, Content: fees.Content{To: &common.Address{9}, Value: big.NewInt(5)}}
}

var roomy = store.Quota{MaxQueued: 100}

func TestConformance(t *testing.T) {
	server := pgtest.New(t)
	storetest.Run(t, func(t *testing.T) func() store.Store {
		url := server.Database(t) + "&default_transaction_isolation=serializable" // which the store must not depend on
		return func() store.Store { return open(t, url) }
	})
}

func TestReplicasMakeTheSchemaOnceAndRefuseANewerOne(t *testing.T) {
	url := pgtest.New(t).Database(t)
	var starting sync.WaitGroup
	for range 8 {
		starting.Go(func() { open(t, url) })
	}
	starting.Wait()
	expect.OK(t, pgtest.Exec(url, `UPDATE rpcrotor.version SET version = version + 1`))
	_, err := pgstore.Open(t.Context(), url)
	expect.Is(t, err, pgstore.ErrVersion)
}

// The replica is not told of any of these, as if it had been frozen meanwhile.
func TestTheDatabaseFencesALease(t *testing.T) {
	server := pgtest.New(t)
	for cause, sql := range map[string]string{
		"it ran out":                `UPDATE rpcrotor.accounts SET expires_at = now()`,
		"another replica took it":   `UPDATE rpcrotor.accounts SET token = 'other', holder = 'other'`,
		"a restore forgot its save": `UPDATE rpcrotor.accounts SET saves = saves - 1`,
	} {
		for name, use := range map[string]func(context.Context, store.Lease, txmgr.Payment) error{
			"confirm": func(ctx context.Context, l store.Lease, _ txmgr.Payment) error { return l.Confirm(ctx) },
			"save": func(ctx context.Context, l store.Lease, p txmgr.Payment) error {
				return l.Save(ctx, txmgr.Record{}, []txmgr.Payment{p})
			},
		} {
			t.Run(cause+"/"+name, func(t *testing.T) {
				ctx, url := t.Context(), server.Database(t)
				s := open(t, url)
				e, err := s.Insert(ctx, queued("a"), roomy)
				expect.OK(t, err)
				lease, err := s.Lease(ctx, alice)
				expect.OK(t, err)
				expect.OK(t, lease.Save(ctx, txmgr.Record{}, nil))
				_, err = open(t, url).Lease(ctx, alice)
				expect.Is(t, err, store.ErrLeased)

				expect.OK(t, pgtest.Exec(url, sql))
				expect.Is(t, use(ctx, lease, e.Payment), store.ErrLeaseLost)
				<-lease.Ended()
				e, err = s.Get(ctx, "a")
				expect.OK(t, err)
				expect.Equal(t, "the entry's version", e.Version, 0)
			})
		}
	}
}

func TestTheFeedMissesNoChangeThatCommitsLate(t *testing.T) {
	ctx, url := t.Context(), pgtest.New(t).Database(t)
	s := open(t, url)
	conn, err := pgx.Connect(ctx, url+"&synchronous_commit=off")
	expect.OK(t, err)
	defer conn.Close(ctx)
	tx, err := conn.Begin(ctx)
	expect.OK(t, err)
	_, err = pgstore.InsertTx(ctx, tx, queued("slow"), roomy)
	expect.OK(t, err)
	var durability string
	expect.OK(t, tx.QueryRow(ctx, `SHOW synchronous_commit`).Scan(&durability))
	expect.Equal(t, "synchronous_commit, on a connection that had it off", durability, "on")

	_, err = s.Insert(ctx, queued("quick"), roomy)
	expect.OK(t, err)
	first, err := s.Changes(ctx, 0, 10)
	expect.OK(t, err)
	expect.Equal(t, "changes before the commit", len(first), 1)
	expect.OK(t, tx.Commit(ctx))
	second, err := s.Changes(ctx, first[0].Cursor, 10)
	expect.OK(t, err)
	expect.Equal(t, "the change after that", second[0].Key, "slow")
}

func TestErrorsHoldNoPassword(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for _, url := range []string{"postgres://me:SECRET@127.0.0.1:1/db", "postgres://me:SE/CRET@127.0.0.1:x/db", "postgres://127.0.0.1:1/SECRET@127.0.0.1/db", "postgres://127.0.0.1/db?password=SECRET&sslmode=x"} {
		_, err := pgstore.Open(ctx, url)
		if err == nil || strings.Contains(err.Error(), "CRET") {
			t.Errorf("opening %s gave %v; expected an error without the password", url, err)
		}
	}
}
