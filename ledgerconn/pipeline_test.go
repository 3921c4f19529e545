package ledgerconn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const roundTrip = 60 * time.Millisecond

func payee(i int) common.Address { return common.BigToAddress(big.NewInt(int64(0x10000 + i))) }

// sendAtOnce pays i+1 wei to each payee i, and returns the results of the sends.
func sendAtOnce(ctx context.Context, chain *ledgerconn.Chain, from ledgerconn.Account, count int) ([]*ledgerconn.Pending, []error) {
	pending, errs := make([]*ledgerconn.Pending, count), make([]error, count)
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			pending[i], errs[i] = chain.Ledger.Send(ctx, from, ledgerconn.Tx{To: payee(i), Value: big.NewInt(int64(i + 1))})
		})
	}
	all.Wait()
	return pending, errs
}

// expectPaidAsTold waits for each send that gave a Pending, and checks that exactly those were paid. It returns how many were not.
func expectPaidAsTold(t *testing.T, nodes *providertest.Chain, pending []*ledgerconn.Pending) (refused int) {
	t.Helper()
	for _, p := range pending {
		if p != nil {
			mined(t)(p, nil)
		}
	}
	for i, p := range pending {
		want := int64(i + 1)
		if p == nil {
			want, refused = 0, refused+1
		}
		balance, err := nodes.Truth.BalanceAt(t.Context(), payee(i), nil)
		expect.OK(t, err)
		expect.Equal(t, fmt.Sprint("what payee ", i, " got"), balance.Int64(), want)
	}
	return refused
}

func (s scripted) slowDown() {
	s.on(fakenode.Any, fakenode.After(roundTrip, fakenode.Answer))
	s.on("eth_estimateGas", fakenode.After(roundTrip, fakenode.Result(`"0x5208"`)))
	s.on("eth_getTransactionCount", fakenode.After(roundTrip, func(w http.ResponseWriter, r *fakenode.Request) {
		fakenode.Result(fmt.Sprintf(`"%#x"`, 5+r.Node.Calls(sendRaw)))(w, r)
	}))
	s.on("eth_feeHistory", fakenode.After(roundTrip, feeHistory(10, 1, 2, 9)))
}

func TestConcurrentSendsShareRequestsAndReads(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	pending, errs := sendAtOnce(t.Context(), chain, me, 200)
	expect.OK(t, errors.Join(errs...))
	e := nodes.Endpoints[0]
	expect.Equal(t, "the sends", e.Calls(sendRaw), 200)
	expect.Between(t, "the reads of fees and nonces", e.Calls("eth_feeHistory", "eth_getTransactionCount"), 3, 40)
	nodes.Mine()
	expect.Equal(t, "payments that failed", expectPaidAsTold(t, nodes, pending), 0)
}

func TestARefusalInTheMiddleOfABatchLeavesNoHole(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.MineEvery(50 * time.Millisecond)
	var batched atomic.Int64
	nodes.Endpoints[0].Set(providertest.Slow(20*time.Millisecond), providertest.RefuseSends(func(*types.Transaction) string {
		if n := batched.Add(1); n == 5 || n == 6 {
			return "transaction underpriced"
		}
		return ""
	}))
	pending, _ := sendAtOnce(t.Context(), chain, me, 12)
	expect.Equal(t, "payments that failed", expectPaidAsTold(t, nodes, pending), 2)
}

// The bubble fails if a goroutine is still asleep when it ends.
func TestCloseEndsTheWaitToFillAHole(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.on(sendRaw, func(w http.ResponseWriter, r *fakenode.Request) {
			var refusals []string
			if len(r.Calls) > 2 {
				refusals = append(refusals, fmt.Sprintf(`{"id":%s,"error":{"code":-32000,"message":"transaction underpriced"}}`, r.Calls[1].ID))
				r.Calls = slices.Delete(r.Calls, 1, 2)
			}
			r.Send(w, append(r.Replies(), refusals...))
		})
		// A slow first send makes the next eight leave as one batch.
		var sends errgroup.Group
		senders := append([]ledgerconn.Account{signingIn(t, 20*time.Second)}, slices.Repeat([]ledgerconn.Account{payer}, 8)...)
		for i, from := range senders {
			sends.Go(func() error {
				_, err := s.Ledger.Send(t.Context(), from, ledgerconn.Tx{To: payee(i), Gas: 21000})
				return err
			})
			time.Sleep(time.Second)
		}
		expect.Says(t, sends.Wait(), "underpriced")
		expect.OK(t, s.conn.Close(t.Context()))
	})
}

func TestOneRefusalFailsNoOtherSendAndOverflowsNoQueue(t *testing.T) {
	for _, batchLimit := range []int{10, 1000} {
		nodes, chain, me := onRealNodes(t, 1)
		var (
			sends, behindGap atomic.Int64
			gap              atomic.Uint64
		)
		nodes.Endpoints[0].Set(providertest.Slow(20*time.Millisecond), limitBatches(batchLimit), providertest.RefuseSends(func(tx *types.Transaction) string {
			switch {
			case sends.Add(1) == 20:
				gap.Store(tx.Nonce())
				return "transaction underpriced"
			case tx.Nonce() == gap.Load():
				gap.Store(0)
			case gap.Load() != 0:
				behindGap.Add(1)
			}
			return ""
		}))
		pending, _ := sendAtOnce(t.Context(), chain, me, 200)
		nodes.MineEvery(100 * time.Millisecond)
		expect.Equal(t, "payments that failed", expectPaidAsTold(t, nodes, pending), 1)
		expect.Between(t, "transactions behind the gap, of which geth keeps 64", behindGap.Load(), 0, 64)
	}
}

func limitBatches(limit int) providertest.Fault {
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if bytes.Count(body, []byte(`"method"`)) > limit {
				http.Error(w, "batch too large", http.StatusRequestEntityTooLarge)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
}

func TestARefusalAfterItsCallerHasLeftLeavesNoHole(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.MineEvery(50 * time.Millisecond)
	callers := make([]context.CancelFunc, 12)
	var sends atomic.Int64
	nodes.Endpoints[0].Set(providertest.Slow(20*time.Millisecond), providertest.RefuseSends(func(tx *types.Transaction) string {
		if sends.Add(1) != 6 {
			return ""
		}
		callers[tx.Value().Int64()-1]()
		<-time.After(50 * time.Millisecond)
		return "transaction underpriced"
	}))
	pending, start := make([]*ledgerconn.Pending, len(callers)), make(chan struct{})
	var all sync.WaitGroup
	for i := range callers {
		var ctx context.Context
		ctx, callers[i] = context.WithCancel(t.Context())
		all.Go(func() {
			<-start
			if p, err := chain.Ledger.Send(ctx, me, ledgerconn.Tx{To: payee(i), Value: big.NewInt(int64(i + 1))}); err == nil {
				pending[i] = p
			}
		})
	}
	close(start)
	all.Wait()
	expect.Equal(t, "payments that failed", expectPaidAsTold(t, nodes, pending), 1)
}

func TestSendsOnDifferentRoutesAreEachSignedOnce(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	var signatures atomic.Int64
	counting := ledgerconn.Account{Address: me.Address, Signer: func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
		signatures.Add(1)
		return me.Signer(from, tx)
	}}
	var all sync.WaitGroup
	for i := range 60 {
		all.Go(func() {
			_, err := chain.Ledger.Send(t.Context(), counting, ledgerconn.Tx{To: payee(i), Broadcast: i%2 == 0})
			expect.OK(t, err)
		})
	}
	all.Wait()
	expect.Equal(t, "signatures", signatures.Load(), 60)
}

func TestASignerThatFailsInABatchLeavesNoHole(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	picky := ledgerconn.Account{Address: me.Address, Signer: func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
		if tx.Value().Int64()%5 == 0 {
			return nil, errors.New("not this one")
		}
		return me.Signer(from, tx)
	}}
	pending, _ := sendAtOnce(t.Context(), chain, picky, 30)
	nodes.Mine()
	expect.Equal(t, "payments that failed", expectPaidAsTold(t, nodes, pending), 6)
	expect.Equal(t, "transactions sent", len(nodes.Endpoints[0].Writes()), 24)
}

func TestSendsWaitForRoomOnceAPoolHasShownItsLimit(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	startMining := sync.OnceFunc(func() { nodes.MineEvery(100 * time.Millisecond) })
	nodes.Endpoints[0].Set(providertest.Slow(20*time.Millisecond), providertest.RefuseSends(func(tx *types.Transaction) string {
		if count, _ := nodes.Truth.NonceAt(t.Context(), me.Address, nil); tx.Nonce() >= count+16 {
			startMining()
			return "txpool is full"
		}
		return ""
	}))
	pending, _ := sendAtOnce(t.Context(), chain, me, 80)
	expect.Between(t, "payments that were refused", expectPaidAsTold(t, nodes, pending), 0, 1)
}

func TestADelegatedAccountSendsOnePaymentInEachBlock(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	authorization, err := types.SignSetCode(nodes.Accounts[0].Key, types.SetCodeAuthorization{Address: someone, Nonce: 0})
	expect.OK(t, err)
	delegation := ledgerconn.Tx{To: someone, Authorizations: []types.SetCodeAuthorization{authorization}}
	_, err = chain.Ledger.Send(t.Context(), me, delegation)
	expect.Says(t, err, "must have 1")
	delegation.Authorizations[0], err = types.SignSetCode(nodes.Accounts[0].Key, types.SetCodeAuthorization{Address: someone, Nonce: 1})
	expect.OK(t, err)
	nodes.MineEvery(400 * time.Millisecond)
	first := mined(t)(chain.Ledger.Send(t.Context(), me, delegation))
	expect.Equal(t, "the type of the delegation", first.Type, types.SetCodeTxType)

	conn := openAll(t, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}})
	pending, errs := sendAtOnce(t.Context(), chainOf(t, conn, "dev"), me, 5)
	expect.OK(t, errors.Join(errs...))
	var blocks []uint64
	for _, p := range pending {
		blocks = append(blocks, mined(t)(p, nil).BlockNumber.Uint64())
	}
	expect.Between(t, "the blocks that five payments took", slices.Max(blocks)-slices.Min(blocks)+1, 5, 12)
}

func TestACallerWhoLeavesDoesNotCutItsBatch(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.slowDown()
		s.on(sendRaw, fakenode.After(time.Second, fakenode.Answer))
		var all sync.WaitGroup
		all.Go(func() {
			_, errs := sendAtOnce(t.Context(), s.Chain, payer, 3)
			expect.OK(t, errors.Join(errs...))
		})
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		start := time.Now()
		p, err := s.Ledger.Send(ctx, payer, payment)
		expect.Between(t, "the time of the impatient send", time.Since(start), 0, 500*time.Millisecond)
		expect.Equal(t, "it has a Pending exactly if it may have left", p != nil, provider.OutcomeOf(err) == provider.Unknown)
		all.Wait()
	})
}

func TestALoneSendTakesTwoRoundTripsOrOneWithItsGas(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.slowDown()
		timed := func(tx ledgerconn.Tx) (time.Duration, uint64) {
			<-time.After(3 * time.Second)
			start := time.Now()
			p, err := s.Ledger.Send(t.Context(), payer, tx)
			expect.OK(t, err)
			return time.Since(start), p.Tx().Nonce()
		}
		withGas := payment
		withGas.Gas = 21_000
		timed(payment)
		took, _ := timed(payment)
		expect.Between(t, "the time with an estimate", took, 2*roundTrip, 2*roundTrip+5*time.Millisecond)
		for range 3 {
			took, _ = timed(withGas)
			expect.Equal(t, "the time with its gas", took, roundTrip)
		}

		// A write from outside the Ledger may have used a nonce.
		<-time.After(time.Second)
		expect.OK(t, s.Provider.SendTransaction(t.Context(), providertest.Account{Key: key}.Transfer(10, someone, common.Big1)))
		_, nonce := timed(withGas)
		expect.Equal(t, "the nonce after another write", nonce, 11)
		took, _ = timed(withGas)
		expect.Between(t, "the time on an account that others use too", took, 2*roundTrip, 3*roundTrip)
	})
}
