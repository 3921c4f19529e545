package postgres_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/big"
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
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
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

	var resuming sync.WaitGroup
	defer resuming.Wait()
	resuming.Go(func() { expect.Equal(t, "the error of the restart", w.server.Resume(), nil) })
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
	r := w.open(w.url, cfg)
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
	// The constraint keeps it from taking the account again before the test has looked.
	expect.OK(t, pgtest.Exec(w.url, `
		UPDATE rpcrotor.accounts SET saves = 99, holder = 'other';
		ALTER TABLE rpcrotor.accounts ADD CHECK (holder IS NOT DISTINCT FROM 'other')`))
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

func TestAnotherReplicaTakesOverFromOneWhoseSignerFails(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	cfg := w.config(1, new(atomic.Int64))
	cfg.Accounts[0].Signer = func(common.Address, *types.Transaction) (*types.Transaction, error) {
		return nil, errors.New("its credentials have expired")
	}
	broken := w.open(w.url, cfg)
	w.until("the account has a sender", func() bool { return broken.holders()[""] == 0 })
	sound := w.start(w.url, 1)
	w.submit(broken, 0, 0)
	w.expectPaidOnce(broken, 0)
	expect.Equal(t, "the sound replica's signatures", sound.signatures.Load(), 1)
}

func TestACommitWhoseReplyIsLost(t *testing.T) {
	w := newWorld(t)
	link := w.link()
	r := w.startSending(link.url, 1)
	// Blocks come only when an entry is pending, so that it passes through each state, and none becomes final.
	mine := func(i int) {
		w.reaches(r, i, pending)
		w.nodes.Mine()
		w.expectPaidOnce(r, i)
	}

	link.loseReplyTo.Store(new(`"state":"queued"`))
	_, err := r.Submit(keyOf(0), w.payment(0, 0))
	expect.Is(t, err, outbox.ErrUnavailable)
	w.submit(r, 0, 0)
	mine(0)

	for i, state := range []string{"in_doubt", "pending", "mined"} {
		link.loseReplyTo.Store(new(fmt.Sprintf(`"state":%q`, state)))
		w.submit(r, i+1, 0)
		mine(i + 1)
		expect.Equal(t, "the reply to saving it as "+state+" was lost", link.loseReplyTo.Load() == nil, true)
	}
	expect.Equal(t, "signatures", r.signatures.Load(), 4)
}

func TestAnOpenTransactionHoldsUpOnlyItsOwnAccount(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	cfg := w.config(2, new(atomic.Int64))
	cfg.Limits = map[common.Address]outbox.Limits{w.nodes.Accounts[0].Address: {PerDay: big.NewInt(1e9)}}
	r := w.open(w.url+"&pool_max_conns=2", cfg)
	db, err := pgx.Connect(ctx, w.url)
	expect.OK(t, err)
	defer db.Close(ctx)
	tx, err := db.Begin(ctx)
	expect.OK(t, err)
	_, err = r.SubmitTx(ctx, tx, keyOf(0), w.payment(0, 0))
	expect.OK(t, err)
	var waiting sync.WaitGroup
	for i := range 8 {
		waiting.Go(func() { w.submit(r, 1+i, 0) }) // which fails if it has to wait for its whole time
	}
	w.until("a submission waits", func() bool { return pgtest.Exec(w.url, `SELECT 1 / count(*) FROM pg_locks WHERE NOT granted`) == nil })
	w.submit(r, 20, 1)
	expect.OK(t, tx.Commit(ctx))
	waiting.Wait()
}

func TestEntriesOfAChainThatNoReplicaHasAreReported(t *testing.T) {
	w := newWorld(t)
	r := w.startSending(w.url, 1)
	expect.OK(t, r.Pause("dev"))
	w.submit(r, 0, 0)
	expect.OK(t, r.Close(t.Context()))
	w.chain = "renamed"
	status := w.start(w.url, 1).Status()[0]
	expect.Equal(t, "the chain, and its queued entries", fmt.Sprintln(status.Chain, status.Queued), "dev 1\n")
	expect.Says(t, status.Problem, "no running replica has a chain of that name")
}
