package outbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// onSends answers sends in the node's place.
func onSends(status int, body string) providertest.Fault {
	return answering("eth_send", false, status, body)
}

func TestAKeyStandsForOnePayment(t *testing.T) {
	r := newRig(t, usual())
	var twins sync.WaitGroup
	for range 20 {
		twins.Go(func() {
			_, err := r.Submit(keyOf(0), payment(0))
			expect.Equal(t, "error", err, nil)
		})
	}
	twins.Wait()
	r.reaches(0, outbox.Pending)
	e, err := r.Submit(keyOf(0), payment(0))
	expect.OK(t, err)
	expect.Equal(t, "a repeat in flight", e.State, outbox.Pending)
	_, err = r.Submit(keyOf(0), payment(1))
	conflict, _ := errors.AsType[*outbox.ConflictError](err)
	expect.Equal(t, "what the key stands for", conflict.Saved.To, recipient(0))

	r.restart(usual())
	block := r.nodes.Mine()
	e, err = r.Wait(t.Context(), keyOf(0))
	expect.OK(t, err)
	again, err := r.Submit(keyOf(0), payment(0))
	expect.OK(t, err)
	expect.Equal(t, "a repeat afterwards", again.State == outbox.Mined && again.Block == block && again.Hash == e.Hash, true)
	expect.Equal(t, "bodies", r.bodies(), 1)
}

func TestOfflineEntriesQueueExpireAndAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		cfg := usual()
		cfg.Keep, cfg.MaxQueued, cfg.Logger = 10*time.Minute, 2, zerolog.New(zerolog.SyncWriter(&log))
		start, conn := time.Now(), offline(t)
		box := open(t, tempFile(t), conn, cfg)
		urgent := payment(1)
		urgent.Expiry = start.Add(time.Minute)
		for i, intent := range []outbox.Intent{payment(0), urgent} {
			_, err := box.Submit(keyOf(i), intent)
			expect.OK(t, err)
		}
		_, err := box.Submit(keyOf(2), payment(2))
		expect.Is(t, err, outbox.ErrFull)

		e, err := box.Wait(t.Context(), keyOf(1))
		expect.OK(t, err)
		expect.Equal(t, "state", e.State, outbox.Expired)
		expect.Between(t, "time", time.Since(start), time.Minute, time.Minute+time.Second)
		s := box.Status()[0]
		expect.Equal(t, "status", s.Queued == 1 && s.Outage.Cause == rotation.CauseRemote && s.Outage.Since.Equal(start), true)

		e, _ = box.Get(keyOf(0))
		expect.Says(t, errors.New(e.Reason), "offline since")

		<-time.After(11 * time.Minute)
		_, err = box.Get(keyOf(1))
		expect.Is(t, err, outbox.ErrUnknownKey)
		expect.OK(t, box.Close(t.Context()))
		expect.Equal(t, "outage lines", strings.Count(log.String(), `"cause":"remote","queued":`), 1)
		_, err = box.Submit(keyOf(3), payment(3))
		expect.Is(t, err, outbox.ErrClosed)
	})
}

func TestWrongChainBesideADeadEndpointIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := fakenode.NewNetwork(t, 2)
		nodes.Break(0, fakenode.ErrRefused)
		conn := connect(t, ledgerconn.ChainConfig{URLs: []string{nodes.URLs()}, ChainID: 8453, Options: []provider.Option{provider.WithDialer(nodes.Dial)}})
		box := open(t, tempFile(t), conn, usual())
		_, err := box.Submit(keyOf(0), payment(0))
		expect.OK(t, err)
		<-time.After(5 * time.Second)
		e, err := box.Get(keyOf(0))
		expect.OK(t, err)
		expect.Says(t, errors.New(e.Reason), "b.test#2 set aside", "it serves chain 1337, not 8453")
	})
}

func TestBadSettingsAndIntentsAreNamed(t *testing.T) {
	conn := offline(t)
	for want, edit := range map[string]func(*outbox.Config){
		"Resend policy": func(c *outbox.Config) { c.Resend = nil },
		"Raise policy":  func(c *outbox.Config) { c.Raise = nil },
		"Keep":          func(c *outbox.Config) { c.Keep = -1 },
	} {
		cfg := usual()
		edit(&cfg)
		_, err := outbox.Open(tempFile(t), conn, cfg)
		expect.Says(t, err, want)
	}
	box := open(t, tempFile(t), conn, usual())
	for want, edit := range map[string]func(*outbox.Intent){
		"no chain":     func(i *outbox.Intent) { i.Chain = "other" },
		"Accounts":     func(i *outbox.Intent) { i.From = recipient(0) },
		"zero address": func(i *outbox.Intent) { i.To = common.Address{} },
		"negative":     func(i *outbox.Intent) { i.Value = big.NewInt(-1) },
		"2 MiB":        func(i *outbox.Intent) { i.Data = make([]byte, 2<<20+1) },
	} {
		intent := payment(0)
		edit(&intent)
		_, err := box.Submit("key", intent)
		expect.Says(t, err, want)
	}
	for _, key := range []string{"", "a\x1b[0m", "\xff", strings.Repeat("k", 257)} {
		_, err := box.Submit(key, payment(0))
		expect.Says(t, err, "printable")
	}
}

func TestAThrottledEntryIsKeptAndARefusalBlocksNobody(t *testing.T) {
	r := newRig(t, usual())
	r.nodes.MineEvery(50 * time.Millisecond)
	r.setAll(onSends(http.StatusTooManyRequests, "slow down"))
	tooMuch := payment(1)
	tooMuch.Value = new(big.Int).Lsh(common.Big1, 200)
	for i, intent := range []outbox.Intent{payment(0), tooMuch, payment(2)} {
		r.submit(i, intent)
	}
	e := r.until(0, func(e outbox.Entry) bool { return strings.Contains(e.Reason, "rate_limit") })
	expect.Equal(t, "it is in doubt, with the refused bytes", e.State == outbox.InDoubt && len(e.Transactions) == 1, true)

	r.setAll()
	expect.Equal(t, "nonce of the third", r.reaches(2, outbox.Mined).Transactions[0].Nonce(), 1)
	expect.Says(t, errors.New(r.reaches(1, outbox.Rejected).Reason), "insufficient funds")
	expectPaidOnce(t, r.nodes, 0)
}

func TestUnderNeverResendDoubtStaysParkedAndKeepsItsNonce(t *testing.T) {
	cfg := usual()
	cfg.Resend = outbox.NeverResend
	r := newRig(t, cfg)
	r.nodes.MineEvery(50 * time.Millisecond)
	r.setAll(onSends(http.StatusBadGateway, ""))
	first := payment(0)
	first.Expiry = time.Now().Add(4 * time.Second) // which passes after its first send
	r.submit(0, first)
	r.submit(1, payment(1))
	r.until(0, func(e outbox.Entry) bool { return strings.Contains(e.Reason, "policy") })
	r.setAll()
	r.restart(cfg)

	chain, _ := r.conn.Chain("dev")
	direct, err := chain.Ledger.Send(t.Context(), cfg.Accounts[0], ledgerconn.Tx{To: recipient(7), Value: big.NewInt(8)})
	expect.OK(t, err)
	expect.Equal(t, "nonce of a direct send", direct.Tx().Nonce(), 1)
	r.until(1, func(e outbox.Entry) bool {
		return strings.Contains(e.Reason, "in doubt") && time.Now().After(first.Expiry)
	})
	expect.Equal(t, "bodies", r.bodies(), 2)

	expect.OK(t, r.Resend(keyOf(0)))
	r.reaches(1, outbox.Mined)
	for _, i := range []int{0, 1, 7} {
		expectPaidOnce(t, r.nodes, i)
	}
	expect.Equal(t, "bodies", r.bodies(), 4)
}

func TestReplacedWaitsForAFinalBlock(t *testing.T) {
	r := newRig(t, usual())
	r.setAll(providertest.Isolate())
	r.submit(0, payment(0))
	r.reaches(0, outbox.Pending)
	expect.OK(t, r.nodes.Truth.SendTransaction(t.Context(), payer.Transfer(0, recipient(9), common.Big1)))
	r.nodes.Mine()
	e := r.until(0, func(e outbox.Entry) bool { return strings.Contains(e.Reason, "final block") })
	expect.Equal(t, "ended", e.State.Ended(), false)
	r.nodes.MineEvery(10 * time.Millisecond)
	expect.Equal(t, "final", r.reaches(0, outbox.Replaced).Final, true)
}

func TestAReorgPutsItBack(t *testing.T) {
	r := newRig(t, usual())
	reverting, err := payer.Sign(payer.Address, types.NewTx(&types.LegacyTx{Gas: 500_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("5f5ffd")}))
	expect.OK(t, err)
	_, err = r.SubmitSigned(keyOf(0), "dev", reverting)
	expect.OK(t, err)
	r.submit(1, payment(1))
	r.reaches(1, outbox.Pending)
	r.nodes.Mine()
	r.reaches(0, outbox.Reverted)
	before := r.reaches(1, outbox.Mined)

	expect.OK(t, r.nodes.Reorg(1))
	r.nodes.DropPending()
	r.until(1, func(e outbox.Entry) bool { return !e.State.Ended() })
	r.nodes.MineEvery(20 * time.Millisecond)
	after := r.until(1, func(e outbox.Entry) bool { return e.Final })
	expect.Equal(t, "the same bytes, in another block", after.State == outbox.Mined && after.Hash == before.Hash && after.BlockHash != before.BlockHash, true)
	expectPaidOnce(t, r.nodes, 1)
}

func TestAStuckFeeIsRaisedOnlyByPolicy(t *testing.T) {
	r := newRig(t, usual())
	r.submit(0, payment(0))
	r.until(0, func(e outbox.Entry) bool {
		return e.State == outbox.Pending && time.Since(e.SentAt) > 1500*time.Millisecond
	})
	expect.Equal(t, "bodies", r.bodies(), 1)

	cfg := usual()
	cfg.Raise = outbox.RaiseAfter(time.Second)
	r.restart(cfg)
	r.until(0, func(e outbox.Entry) bool { return len(e.Transactions) > 1 })
	r.nodes.MineEvery(50 * time.Millisecond)
	e := r.reaches(0, outbox.Mined)
	expect.Equal(t, "the raised one", e.Transactions[1].Nonce() == 0 && e.Transactions[1].GasFeeCapCmp(e.Transactions[0]) > 0, true)
	expectPaidOnce(t, r.nodes, 0)
}

func TestCloseLetsASavedSendFinish(t *testing.T) {
	r := newRig(t, usual())
	r.setAll(providertest.Slow(100 * time.Millisecond))
	r.submit(0, payment(0))
	r.until(0, func(e outbox.Entry) bool { return e.State != outbox.Queued })
	expect.OK(t, r.Close(context.Background()))
	for e, err := range outbox.Read(r.path) {
		expect.OK(t, err)
		expect.Equal(t, "state", e.State, outbox.Pending)
	}
}

// answering gives a body in place of the node's reply to a method, after the node has run it if run is set.
func answering(method string, run bool, status int, body string) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			if r.Body = io.NopCloser(bytes.NewReader(request)); !bytes.Contains(request, []byte(method)) {
				next.ServeHTTP(w, r)
				return
			} else if run {
				next.ServeHTTP(httptest.NewRecorder(), r)
			}
			http.Error(w, body, status)
		})
	})
}

func TestOnlyAVerdictOnTheEntryRejectsIt(t *testing.T) {
	r := newRig(t, usual())
	r.nodes.MineEvery(50 * time.Millisecond)
	for i, method := range []string{"eth_getTransactionCount", "eth_estimateGas"} {
		r.setAll(answering(method, false, 200, `{"id":null,"error":{"code":-32000,"message":"leveldb: closed"}}`))
		r.submit(i, payment(i))
		expect.Equal(t, "state", r.until(i, func(e outbox.Entry) bool { return e.Reason != "" }).State, outbox.Queued)
		r.setAll()
		r.reaches(i, outbox.Mined)
	}
}

func TestARefusalThatWasFalseDoesNotPayTwice(t *testing.T) {
	r := newRig(t, usual())
	r.nodes.MineEvery(50 * time.Millisecond)
	r.setAll(answering("eth_send", true, http.StatusTooManyRequests, "slow down"))
	r.submit(0, payment(0))
	r.reaches(0, outbox.Mined)
	r.setAll()
	r.submit(1, payment(1))
	expect.Equal(t, "the next nonce", r.reaches(1, outbox.Mined).Transactions[0].Nonce(), 1)
	expectPaidOnce(t, r.nodes, 0)
}

func TestSignedEntriesNeitherEvictNorWedgeIntents(t *testing.T) {
	r := newRig(t, usual())
	tooMuch := payment(1)
	tooMuch.Value = new(big.Int).Lsh(common.Big1, 200)
	_, err := r.SubmitSigned(keyOf(0), "dev", payer.Transfer(1, recipient(0), big.NewInt(1))) // behind a gap
	expect.OK(t, err)
	r.submit(1, tooMuch)
	r.submit(2, payment(2))
	r.reaches(2, outbox.Pending)
	_, err = r.SubmitSigned(keyOf(3), "dev", payer.Transfer(0, recipient(2), big.NewInt(3)))
	expect.OK(t, err)
	expect.Says(t, errors.New(r.reaches(3, outbox.Rejected).Reason), "its nonce is that of")
	r.nodes.Mine()
	r.reaches(0, outbox.Mined)
	expectPaidOnce(t, r.nodes, 2)
}

func TestAnEntryInDoubtThatIsRefusedOrCancelledFreesItsAccount(t *testing.T) {
	for _, refused := range []bool{true, false} {
		t.Run(fmt.Sprint("refused ", refused), func(t *testing.T) {
			cfg, first := usual(), payment(0)
			if first.Gas = 20_000; !refused {
				cfg.Resend, first.Gas = outbox.NeverResend, 0
			}
			r := newRig(t, cfg)
			r.nodes.MineEvery(20 * time.Millisecond)
			r.setAll(onSends(http.StatusBadGateway, ""))
			r.submit(0, first)
			r.reaches(0, outbox.InDoubt) // or the others would leave in its batch
			r.submit(1, payment(1))
			r.submit(2, payment(2))
			r.until(1, func(e outbox.Entry) bool { return strings.Contains(e.Reason, "in doubt") })
			expect.OK(t, r.Cancel(keyOf(2)))
			if r.setAll(); !refused {
				expect.OK(t, r.Cancel(keyOf(0)))
			}
			r.reaches(0, outbox.Replaced)
			r.reaches(1, outbox.Mined)
			r.reaches(2, outbox.Rejected)
			balance, err := r.nodes.Truth.BalanceAt(t.Context(), recipient(0), nil)
			expect.OK(t, err)
			expect.Equal(t, "what the first paid", balance.Int64(), 0)
		})
	}
}

// go-ethereum keeps the hash and sender of a Transaction that is decoded into again.
func TestCallerMayReuseItsTransaction(t *testing.T) {
	box, tx := open(t, tempFile(t), offline(t), usual()), new(types.Transaction)
	for i := range 2 {
		key := crypto.ToECDSAUnsafe(crypto.Keccak256([]byte{byte(i)}))
		raw, _ := providertest.Account{Key: key}.Transfer(0, recipient(i), big.NewInt(1)).MarshalBinary()
		expect.OK(t, tx.UnmarshalBinary(raw))
		for range 2 { // a repeat is no conflict
			e, err := box.SubmitSigned(keyOf(i), "dev", tx)
			expect.OK(t, err)
			expect.Equal(t, "sender", e.From, crypto.PubkeyToAddress(key.PublicKey))
		}
	}
}

func TestEntriesAreNotPaidOnAnotherChainOfTheSameName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, path := fakenode.NewNetwork(t, 1), tempFile(t)
		var e outbox.Entry
		for _, id := range []uint64{1337, 1} {
			nodes.Nodes[0].Chain.Store(id)
			box := open(t, path, connect(t, ledgerconn.ChainConfig{URLs: []string{nodes.URLs()}, Options: []provider.Option{provider.WithDialer(nodes.Dial)}}), usual())
			_, err := box.Submit(keyOf(0), payment(0)) // the scripted node serves too little to send it
			expect.OK(t, err)
			<-time.After(time.Minute)
			e, err = box.Get(keyOf(0))
			expect.OK(t, errors.Join(err, box.Close(t.Context())))
		}
		expect.Says(t, errors.New(e.Reason), "are for chain 1337, and its endpoints serve 1")
	})
}
