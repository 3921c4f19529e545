package outbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func isFinal(e outbox.Entry) bool { return e.Final }

// finalizedIs has the node answer for another block when it is asked for the finalized one.
func finalizedIs(block func() string) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			request = bytes.ReplaceAll(request, []byte("finalized"), []byte(block()))
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(request)), int64(len(request))
			next.ServeHTTP(w, r)
		})
	})
}

// On Cosmos chains the newest block is final while its receipts are not yet indexed, and reth prunes them.
func TestFalseRefusalsAndAPrunedIndexStillEndAsMined(t *testing.T) {
	r := newRig(t, usual())
	r.setAll(providertest.ForwardThenRefuse(), providertest.PruneIndex(), finalizedIs(func() string { return "latest" }))
	r.nodes.MineEvery(50 * time.Millisecond)
	urgent, failing := payment(0), payment(1)
	urgent.Expiry = time.Now().Add(time.Minute)
	failing.To, failing.Data, failing.Gas = common.Address{19: 9}, []byte{1}, 300_000
	for i, intent := range []outbox.Intent{urgent, failing, payment(2)} {
		r.submit(i, intent)
	}
	for i, want := range []outbox.State{outbox.Mined, outbox.Reverted, outbox.Mined} {
		expect.Equal(t, keyOf(i), r.until(i, isFinal).State, want)
	}
	expectPaidOnce(t, r.nodes, 0)
	expectPaidOnce(t, r.nodes, 2)
}

func TestOneBalancedURLPaysEachEntryOnce(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, nodes: providertest.New(t, 3)}
	front, lagging := r.nodes.Endpoints[0], r.nodes.Endpoints[2]
	front.Set(finalizedIs(func() string { return "latest" }), providertest.LoadBalance(*seed, r.nodes.Endpoints[1:]...))
	lagging.Set(providertest.Lag())
	r.nodes.MineEvery(50 * time.Millisecond)
	r.Outbox = open(t, tempFile(t), connect(t, ledgerconn.ChainConfig{URLs: []string{front.URL}}), usual())
	const n = 60
	fill(t, r.Outbox, 0, n, 1)
	for i := range n {
		expect.Equal(t, keyOf(i), r.until(i, isFinal).State, outbox.Mined)
		expectPaidOnce(t, r.nodes, i)
		if i%20 == 0 {
			lagging.Heal()
			lagging.Set(providertest.Lag())
		}
	}
}

// geth keeps 128 states, and a rollup's finalized block is further back.
func TestAReplacementIsProvedWithoutAnArchiveAfterADowntime(t *testing.T) {
	r := newRig(t, usual())
	r.setAll(providertest.Isolate())
	r.submit(0, payment(0))
	r.reaches(0, outbox.Pending)
	expect.OK(t, r.Close(t.Context()))
	expect.OK(t, r.nodes.Truth.SendTransaction(t.Context(), payer.Transfer(0, recipient(9), common.Big1)))
	for range 200 {
		r.nodes.Mine()
	}
	r.setAll(providertest.PruneIndex(), finalizedIs(func() string { return "0x20" }))
	r.restart(usual())
	expect.Equal(t, "state", r.until(0, isFinal).State, outbox.Replaced)

	expect.OK(t, r.Retry(keyOf(0)))
	r.nodes.MineEvery(50 * time.Millisecond)
	r.reaches(0, outbox.Mined)
	expectPaidOnce(t, r.nodes, 0)
}

func TestARestoredBackupPaysNothingAgain(t *testing.T) {
	r := newRig(t, usual())
	r.setAll(providertest.Down())
	fill(t, r.Outbox, 0, 3, 1)
	expect.OK(t, r.Close(t.Context()))
	backup, err := os.ReadFile(r.path)
	expect.OK(t, err)
	r.restart(usual())
	expect.OK(t, r.Cancel(keyOf(2)))
	r.setAll()
	r.nodes.MineEvery(50 * time.Millisecond)
	paid := r.reaches(1, outbox.Mined)
	expect.OK(t, r.Close(t.Context()))

	expect.OK(t, os.WriteFile(r.path, backup, 0o600))
	r.restart(usual())
	r.reaches(2, outbox.Mined)
	held, err := r.Get(keyOf(1))
	expect.OK(t, err)
	expect.Says(t, errors.New(held.Reason), "backup", paid.Hash.Hex())
	expect.Equal(t, "entries held", r.Status()[0].Held, 2)
	expect.Says(t, r.Retry(keyOf(1)), "resolve it")
	expect.OK(t, r.Resolve(keyOf(1), true))
	expect.Equal(t, "the hash of the entry, once resolved", r.reaches(1, outbox.Mined).Hash, paid.Hash)
	for i := range 3 {
		expectPaidOnce(t, r.nodes, i)
	}
}

func TestAnEmptyWalletWaitsForATopUp(t *testing.T) {
	key := crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("hot wallet")))
	hot := providertest.Account{Address: crypto.PubkeyToAddress(key.PublicKey), Key: key}
	cfg := usual()
	cfg.Accounts = []ledgerconn.Account{{Address: hot.Address, Signer: hot.Sign}}
	r := newRig(t, cfg)
	r.nodes.MineEvery(50 * time.Millisecond)
	intent := payment(0)
	intent.From = hot.Address
	r.submit(0, intent)
	r.until(0, func(e outbox.Entry) bool { return strings.Contains(e.Reason, "top-up") })
	expect.Says(t, r.Status()[0].Stalled[hot.Address], "too little money")
	expect.OK(t, r.nodes.Truth.SendTransaction(t.Context(), payer.Transfer(0, hot.Address, big.NewInt(1e18))))
	r.reaches(0, outbox.Mined)
}

func TestDataForAnAddressWithoutCodeIsRefusedUnlessGasIsGiven(t *testing.T) {
	r := newRig(t, usual())
	r.nodes.MineEvery(50 * time.Millisecond)
	for i, gas := range []uint64{0, 500_000} {
		intent := payment(i)
		intent.Data, intent.Gas = []byte("memo"), gas
		r.submit(i, intent)
	}
	expect.Says(t, errors.New(r.reaches(0, outbox.Rejected).Reason), "no contract at")
	r.reaches(1, outbox.Mined)
}

func TestAnEndpointThatSwallowsSendsIsLeft(t *testing.T) {
	r := newRig(t, usual())
	faults := [][]providertest.Fault{{providertest.Isolate()}, nil}
	r.nodes.Endpoints[0].Set(faults[0]...)
	r.nodes.MineEvery(50 * time.Millisecond)
	chain, _ := r.conn.Chain("dev")
	i := 0
	for ; chain.Provider.Status().Endpoints[0].WriteProblem == "" && i < 5; i++ {
		r.submit(i, payment(i))
		r.reaches(i, outbox.Mined)
	}
	var firstTaker atomic.Int64 // counted from 1
	for number, e := range r.nodes.Endpoints {
		noting := providertest.RefuseSends(func(tx *types.Transaction) string {
			if *tx.To() == recipient(i) {
				firstTaker.CompareAndSwap(0, int64(number+1))
			}
			return ""
		})
		e.Set(append(faults[number], noting)...)
	}
	r.submit(i, payment(i))
	r.reaches(i, outbox.Mined)
	expect.Says(t, errors.New(chain.Provider.Status().Endpoints[0].WriteProblem), "reached no other endpoint")
	expect.Equal(t, "the endpoint that the next entry was sent to", firstTaker.Load(), 2)
}

func TestAFeeIsRaisedThroughARelay(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, nodes: providertest.New(t, 2)}
	public, relay := r.nodes.Endpoints[0], r.nodes.Endpoints[1]
	relay.Set(providertest.Isolate())
	r.nodes.MineEvery(50 * time.Millisecond)
	cfg := usual()
	cfg.Resend, cfg.Raise = outbox.NeverResend, outbox.RaiseAfter(500*time.Millisecond)
	conn := connect(t, ledgerconn.ChainConfig{URLs: []string{public.URL}, Endpoints: []provider.Endpoint{{URL: relay.URL, WriteOnly: true}}})
	r.Outbox = open(t, tempFile(t), conn, cfg)
	r.submit(0, payment(0))
	r.until(0, func(e outbox.Entry) bool { return len(e.Transactions) > 2 })
	relay.Heal()
	r.reaches(0, outbox.Mined)
	expect.Equal(t, "sends at the public endpoint", len(public.Writes()), 0)
}

func TestAHungSignerStopsNeitherOtherAccountsNorClose(t *testing.T) {
	var asked atomic.Bool
	release := make(chan struct{})
	defer close(release)
	cfg, stuck := usual(), payment(0)
	stuck.From = crypto.PubkeyToAddress(crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Append(nil, "rpcrotor test account 1"))).PublicKey)
	cfg.Accounts = append(cfg.Accounts, ledgerconn.Account{Address: stuck.From, Signer: func(common.Address, *types.Transaction) (*types.Transaction, error) {
		asked.Store(true)
		<-release
		return nil, errors.New("gone")
	}})
	r := newRig(t, cfg)
	r.nodes.MineEvery(50 * time.Millisecond)
	r.submit(0, stuck)
	r.until(0, func(outbox.Entry) bool { return asked.Load() })
	fill(t, r.Outbox, 1, 40, 1)
	r.reaches(40, outbox.Mined)
	r.until(0, func(outbox.Entry) bool { return r.Status()[0].Stalled[stuck.From] != nil })
	expect.Says(t, r.Status()[0].Problem, "signer is not answering")
	expect.OK(t, r.Close(context.Background())) // the signer is released only after this
	expect.OK(t, r.conn.Close(context.Background()))
}

func TestSignedEntriesOfManyAccountsAreRelayed(t *testing.T) {
	cfg := usual()
	cfg.Accounts = nil
	r := newRig(t, cfg)
	r.nodes.MineEvery(20 * time.Millisecond)
	for round := range 2 { // the second finds each account's sender gone
		for i, from := range r.nodes.Accounts {
			n := 10*round + i
			_, err := r.SubmitSigned(keyOf(n), "dev", from.Transfer(uint64(round), recipient(n), big.NewInt(int64(n+1))))
			expect.OK(t, err)
		}
		for i := range r.nodes.Accounts {
			r.until(10*round+i, isFinal)
			expectPaidOnce(t, r.nodes, 10*round+i)
		}
	}
}
