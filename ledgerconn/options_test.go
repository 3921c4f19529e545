package ledgerconn_test

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto/kzg4844"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	testtoken "github.com/rpcrotor/rpcrotor/internal/testcontract/token"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func paymentWith(o ledgerconn.Options) ledgerconn.Tx {
	tx := payment
	tx.Options = o
	return tx
}

func TestOptionsSetThePrice(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		for want, o := range map[string]ledgerconn.Options{
			"2 22": {},
			"4 34": {Urgent: true},
			"7 27": {Tip: 7 * ledgerconn.GWei},
			"7 50": {Tip: 7 * ledgerconn.GWei, FeeCap: 50 * ledgerconn.GWei},
			"2 15": {FeeCap: 15 * ledgerconn.GWei},
		} {
			p, err := s.Ledger.Send(t.Context(), payer, paymentWith(o))
			expect.OK(t, err)
			tip, feeCap := float64(p.Tx().GasTipCap().Int64())/1e9, float64(p.Tx().GasFeeCap().Int64())/1e9
			expect.Equal(t, "the tip and cap in gwei, at a base fee of 10", fmt.Sprintf("%.0f %.0f", tip, feeCap), want)
			expect.Equal(t, "its cap is above its FeeCap", o.FeeCap > 0 && p.Tx().GasFeeCap().Uint64() > uint64(o.FeeCap), false)
		}
		for words, o := range map[string]ledgerconn.Options{
			"the most allowed is 5":   {FeeCap: 5 * ledgerconn.GWei},
			"Tip is above its FeeCap": {Tip: 2, FeeCap: 1},
			"both Public and Private": {Public: true, Private: true},
			"must stay private":       {Private: true},
			"a blob or more":          {Sidecar: &types.BlobTxSidecar{}},
			"deadline passed":         {Deadline: time.Now().Add(-time.Second)},
		} {
			_, err := s.Ledger.Send(t.Context(), payer, paymentWith(o))
			expect.Says(t, err, words)
			expect.Equal(t, "the outcome", provider.OutcomeOf(err), provider.NotSent)
		}
	})
}

func TestOptionsSetTheRoute(t *testing.T) {
	nodes := providertest.New(t, 3)
	conn := openAll(t, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {
		URLs: []string{nodes.URLs()}, Endpoints: []provider.Endpoint{{URL: nodes.Endpoints[2].URL, WriteOnly: true}},
	}}})
	ledger := chainOf(t, conn, "dev").Ledger
	for i, step := range []struct {
		options ledgerconn.Options
		want    string
	}{{ledgerconn.Options{}, "0 1"}, {ledgerconn.Options{Private: true}, "0 1"}, {ledgerconn.Options{Public: true}, "1 0"}, {ledgerconn.Options{Public: true, Broadcast: true}, "2 0"}} {
		p, err := ledger.Send(t.Context(), accountOf(nodes.Accounts[i]), paymentWith(step.options))
		expect.OK(t, err)
		copies := func(e *providertest.Endpoint) int {
			return len(slices.DeleteFunc(e.Writes(), func(hash common.Hash) bool { return hash != p.Hash() }))
		}
		got := func() string {
			return fmt.Sprint(copies(nodes.Endpoints[0])+copies(nodes.Endpoints[1]), copies(nodes.Endpoints[2]))
		}
		for limit := time.Now().Add(10 * time.Second); got() != step.want && time.Now().Before(limit); {
			<-time.After(time.Millisecond) // a broadcast returns at its first acceptance
		}
		expect.Equal(t, fmt.Sprintf("the public and the private copies with %+v", step.options), got(), step.want)
	}
	other := nodes.Accounts[2].Transfer(0, someone, big.NewInt(9))
	_, err := ledger.SendSigned(t.Context(), other)
	expect.OK(t, err)
	expect.Equal(t, "the relay got another transaction with the nonce of a public one", slices.Contains(nodes.Endpoints[2].Writes(), other.Hash()), true)
	_, err = ledger.Send(t.Context(), payer, ledgerconn.Tx{To: someone, Data: []byte{1}, Private: true})
	expect.Says(t, err, "needs its Gas")
}

func TestBlobsAndAccessListsAreMined(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 2)
	blob := kzg4844.Blob{1: 1}
	commitment, err := kzg4844.BlobToCommitment(&blob)
	expect.OK(t, err)
	proofs, err := kzg4844.ComputeCellProofs(&blob)
	expect.OK(t, err)
	tx := paymentWith(ledgerconn.Options{
		Sidecar:    types.NewBlobTxSidecar(types.BlobSidecarVersion1, []kzg4844.Blob{blob}, []kzg4844.Commitment{commitment}, proofs),
		AccessList: types.AccessList{{Address: payee(1), StorageKeys: []common.Hash{{1}}}},
	})
	p, err := chain.Ledger.Send(t.Context(), me, tx)
	expect.OK(t, err)
	faster, err := p.SpeedUp(t.Context(), nil)
	expect.OK(t, err)
	nodes.MineEvery(100 * time.Millisecond)
	receipt := mined(t)(p, nil)
	expect.Equal(t, "the transaction that was mined", receipt.TxHash, faster.Hash())
	expect.Equal(t, "its gas, with the access list, and its blob gas", fmt.Sprint(receipt.GasUsed, receipt.BlobGasUsed), "25300 131072")
}

func TestADeadlineCancelsWhatIsNotMined(t *testing.T) {
	t.Parallel()
	nodes, chain, me := onRealNodes(t, 1)
	options := ledgerconn.Options{Deadline: time.Now().Add(8 * time.Second)}
	inTime, err := chain.Ledger.Send(t.Context(), me, paymentWith(options))
	expect.OK(t, err)
	nodes.Mine()
	late, err := chain.Ledger.Send(t.Context(), me, paymentWith(options))
	expect.OK(t, err)
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); <-time.After(10 * time.Millisecond) {
		if slices.ContainsFunc(nodes.Pending(), func(tx *types.Transaction) bool { return *tx.To() == me.Address }) { // the cancellation
			break
		}
	}
	nodes.MineEvery(50 * time.Millisecond)
	_, err = late.Wait(t.Context())
	expect.Is(t, err, ledgerconn.ErrReplaced)
	mined(t)(inTime, nil)
	expect.Equal(t, "the sends: two payments and one cancellation", len(nodes.Endpoints[0].Writes()), 3)
}

func TestAWaitCanAskForFinality(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 2)
	nodes.MineEvery(20 * time.Millisecond)
	p, err := chain.Ledger.Send(t.Context(), me, payment)
	expect.OK(t, err)
	receipt, err := p.Wait(t.Context(), ledgerconn.Finality())
	expect.OK(t, err)
	final, err := chain.Provider.FinalBlock(t.Context())
	expect.OK(t, err)
	expect.Between(t, "its block", receipt.BlockNumber.Uint64(), 1, final)
}

func TestCostIncludesTheL1Fee(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		for l1Fee, result := range map[int64]string{0: "0x", 777: common.BigToHash(big.NewInt(777)).Hex()} {
			s.on("eth_call", fakenode.Result(strconv.Quote(result)))
			cost, err := s.Ledger.Cost(t.Context(), payer.Address, payment)
			expect.OK(t, err)
			const gas, likelyPrice, feeCap = 21_000, 12e9 + 1, 22e9 + 1
			expect.Equal(t, "the gas, the L1 fee, the likely and the highest cost",
				fmt.Sprint(cost.Gas, cost.L1Fee, cost.Likely, cost.Max), fmt.Sprint(gas, l1Fee, gas*likelyPrice+l1Fee, gas*feeCap+l1Fee))
		}
	})
}

func TestASignerGetsAContextWithItsTimeout(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		slow := ledgerconn.Account{Address: payer.Address, SignTimeout: 3 * time.Second}
		slow.Sign = func(ctx context.Context, _ *big.Int, _ *types.Transaction) (*types.Transaction, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		for range 6 { // one that heeds its context is never counted as hung
			_, err := s.Ledger.Send(t.Context(), slow, payment)
			expect.Is(t, err, ledgerconn.ErrSigning)
			expect.Says(t, err, "within 3s")
		}
	})
}

func TestAContractGivesCalldataEventsAndReadsWithOverrides(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.MineEvery(20 * time.Millisecond)
	token, err := chain.Contracts.Register("Token", []byte(testtoken.Artifact))
	expect.OK(t, err)
	token = token.At(mined(t)(token.Deploy(t.Context(), me)).ContractAddress)
	tx, err := token.Tx("transfer", someone, 5)
	expect.OK(t, err)
	receipt := mined(t)(chain.Ledger.Send(t.Context(), me, tx))

	type transfer struct {
		From, To common.Address
		Value    *big.Int
	}
	forged := *receipt.Logs[0]
	forged.Address = someone
	events, err := ledgerconn.Events[transfer](token, "Transfer", append(receipt.Logs, &forged))
	expect.OK(t, err)
	expect.Equal(t, "its events", fmt.Sprint(events), fmt.Sprint([]transfer{{me.Address, someone, big.NewInt(5)}}))
	_, err = ledgerconn.Events[struct{ From string }](token, "Transfer", receipt.Logs)
	expect.Says(t, err, "needs a field From common.Address")
	_, err = ledgerconn.Events[transfer](token, "Transferred", receipt.Logs)
	expect.Says(t, err, "Transfer(address,address,uint256)")

	snap, err := chain.Provider.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	richer := map[common.Address]ethereum.OverrideAccount{tx.To: {StateDiff: map[common.Hash]common.Hash{common.BytesToHash(someone[:]): {31: 9}}}}
	for i, opts := range []ledgerconn.CallOpts{{}, {Overrides: richer}, {Overrides: richer, Snapshot: snap}} {
		var balance *big.Int
		expect.OK(t, token.With(opts).Read(t.Context(), &balance, "balanceOf", someone))
		expect.Equal(t, "the balance", balance.Int64(), []int64{5, 9, 9}[i])
	}
}
