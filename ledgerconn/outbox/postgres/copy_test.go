package postgres_test

import (
	"fmt"
	"iter"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
)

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
	data := expect.Gunzip(t, "../testdata/v1-states.db.gz")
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
	w.chain = "other"
	box := w.open(w.url, outbox.Config{Resend: outbox.NeverResend, Raise: outbox.NeverRaise, Keep: 100 * 365 * 24 * time.Hour})
	expect.Equal(t, "the entries in the database", fmt.Sprint(describe(box.Entries())), fmt.Sprint(before))
}

func TestACopyThatIsCutShortGoesOnOnlyIntoItsOwnDatabase(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	path, cfg := filepath.Join(t.TempDir(), "agent.db"), w.config(1, new(atomic.Int64))
	box, err := outbox.Open(path, w.conn(), cfg)
	expect.OK(t, err)
	expect.OK(t, box.Pause("dev"))
	w.submit(replica{Outbox: &postgres.Outbox{Outbox: box}}, 0, 0)
	expect.OK(t, box.Close(ctx))
	expect.OK(t, w.start(w.url, 0).Close(ctx))
	expect.OK(t, pgtest.Exec(w.url, `
		CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'at the commit'; END $$;
		CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON rpcrotor.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`))

	expect.Says(t, postgres.Copy(ctx, path, w.url), "at the commit")
	_, err = outbox.Open(path, w.conn(), cfg)
	expect.Is(t, err, outbox.ErrCopied)
	expect.Says(t, postgres.Copy(ctx, path, w.server.Database(t)), "another database")
	expect.OK(t, pgtest.Exec(w.url, `DROP FUNCTION fail CASCADE`))
	expect.OK(t, postgres.Copy(ctx, path, w.url))
	_, err = w.start(w.url, 1).Get(keyOf(0))
	expect.OK(t, err)
}
