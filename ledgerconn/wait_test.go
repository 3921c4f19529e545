package ledgerconn_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var hash = common.Hash{1}

func TestPollsFollowTheCappedLinearSchedule(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		var polls []time.Time
		s.on(getReceipt, func(w http.ResponseWriter, r *fakenode.Request) {
			polls = append(polls, time.Now())
			fakenode.Answer(w, r)
		})
		start := time.Now()
		_, err := s.Ledger.Receipt(t.Context(), hash)
		expect.Is(t, err, ledgerconn.ErrNotMined)
		expect.Equal(t, "polls", len(polls), 60)
		for i := 1; i < len(polls); i++ {
			expect.Equal(t, fmt.Sprint("sleep ", i), polls[i].Sub(polls[i-1]), min(time.Duration(i)*3*time.Second, time.Minute))
		}
		expect.Equal(t, "time", time.Since(start), 49*time.Minute+30*time.Second)

		start = time.Now()
		_, err = s.Ledger.Receipt(t.Context(), hash, ledgerconn.RetryTimeout(time.Second), ledgerconn.RetryAttempts(4))
		expect.Says(t, err, "after 4 polls")
		expect.Equal(t, "time with options", time.Since(start), 6*time.Second)

		start = time.Now()
		time.AfterFunc(4*time.Second, func() { s.on(getReceipt, receiptIn(hash, 100, 101)) })
		_, err = s.Ledger.Receipt(t.Context(), hash)
		expect.OK(t, err)
		expect.Equal(t, "no sleep after success", time.Since(start), 9*time.Second)
	})
}

func TestDocumentedWorstCases(t *testing.T) {
	inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.Break(0, fakenode.ErrRefused)
		s.Break(1, fakenode.ErrRefused)
		synctest.Wait()
		start := time.Now()
		_, err := s.Ledger.Balance(t.Context(), someone)
		expect.Equal(t, "a read", time.Since(start), 30*time.Second)
		expect.Equal(t, "its class", detailsOf(t, err).Class, rotation.Connection)

		start = time.Now()
		_, err = s.Ledger.Send(t.Context(), payer, payment)
		expect.Equal(t, "a send", time.Since(start), 30*time.Second)
		expect.Equal(t, "its outcome", provider.OutcomeOf(err), provider.NotSent)

		start = time.Now()
		_, err = s.Ledger.Receipt(t.Context(), hash)
		expect.Is(t, err, ledgerconn.ErrNotMined)
		expect.Equal(t, "a wait", time.Since(start), 79*time.Minute+30*time.Second)
	})
}

func TestByDefaultAReadHasOnlyTheProvidersBudget(t *testing.T) {
	for retries, want := range map[int]int{0: 1, 6: 3} {
		inBubble(t, 1, ledgerconn.ChainConfig{MaxRetries: &retries}, func(t *testing.T, s scripted) {
			s.on("eth_getBalance", fakenode.Body(503, ""))
			_, err := s.Ledger.Balance(t.Context(), someone)
			expect.Is(t, err, ledgerconn.ErrRPC)
			expect.Equal(t, fmt.Sprint("requests with max_retries ", retries), s.Nodes[0].Calls("eth_getBalance"), want)
		})
	}
}

func TestOnlyReadsThatTheProviderGaveUpOnAreRetried(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{ReadAttempts: 2}, func(t *testing.T, s scripted) {
		for method, tc := range map[string]struct {
			reply fakenode.Script
			want  int
		}{
			"eth_getCode":      {fakenode.Body(503, ""), 6},
			"eth_call":         {fakenode.Error(3, "execution reverted"), 1},
			"eth_getStorageAt": {fakenode.Result(`"not a number"`), 1},
			sendRaw:            {nil, 0},
			"vendor_unknown":   {nil, 0},
		} {
			s.on(method, tc.reply)
			expect.Equal(t, "has a code", detailsOf(t, s.Ledger.State(t.Context(), new(int), method)).Code != "", true)
			expect.Equal(t, method, s.Nodes[0].Calls(method), tc.want)
		}
	})
}

// Reported case 4.
func TestNullFromOneEndpointIsNotTheLastWord(t *testing.T) {
	inBubble(t, 3, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.Nodes[2].On(getReceipt, receiptIn(hash, 100, 101))
		_, err := s.Ledger.Receipt(t.Context(), hash, ledgerconn.RetryAttempts(2))
		expect.OK(t, err)
	})
}

func TestOnlySealedCanonicalBlocksConfirm(t *testing.T) {
	for name, tc := range map[string]struct {
		block, hash   int64
		confirmations uint64
		ok            bool
	}{
		"mined":                    {100, 101, 1, true},
		"deep enough":              {98, 99, 3, true},
		"too shallow":              {99, 100, 3, false},
		"preconfirmed":             {100, 0, 1, false},
		"in a block not yet there": {101, 102, 1, false},
		"on a lost branch":         {90, 7, 3, false},
	} {
		inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			s.on(getReceipt, receiptIn(hash, tc.block, tc.hash))
			_, err := s.Ledger.Receipt(t.Context(), hash, ledgerconn.Confirmations(tc.confirmations), ledgerconn.RetryAttempts(2))
			expect.Equal(t, name, err == nil, tc.ok)
		})
	}
}

func TestReorgRestartsTheCount(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 2)
	p, err := chain.Ledger.Send(t.Context(), me, payment)
	expect.OK(t, err)
	nodes.Mine()
	first := mined(t)(p, nil)
	expect.OK(t, nodes.Reorg(1))
	_, err = p.Wait(t.Context(), ledgerconn.Confirmations(2), ledgerconn.RetryAttempts(2))
	expect.Is(t, err, ledgerconn.ErrNotMined)
	nodes.MineEvery(30 * time.Millisecond)
	second, err := p.Wait(t.Context(), ledgerconn.Confirmations(2))
	expect.OK(t, err)
	expect.Equal(t, "a later block", second.BlockNumber.Cmp(first.BlockNumber), 1)
}

// A count above the nonce and no receipt is also what a pruned index shows of a transaction that was mined.
func TestAUsedNonceWithoutAReceiptIsNoProof(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.on(sendRaw, fakenode.Error(-32000, "nonce too low"))
		p, _ := s.Ledger.Send(t.Context(), payer, payment)
		s.on("eth_getTransactionCount", fakenode.Result(`"0x6"`))
		_, err := p.Wait(t.Context())
		expect.Is(t, err, ledgerconn.ErrNotMined)
		expect.Says(t, err, "its nonce is used")
	})
}

func TestSleepingWaitsHoldNoWorkerAndEndAtClose(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		var waits sync.WaitGroup
		for range 200 {
			waits.Go(func() {
				_, err := s.Ledger.Receipt(context.Background(), hash)
				expect.Equal(t, "code", detailsOf(t, err).Code, ledgerconn.ErrClosed)
			})
		}
		synctest.Wait()
		expect.Equal(t, "running", s.conn.Stats().Running, 0)
		start := time.Now()
		_, err := s.Ledger.Balance(t.Context(), someone)
		expect.OK(t, err)
		expect.OK(t, s.conn.Close(t.Context()))
		waits.Wait()
		expect.Equal(t, "time", time.Since(start), 0)
	})
}
