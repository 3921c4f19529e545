package outbox_test

import (
	"context"
	"fmt"
	"math/big"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// payer is the first account of every providertest chain.
var (
	payerKey = crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("rpcrotor test account 0")))
	payer    = providertest.Account{Address: crypto.PubkeyToAddress(payerKey.PublicKey), Key: payerKey}
)

func recipient(i int) common.Address { return common.BigToAddress(big.NewInt(int64(0x10000 + i))) }
func keyOf(i int) string             { return fmt.Sprint("payment ", i) }

func payment(i int) outbox.Intent {
	return outbox.Intent{Chain: "dev", From: payer.Address, To: recipient(i), Value: big.NewInt(int64(i + 1))}
}

func usual() outbox.Config {
	return outbox.Config{
		Accounts: []ledgerconn.Account{{Address: payer.Address, Signer: payer.Sign}}, Resend: outbox.ResendSameBytes, Raise: outbox.NeverRaise, Rate: 1000,
	}
}

func connect(t testing.TB, chain ledgerconn.ChainConfig) *ledgerconn.Conn {
	chain.RetryTimeout = 20 * time.Millisecond
	conn, err := ledgerconn.Open(context.Background(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": chain}})
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

func refuse(context.Context, string, string) (net.Conn, error) { return nil, fakenode.ErrRefused }

var offlineChain = ledgerconn.ChainConfig{URLs: []string{"http://node.test"}, Options: []provider.Option{provider.WithDialer(refuse)}}

func offline(t testing.TB) *ledgerconn.Conn { return connect(t, offlineChain) }

func open(t testing.TB, path string, conn *ledgerconn.Conn, cfg outbox.Config) *outbox.Outbox {
	t.Helper()
	box, err := outbox.Open(path, conn, cfg)
	expect.OK(t, err)
	t.Cleanup(func() { _ = box.Close(t.Context()) })
	return box
}

func tempFile(t testing.TB) string { return filepath.Join(t.TempDir(), "outbox.db") }

// rig is an outbox on real nodes.
type rig struct {
	*outbox.Outbox
	t     *testing.T
	nodes *providertest.Chain
	conn  *ledgerconn.Conn
	path  string
}

func newRig(t *testing.T, cfg outbox.Config) *rig {
	t.Parallel()
	r := &rig{t: t, nodes: providertest.New(t, 2), path: tempFile(t)}
	r.restart(cfg)
	return r
}

func (r *rig) restart(cfg outbox.Config) {
	if r.Outbox != nil {
		expect.OK(r.t, r.Close(r.t.Context()))
	}
	r.conn = connect(r.t, ledgerconn.ChainConfig{URLs: []string{r.nodes.URLs()}})
	r.Outbox = open(r.t, r.path, r.conn, cfg)
}

func (r *rig) setAll(faults ...providertest.Fault) {
	for _, e := range r.nodes.Endpoints {
		e.Set(faults...)
	}
}

func (r *rig) submit(i int, intent outbox.Intent) {
	r.t.Helper()
	_, err := r.Submit(keyOf(i), intent)
	expect.OK(r.t, err)
}

// patience bounds a wait. One for finality can take over a minute, as that is read only every 30 s.
const patience = 3 * time.Minute

// until returns the entry once it is as wanted. Real nodes run on the real clock.
func (r *rig) until(i int, wanted func(outbox.Entry) bool) outbox.Entry {
	r.t.Helper()
	for limit := time.Now().Add(patience); ; <-time.After(2 * time.Millisecond) {
		e, err := r.Get(keyOf(i))
		expect.OK(r.t, err)
		if wanted(e) {
			return e
		} else if time.Now().After(limit) {
			r.t.Fatalf("entry %d stays %s (%s); status %v", i, e.State, e.Reason, r.Status())
		}
	}
}

func (r *rig) reaches(i int, state outbox.State) outbox.Entry {
	r.t.Helper()
	return r.until(i, func(e outbox.Entry) bool { return e.State == state })
}

// untilCancellationIsPooled waits until the next block would cancel the entry. A send
// is counted before it leaves, so the entry alone does not show that a node has it.
func (r *rig) untilCancellationIsPooled(i int) {
	r.t.Helper()
	r.until(i, func(e outbox.Entry) bool {
		return slices.ContainsFunc(r.nodes.Pending(), func(tx *types.Transaction) bool {
			return *tx.To() == e.From && tx.Nonce() == e.Transactions[0].Nonce()
		})
	})
}

func (r *rig) bodies() int {
	return len(r.nodes.Endpoints[0].Writes()) + len(r.nodes.Endpoints[1].Writes())
}

func expectPaidOnce(t *testing.T, nodes *providertest.Chain, i int) {
	t.Helper()
	balance, err := nodes.Truth.BalanceAt(t.Context(), recipient(i), nil)
	expect.OK(t, err)
	expect.Equal(t, keyOf(i), balance.Int64(), int64(i+1))
}
