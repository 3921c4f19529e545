package postgres_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

func TestARestoredDatabaseDoesNotPayAgain(t *testing.T) {
	w := newWorld(t)
	w.nodes.MineEvery(100 * time.Millisecond)
	r := w.startSending(w.url, 1)
	expect.OK(t, r.Pause("dev"))
	w.submit(r, 0, 0)
	w.backUp()
	expect.OK(t, r.Resume("dev"))
	w.expectPaidOnce(r, 0)

	w.restore("")
	w.submit(r, 1, 0)
	w.reaches(r, 0, func(e outbox.Entry) bool { return e.Held })
	w.expectPaidOnce(r, 1)
	expect.Equal(t, "what the restored entry has paid", w.balance(0), 1)
}

func (w *world) backUp() {
	expect.OK(w, pgtest.Exec(w.url, `CREATE TABLE old_entries AS TABLE rpcrotor.entries; CREATE TABLE old_accounts AS TABLE rpcrotor.accounts`))
}

// restore leaves the replicas running, with their leases as they were in the backup, as a quick failover does.
func (w *world) restore(more string) {
	expect.OK(w, pgtest.Exec(w.url, `
		DELETE FROM rpcrotor.accounts; INSERT INTO rpcrotor.accounts TABLE old_accounts;
		UPDATE rpcrotor.accounts SET expires_at = now() + interval '8s';
		DELETE FROM rpcrotor.entries; INSERT INTO rpcrotor.entries TABLE old_entries;`+more))
}

func TestARestoreDoesNotLetAnotherAccountOfAPoolPayAgain(t *testing.T) {
	for name, c := range map[string]struct {
		moved      bool // the entry goes to the other account after the backup, and is sent by that
		leasesLost bool
	}{
		"the other account keeps its lease": {}, "the entry had moved": {moved: true}, "it had moved, and both leases are lost": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			cfg := w.config(2, new(atomic.Int64))
			first, second := cfg.Accounts[0], cfg.Accounts[1]
			cfg.Pools = map[string][]common.Address{"payers": {second.Address, first.Address}}
			var backedUp, restored atomic.Bool
			cfg.Accounts[0].Signer = func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
				if !backedUp.Swap(true) {
					w.backUp()
				}
				if c.moved && !restored.Load() {
					return nil, errors.New("not now")
				}
				return first.Signer(from, tx)
			}
			r := w.open(w.url, cfg)
			w.until("both accounts have a sender", func() bool { return r.holders()[""] == 0 })
			e, err := r.Submit(keyOf(0), outbox.Intent{Chain: "dev", Pool: "payers", To: recipient(0), Value: common.Big1})
			expect.OK(t, err)
			expect.Equal(t, "the account that it starts at", e.From, first.Address)
			w.reaches(r, 0, pending)

			restored.Store(true)
			w.restore(map[bool]string{true: `UPDATE rpcrotor.accounts SET expires_at = now()`}[c.leasesLost])
			waitedAt := map[common.Address]bool{}
			w.reaches(r, 0, func(e outbox.Entry) bool {
				if strings.Contains(e.Reason, "does not know") {
					waitedAt[e.From] = true
				}
				return len(waitedAt) == 2 || len(w.nodes.Endpoints[0].Writes()) > 1
			})
			w.nodes.MineEvery(100 * time.Millisecond)
			w.reaches(r, 0, func(e outbox.Entry) bool { return e.Held || e.State == outbox.Mined })
			expect.Equal(t, "what it has paid", w.balance(0), 1)
		})
	}
}
