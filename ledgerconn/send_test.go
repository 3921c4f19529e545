package ledgerconn_test

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto/kzg4844"
	"github.com/holiman/uint256"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func signed(t testing.TB, by ledgerconn.Account, data types.TxData) *types.Transaction {
	tx, err := by.Signer(by.Address, types.NewTx(data))
	expect.OK(t, err)
	return tx
}

func underpriced(t testing.TB, by ledgerconn.Account, tx *types.Transaction) *types.Transaction {
	return signed(t, by, &types.DynamicFeeTx{Nonce: tx.Nonce(), To: tx.To(), Data: tx.Data(), Value: tx.Value(), Gas: tx.Gas(), GasTipCap: common.Big1, GasFeeCap: common.Big1})
}

func TestThousandTransfersThroughFailovers(t *testing.T) {
	const transfers, senders = 1000, 64
	nodes, chain, me := onRealNodesWith(t, 3, ledgerconn.ChainConfig{GapAfter: 500 * time.Millisecond})
	ctx, a, b := t.Context(), nodes.Endpoints[0], nodes.Endpoints[1]
	nodes.MineEvery(100 * time.Millisecond)
	faults := map[int64]func(){
		100: func() { a.Set(providertest.Sometimes(0.3, 1, providertest.LoseWriteReplies())) },
		200: func() { a.Set(providertest.Down()) },
		300: func() { b.Set(providertest.RateLimit()) },
		400: func() { a.Heal(); b.Heal() },
		500: func() {
			a.Set(providertest.Isolate())
			b.Set(providertest.Isolate())
			nodes.Endpoints[2].Set(providertest.Isolate())
		},
		700: func() { a.Set(providertest.HTMLPage()) },
		800: func() { a.Set(providertest.Lag()) },
		900: func() { a.Heal() },
	}
	recipient := func(i int64) common.Address { return common.BigToAddress(big.NewInt(0x10000 + i)) }

	var (
		next, gaps atomic.Int64
		workers    sync.WaitGroup
		mu         sync.Mutex
		asked      = map[common.Hash]int{} // sends that a caller asked for, and that may have left
	)
	allow := func(hash common.Hash, err error) {
		mu.Lock()
		defer mu.Unlock()
		if provider.OutcomeOf(err) != provider.NotSent {
			asked[hash]++
		}
	}
	pay := func(i int64) error {
		var p *ledgerconn.Pending
		for tries := 0; p == nil; tries++ { // NotSent and Rejected leave the caller free to try again
			var err error
			p, err = chain.Ledger.Send(ctx, me, ledgerconn.Tx{To: recipient(i), Value: big.NewInt(i)})
			if write, ok := errors.AsType[*provider.WriteError](err); ok {
				allow(write.Hash, err)
			} else if err == nil {
				allow(p.Hash(), nil)
			}
			if tries == 20 {
				return err
			}
		}
		if i == 500 { // sent while no pool is shared
			nodes.DropPending()
			for _, e := range nodes.Endpoints {
				e.Heal()
			}
		}
		for range 200 {
			_, err := p.Wait(ctx)
			if !errors.Is(err, ledgerconn.ErrGap) {
				return err
			}
			gap := detailsOf(t, err).Gap
			gaps.Add(1)
			for _, dropped := range append(slices.Clone(gap.Later), gap.Dropped) {
				allow(dropped.Hash(), nil)
			}
			_ = gap.Resend(ctx)
		}
		return errors.New("the gaps do not end")
	}
	for range senders {
		workers.Go(func() {
			for i := next.Add(1); i <= transfers; i = next.Add(1) {
				if fault := faults[i]; fault != nil {
					fault()
				}
				if err := pay(i); err != nil {
					t.Errorf("transfer %d: %v", i, err)
				}
			}
		})
	}
	workers.Wait()

	for i := int64(1); i <= transfers; i++ {
		balance, err := nodes.Truth.BalanceAt(ctx, recipient(i), nil)
		expect.OK(t, err)
		expect.Equal(t, "balance", balance.Int64(), i)
	}
	nonce, err := nodes.Truth.NonceAt(ctx, me.Address, nil)
	expect.OK(t, err)
	expect.Equal(t, "final nonce", nonce, transfers)
	received, bodies := map[common.Hash]int{}, 0
	for _, e := range nodes.Endpoints {
		for _, hash := range e.Writes() {
			received[hash]++
			bodies++
		}
	}
	for hash, n := range received {
		expect.Between(t, "bodies of "+hash.Hex(), n, 1, asked[hash])
	}
	// Each of five faults can make every sender send again.
	expect.Between(t, "bodies in all", bodies, transfers+1, transfers+5*senders)
	expect.Equal(t, "a gap was met", gaps.Load() > 0, true)
	t.Logf("%d bodies, %d reports of a gap", bodies, gaps.Load())
}

// Reported case 7: the scripted nodes always say that the next nonce is 5.
func TestNonceIsFreedOnlyWhenNoSendOfItCanBeMined(t *testing.T) {
	inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		next := func() uint64 {
			tx, err := s.Ledger.Build(t.Context(), payer.Address, payment)
			expect.OK(t, err)
			return tx.Nonce()
		}
		var unknown *ledgerconn.Pending
		for i, step := range []struct {
			reply   fakenode.Script
			outcome provider.Outcome
			next    uint64
		}{
			{nil, provider.Accepted, 6},
			{fakenode.Error(-32000, "insufficient funds"), provider.Rejected, 6},
			{fakenode.Error(-32000, "replacement transaction underpriced"), provider.Rejected, 7},
			{fakenode.Error(-32000, "nonce too low"), provider.Unknown, 8},
			{fakenode.Cut, provider.Unknown, 9},
		} {
			s.on(sendRaw, step.reply)
			p, err := s.Ledger.Send(t.Context(), payer, ledgerconn.Tx{To: someone, Value: big.NewInt(int64(i))})
			expect.Equal(t, fmt.Sprint("outcome ", i), provider.OutcomeOf(err), step.outcome)
			expect.Equal(t, "something to wait on", p != nil, step.outcome != provider.Rejected)
			expect.Equal(t, "next nonce", next(), step.next)
			expect.Equal(t, "sends", s.Nodes[0].Calls(sendRaw)+s.Nodes[1].Calls(sendRaw), i+1)
			unknown = p
		}
		s.on(sendRaw, fakenode.Error(-32000, "insufficient funds"))
		expect.Equal(t, "a resend", detailsOf(t, unknown.Resend(t.Context())).Outcome, provider.Rejected)
		s.Break(0, fakenode.ErrRefused)
		expect.Equal(t, "next nonce, after a failover", next(), 9)
	})
}

func TestSigningFailureIsTypedAndFreesTheNonce(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		calls := 0
		for _, account := range []ledgerconn.Account{
			{Address: payer.Address},
			{Address: someone, Signer: payer.Signer},
			{Address: payer.Address, Signer: func(common.Address, *types.Transaction) (*types.Transaction, error) {
				calls++
				return nil, context.DeadlineExceeded
			}},
			{Address: payer.Address, Signer: func(_ common.Address, tx *types.Transaction) (*types.Transaction, error) {
				return underpriced(t, payer, tx), nil
			}},
			{Address: payer.Address, Signer: func(_ common.Address, tx *types.Transaction) (*types.Transaction, error) {
				raw, _ := underpriced(t, payer, tx).MarshalBinary()
				return tx, tx.UnmarshalBinary(raw)
			}},
		} {
			_, err := s.Ledger.Send(t.Context(), account, payment)
			expect.Is(t, err, ledgerconn.ErrSigning)
			expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.NotSent)
		}
		expect.Equal(t, "tries", calls, 1)
		p, err := s.Ledger.Send(t.Context(), payer, payment)
		expect.OK(t, err)
		expect.Equal(t, "nonce", p.Tx().Nonce(), 5)
		_, err = s.Ledger.Send(t.Context(), payer, ledgerconn.Tx{Value: common.Big1})
		expect.Says(t, err, "zero address")
	})
}

func TestSendAllStopsAtTheFirstNotAccepted(t *testing.T) {
	nodes, chain, _ := onRealNodes(t, 1)
	from := nodes.Accounts[0]
	tooMuch := new(big.Int).Lsh(common.Big1, 200)
	sent, err := chain.Ledger.SendAll(t.Context(), from.Transfer(0, someone, common.Big1), from.Transfer(1, someone, tooMuch), from.Transfer(2, someone, common.Big1))
	expect.Says(t, err, "transaction 2 of 3", "insufficient funds")
	expect.Equal(t, "outcomes", fmt.Sprintln(sent[0].Outcome, sent[1].Outcome, sent[2].Outcome), "accepted rejected not_sent\n")
	expect.Equal(t, "bodies", len(nodes.Endpoints[0].Writes()), 2)
	_, pending, err := chain.Ledger.Transaction(t.Context(), sent[0].Pending.Hash())
	expect.OK(t, err)
	expect.Equal(t, "pending", pending, true)
	_, _, err = chain.Ledger.Transaction(t.Context(), common.Hash{1})
	expect.Is(t, err, ledgerconn.ErrNotFound)
}

func TestCancelAndGapsOnARealNode(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 2)
	ctx := t.Context()
	first, err := chain.Ledger.Send(ctx, me, payment)
	expect.OK(t, err)
	canceled, err := first.Cancel(ctx, me.Signer)
	expect.OK(t, err)
	nodes.Mine()
	mined(t)(canceled, nil)
	_, err = first.Wait(ctx)
	expect.Is(t, err, ledgerconn.ErrReplaced)
	balance, err := chain.Ledger.Balance(ctx, someone)
	expect.OK(t, err)
	expect.Equal(t, "paid", balance.Int64(), 0)

	// Nonce 1 was never sent at all.
	later, err := chain.Ledger.SendSigned(ctx, nodes.Accounts[0].Transfer(2, someone, common.Big1))
	expect.OK(t, err)
	nodes.MineEvery(30 * time.Millisecond)
	_, err = later.Wait(ctx)
	gap := detailsOf(t, err).Gap
	expect.Equal(t, "gap", gap.Nonce == 1 && gap.Dropped == nil, true)
	mined(t)(gap.Cancel(ctx, me.Signer))
	mined(t)(later, nil)
}

func TestFees(t *testing.T) {
	oracle := func(base, tip *big.Int) ledgerconn.FeeOracle {
		return func(context.Context, *provider.Client) (*big.Int, *big.Int, error) { return base, tip, nil }
	}
	for name, tc := range map[string]struct {
		cfg     ledgerconn.ChainConfig
		history fakenode.Script
		want    string // type, tip and cap in gwei, or the error's code
	}{
		"median tip":              {want: "2 2 22"},
		"empty blocks":            {history: feeHistory(10, 0, 0), want: "2 3 23"},
		"no base fee":             {history: feeHistory(0), want: "0 7 7"},
		"minimum tip":             {cfg: ledgerconn.ChainConfig{MinTip: 5 * ledgerconn.GWei}, want: "2 5 25"},
		"ceiling trims":           {cfg: ledgerconn.ChainConfig{MaxFee: 15 * ledgerconn.GWei}, want: "2 2 15"},
		"ceiling refuses":         {cfg: ledgerconn.ChainConfig{MaxFee: 11 * ledgerconn.GWei}, want: "fee_ceiling"},
		"an endpoint's absurd":    {history: feeHistory(10, 1e6, 1e6, 1e6), want: "fee_ceiling"},
		"one outlier":             {history: feeHistory(10, 0, 3000, 0), want: "2 3 23"},
		"an outlier among others": {history: feeHistory(10, 1, 3000, 1), want: "2 1 21"},
		"oracle":                  {cfg: ledgerconn.ChainConfig{Oracle: oracle(gwei(1), gwei(4))}, want: "2 4 6"},
		"legacy oracle":           {cfg: ledgerconn.ChainConfig{Oracle: oracle(nil, gwei(4))}, want: "0 4 4"},
		"broken oracle":           {cfg: ledgerconn.ChainConfig{Oracle: oracle(nil, nil)}, want: "invalid"},
	} {
		inBubble(t, 1, tc.cfg, func(t *testing.T, s scripted) {
			s.on("eth_gasPrice", fakenode.Result(fmt.Sprintf(`"%#x"`, gwei(7))))
			s.on("eth_maxPriorityFeePerGas", fakenode.Result(fmt.Sprintf(`"%#x"`, gwei(3))))
			if tc.history != nil {
				s.on("eth_feeHistory", tc.history)
			}
			tx, err := s.Ledger.Build(t.Context(), payer.Address, payment)
			if err != nil {
				expect.Equal(t, name, string(detailsOf(t, err).Code), tc.want)
				return
			}
			expect.Equal(t, name, fmt.Sprint(tx.Type(), tx.GasTipCap().Int64()/1e9, tx.GasFeeCap().Int64()/1e9), tc.want)
		})
	}
}

func TestReplacementsKeepTheirTypeAndPayEnough(t *testing.T) {
	wide := uint256.MustFromBig
	sidecar := types.NewBlobTxSidecar(0, make([]kzg4844.Blob, 1), make([]kzg4844.Commitment, 1), make([]kzg4844.Proof, 1))
	for want, data := range map[string]types.TxData{
		"0 110 110": &types.LegacyTx{To: &someone, Gas: 1, GasPrice: gwei(100)},
		"1 110 110": &types.AccessListTx{To: &someone, Gas: 1, GasPrice: gwei(100), AccessList: types.AccessList{{}}},
		"2 55 110":  &types.DynamicFeeTx{To: &someone, Gas: 1, GasTipCap: gwei(50), GasFeeCap: gwei(100)},
		"3 100 200": &types.BlobTx{Gas: 1, GasTipCap: wide(gwei(50)), GasFeeCap: wide(gwei(100)), BlobFeeCap: wide(gwei(1)), Sidecar: sidecar, BlobHashes: sidecar.BlobHashes()},
		"4 55 110":  &types.SetCodeTx{Gas: 1, GasTipCap: wide(gwei(50)), GasFeeCap: wide(gwei(100)), AuthList: make([]types.SetCodeAuthorization, 1)},
	} {
		inBubble(t, 1, ledgerconn.ChainConfig{MaxFee: 210 * ledgerconn.GWei}, func(t *testing.T, s scripted) {
			s.on("eth_getTransactionCount", fakenode.Result(`"0x0"`))
			p, err := s.Ledger.SendSigned(t.Context(), signed(t, payer, data))
			expect.OK(t, err)
			faster, err := p.SpeedUp(t.Context(), payer.Signer)
			expect.OK(t, err)
			tx := faster.Tx()
			expect.Equal(t, "type, tip and cap", fmt.Sprint(tx.Type(), tx.GasTipCap().Int64()/1e9, tx.GasFeeCap().Int64()/1e9), want)
			for range 10 { // each outbids the last, also through the first handle
				if _, err = p.SpeedUp(t.Context(), payer.Signer); err != nil {
					break
				}
			}
			expect.Is(t, err, ledgerconn.ErrFeeCeiling)
		})
	}
}

func TestVariantsOfOneNonceAreBounded(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		first, err := s.Ledger.Send(t.Context(), payer, payment)
		expect.OK(t, err)
		for range 31 {
			_, err = first.SpeedUp(t.Context(), payer.Signer)
			expect.OK(t, err)
		}
		_, err = first.SpeedUp(t.Context(), payer.Signer)
		expect.Says(t, err, "nonce 5 already has 32 transactions")
		expect.Equal(t, "sends", s.Nodes[0].Calls(sendRaw), 32)
		expect.OK(t, first.Resend(t.Context())) // which adds none
	})
}

func TestUnminedTransactionsAreBounded(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		send := func(nonce uint64) error {
			_, err := s.Ledger.SendSigned(t.Context(), signed(t, payer, &types.DynamicFeeTx{Nonce: nonce}))
			return err
		}
		for nonce := range uint64(10_000) {
			expect.OK(t, send(5+nonce))
		}
		err := send(10_005)
		expect.Is(t, err, ledgerconn.ErrBusy)
		expect.Equal(t, "outcome", provider.OutcomeOf(err), provider.NotSent)
		expect.Equal(t, "sends", s.Nodes[0].Calls(sendRaw), 10_000)

		s.on("eth_getTransactionCount", fakenode.Result(`"0x6"`))
		expect.OK(t, send(10_005))
		expect.Is(t, send(10_006), ledgerconn.ErrBusy)
	})
}

// go-ethereum keeps the hash and sender of a Transaction that is decoded into again.
func TestCallerAndSignerMayReuseTheirTransaction(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		var want common.Hash
		reused := new(types.Transaction)
		reuse := func(tx *types.Transaction, err error) (*types.Transaction, error) {
			raw, _ := tx.MarshalBinary()
			expect.OK(t, reused.UnmarshalBinary(raw))
			reused.Hash()
			want = tx.Hash()
			return reused, err
		}
		check := func(p *ledgerconn.Pending, err error) {
			expect.OK(t, err)
			expect.Equal(t, "hash", p.Hash(), want)
		}
		for nonce := range uint64(2) {
			_, _ = reuse(signed(t, payer, &types.DynamicFeeTx{Nonce: 100 + nonce}), nil)
			check(s.Ledger.SendSigned(t.Context(), reused))
			check(s.Ledger.Track(reused))
			check(s.Ledger.Send(t.Context(), ledgerconn.Account{Address: payer.Address, Signer: func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
				return reuse(payer.Signer(from, tx))
			}}, payment))
		}
	})
}
