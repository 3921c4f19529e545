package postgres_test

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func TestReplicasSpreadAccountsAndServeEachOthers(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	a, b := w.startSending(w.url, 4), w.start(w.url, 4)
	w.until("each replica has two accounts", func() bool {
		return fmt.Sprint(slices.Collect(maps.Values(b.holders()))) == "[2 2]" && b.holders()[""] == 0
	})
	for i := range 8 {
		w.submit(a, i, i%4)
	}
	for i := range 8 {
		w.expectPaidOnce(b, i)
	}
	expect.Equal(t, "the signatures of each replica", fmt.Sprint(a.signatures.Load(), b.signatures.Load()), "4 4")

	expect.OK(t, a.Close(t.Context()))
	for i := range 4 {
		w.submit(b, 8+i, i)
		w.expectPaidOnce(b, 8+i)
	}
}

func TestCommandsReachTheReplicaThatSends(t *testing.T) {
	w := newWorld(t)
	w.startSending(w.url, 1)
	other, payer := w.start(w.url, 1), w.nodes.Accounts[0].Address
	saysPaused := func(e outbox.Entry) bool { return strings.Contains(e.Reason, "paused") }

	for i, accounts := range [][]common.Address{nil, {payer}} {
		expect.OK(t, other.Pause("dev", accounts...))
		w.submit(other, i, 0)
		w.reaches(other, i, saysPaused)
		w.until("the account shows as paused", func() bool { return other.Accounts()[0].Paused })
		expect.OK(t, other.Cancel(keyOf(i)))
		err := other.Cancel(keyOf(i))
		expect.Is(t, err, outbox.ErrRefused)
		expect.Says(t, err, "already rejected")
		expect.OK(t, other.Retry(keyOf(i)))
		expect.Equal(t, "the sends so far", len(w.nodes.Endpoints[0].Writes()), i)
		expect.OK(t, other.Resume("dev", accounts...))
		w.reaches(other, i, pending)
	}
	expect.OK(t, other.SpeedUp(keyOf(1)))
	w.reaches(other, 1, func(e outbox.Entry) bool { return len(e.Transactions) == 2 })
	w.nodes.MineEvery(100 * time.Millisecond)
	w.expectPaidOnce(other, 0)
	w.expectPaidOnce(other, 1)
	expect.Equal(t, "the signatures of the replica that does not send", other.signatures.Load(), 0)
}

func TestAPaymentCommitsWithItsOrder(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.nodes.MineEvery(100 * time.Millisecond)
	r := w.startSending(w.url, 1)
	db, err := pgx.Connect(ctx, w.url)
	expect.OK(t, err)
	defer db.Close(ctx)
	expect.OK(t, pgtest.Exec(w.url, `CREATE TABLE orders (id int)`))

	errChangedMind := errors.New("the order was not placed")
	for i, ending := range []error{errChangedMind, nil} {
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			_, err := r.SubmitTx(ctx, tx, keyOf(i), w.payment(i, 0))
			expect.OK(t, err)
			_, err = r.SubmitTx(ctx, tx, keyOf(i), w.payment(7, 0))
			expect.Says(t, err, "other content")
			_, err = r.Get(keyOf(i))
			expect.Is(t, err, outbox.ErrUnknownKey)
			_, err = tx.Exec(ctx, `INSERT INTO orders VALUES ($1)`, i)
			return cmp.Or(err, ending)
		})
		expect.Equal(t, "how the transaction ended", err, ending)
	}
	w.expectPaidOnce(r, 1)
	_, err = r.Get(keyOf(0))
	expect.Is(t, err, outbox.ErrUnknownKey)
	expect.Equal(t, "what the payment that was rolled back paid", w.balance(0), 0)
}

func TestNothingIsSentWhileTheDatabaseIsDown(t *testing.T) {
	w := newWorld(t)
	r := w.startSending(w.url, 1)
	w.nodes.Endpoints[0].Set(providertest.Down())
	w.submit(r, 0, 0)
	expect.OK(t, w.server.Crash())
	w.nodes.Endpoints[0].Heal()
	w.nodes.MineEvery(100 * time.Millisecond)
	_, err := r.Submit(keyOf(1), w.payment(1, 0))
	expect.Is(t, err, outbox.ErrUnavailable)
	w.until("the lease has run out", func() bool { return r.holders()[""] == 1 })
	expect.Equal(t, "signatures and sends", fmt.Sprint(r.signatures.Load(), len(w.nodes.Endpoints[0].Writes())), "0 0")

	time.AfterFunc(0, func() { expect.OK(t, w.server.Resume()) })
	w.expectPaidOnce(r, 0)
}

// Its signer holds the replica between its last look at the lease and its save, as a freeze could.
func TestAReplicaThatWakesSendsNothing(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	signing, wake := make(chan struct{}), make(chan struct{})
	var signatures atomic.Int64
	cfg := w.config(1, &signatures)
	sign := cfg.Accounts[0].Signer
	stall := sync.OnceFunc(func() {
		close(signing)
		<-wake
	})
	cfg.Accounts[0].Signer = func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
		stall()
		return sign(from, tx)
	}
	box, err := postgres.Open(t.Context(), w.url, w.conn(), cfg)
	expect.OK(t, err)
	defer box.Close(t.Context())
	r := replica{Outbox: box}
	w.submit(r, 0, 0)
	<-signing
	expect.OK(t, pgtest.Exec(w.url, `UPDATE rpcrotor.accounts SET token = 'other', holder = 'other', expires_at = 'infinity'`))
	close(wake)
	w.until("it has given the account up", func() bool { return r.holders()[""] == 1 })
	expect.Equal(t, "sends", len(w.nodes.Endpoints[0].Writes()), 0)
}

func TestAReplicaThatHasLostItsLeaseSignsNothing(t *testing.T) {
	w := newWorld(t)
	r := w.startSending(w.url, 1)
	// Only a look at the count of saves shows this loss, so no renewal can tell the replica first.
	expect.OK(t, pgtest.Exec(w.url, `UPDATE rpcrotor.accounts SET saves = 99, holder = 'other'`))
	w.submit(r, 0, 0)
	w.until("it has given the account up", func() bool { return r.holders()[""] == 1 })
	expect.Equal(t, "signatures", r.signatures.Load(), 0)
}

func TestAnotherReplicaTakesOverFromOneThatIsCutOff(t *testing.T) {
	w := newWorld(t)
	link := w.link()
	first := w.startSending(link.url, 1)
	w.submit(first, 0, 0)
	w.reaches(first, 0, pending)
	second := w.start(w.url, 1)
	link.cut.Store(true)
	w.nodes.MineEvery(100 * time.Millisecond)
	w.submit(second, 1, 0)
	w.expectPaidOnce(second, 0)
	w.expectPaidOnce(second, 1)

	link.cut.Store(false)
	w.expectPaidOnce(first, 1)
	expect.Equal(t, "the signatures of each replica", fmt.Sprint(first.signatures.Load(), second.signatures.Load()), "1 1")
}

func TestACommitWhoseReplyIsLost(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	link := w.link()
	r := w.startSending(link.url, 1)

	link.loseReplyTo.Store(new(`"state":"queued"`))
	_, err := r.Submit(keyOf(0), w.payment(0, 0))
	expect.Is(t, err, outbox.ErrUnavailable)
	w.submit(r, 0, 0)
	w.expectPaidOnce(r, 0)

	for i, state := range []string{"in_doubt", "pending", "mined"} {
		link.loseReplyTo.Store(new(fmt.Sprintf(`"state":%q`, state)))
		w.submit(r, i+1, 0)
		w.expectPaidOnce(r, i+1)
		expect.Equal(t, "the reply to saving it as "+state+" was lost", link.loseReplyTo.Load() == nil, true)
	}
	expect.Equal(t, "signatures", r.signatures.Load(), 4)
}

func TestARestoredDatabaseDoesNotPayAgain(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	r := w.startSending(w.url, 1)
	expect.OK(t, r.Pause("dev"))
	w.submit(r, 0, 0)
	expect.OK(t, pgtest.Exec(w.url, `CREATE TABLE old_entries AS TABLE rpcrotor.entries; CREATE TABLE old_accounts AS TABLE rpcrotor.accounts`))
	expect.OK(t, r.Resume("dev"))
	w.expectPaidOnce(r, 0)

	// The replica runs on, and its lease is as it was in the backup.
	expect.OK(t, pgtest.Exec(w.url, `
		DELETE FROM rpcrotor.accounts; INSERT INTO rpcrotor.accounts TABLE old_accounts;
		DELETE FROM rpcrotor.entries; INSERT INTO rpcrotor.entries TABLE old_entries`))
	w.submit(r, 1, 0)
	w.reaches(r, 0, func(e outbox.Entry) bool { return e.Held })
	w.expectPaidOnce(r, 1)
	expect.Equal(t, "what the restored entry has paid", w.balance(0), 1)
}

func TestCopyMovesAFileAndSealsIt(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	path, cfg := filepath.Join(t.TempDir(), "agent.db"), w.config(1, new(atomic.Int64))
	cfg.Limits = map[common.Address]outbox.Limits{w.nodes.Accounts[0].Address: {PerDay: big.NewInt(100)}}
	box, err := outbox.Open(path, w.conn(), cfg)
	expect.OK(t, err)
	file := replica{Outbox: &postgres.Outbox{Outbox: box}}
	w.submit(file, 0, 0)
	w.reaches(file, 0, pending)
	w.nodes.Mine()
	w.expectPaidOnce(file, 0)
	w.submit(file, 1, 0)
	w.reaches(file, 1, pending)
	expect.OK(t, box.Pause("dev"))
	w.submit(file, 2, 0)
	cursor, err := box.Cursor()
	expect.OK(t, err)
	expect.Is(t, postgres.Copy(ctx, path, w.url), outbox.ErrLocked)
	expect.OK(t, box.Close(ctx))

	used := w.server.Database(t)
	running := w.startSending(used, 1)
	expect.Says(t, postgres.Copy(ctx, path, used), "a replica is running")
	expect.OK(t, running.Pause("dev"))
	w.submit(running, 9, 0)
	expect.Says(t, postgres.Copy(ctx, path, used), "already has an outbox")
	expect.OK(t, postgres.Copy(ctx, path, w.url))
	expect.OK(t, postgres.Copy(ctx, path, w.url))
	expect.Says(t, postgres.Copy(ctx, path, w.server.Database(t)), "already been copied")
	_, err = outbox.Open(path, w.conn(), cfg)
	expect.Is(t, err, outbox.ErrCopied)
	_, err = outbox.Edit(path, outbox.ActionCancel, keyOf(2))
	expect.Is(t, err, outbox.ErrCopied)

	r := w.startSending(w.url, 1)
	status := r.Status()[0]
	expect.Equal(t, "paused, and queued", fmt.Sprint(status.Paused, status.Queued), "true 1")
	expect.OK(t, r.Resume("dev"))
	w.nodes.MineEvery(100 * time.Millisecond)
	for i := range 4 {
		w.submit(r, i, 0)
		w.expectPaidOnce(r, i)
	}
	changes, err := r.Changes(ctx, cursor)
	expect.OK(t, err)
	expect.Equal(t, "the feed goes on from the file's cursor", len(changes) > 0, true)
}

func TestCopyKeepsEveryEntryOfAReleasedFile(t *testing.T) {
	w := newWorld(t)
	packed, err := os.Open("../testdata/v1-states.db.gz")
	expect.OK(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	expect.OK(t, err)
	data, err := io.ReadAll(unpacked)
	expect.OK(t, err)
	path := filepath.Join(t.TempDir(), "agent.db")
	expect.OK(t, os.WriteFile(path, data, 0o600))
	describe := func(entries iter.Seq2[outbox.Entry, error]) (all []string) {
		for e, err := range entries {
			expect.OK(t, err)
			all = append(all, fmt.Sprintln(e.Key, e.State, e.Final, e.Reason, e.From, e.To, e.Value, e.Hash, e.Block, len(e.Transactions), e.SubmittedAt.UnixNano()))
		}
		return slices.Sorted(slices.Values(all))
	}
	before := describe(outbox.Read(path))
	expect.Between(t, "the file's entries", len(before), 4, 100)
	expect.OK(t, postgres.Copy(t.Context(), path, w.url))

	// A replica without their chain leaves them as they are.
	conn, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"other": {URLs: []string{w.nodes.URLs()}}}})
	expect.OK(t, err)
	defer conn.Close(t.Context())
	box, err := postgres.Open(t.Context(), w.url, conn, outbox.Config{Resend: outbox.NeverResend, Raise: outbox.NeverRaise, Keep: 100 * 365 * 24 * time.Hour})
	expect.OK(t, err)
	defer box.Close(t.Context())
	expect.Equal(t, "the entries in the database", fmt.Sprint(describe(box.Entries())), fmt.Sprint(before))
}
