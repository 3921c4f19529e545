package txmgr

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Each test here is for a guard that the simulation needs too rarely for its short run to notice.

// addSigned submits an entry that the caller has signed.
func (s scenario) addSigned(b behaviour, nonce uint64, tip int64) *Payment {
	e := s.add(b)
	e.Content.Gas = simGas
	e.Given = e.Content.Transaction(common.Big1, nonce, fees.Offer{Tip: big.NewInt(tip), Cap: big.NewInt(2 * tip)})
	return e
}

func (s scenario) emptyPools() { s.everyNode(func(n *simNode) { clear(n.pool) }) }

// undoLastBlock replaces the newest block with two empty ones.
func (s scenario) undoLastBlock() {
	s.blocks = s.blocks[:s.head():s.head()]
	s.emptyPools()
	s.mine()
	s.mine()
}

// payElsewhere returns a transaction that pays an entry, as a run that the file has forgotten would have sent.
func (s scenario) payElsewhere(e *Payment, nonce uint64) *types.Transaction {
	content := e.Content
	content.Gas = simGas
	tx := content.Transaction(common.Big1, nonce, fees.Offer{Tip: big.NewInt(1e9), Cap: big.NewInt(2e9)})
	s.owners[tx.Hash()] = s.intents[e.Key]
	return tx
}

func TestAReorgIsNoticedBeforeFinality(t *testing.T) {
	s := newScenario(t)
	s.finalDepth, s.resend = 1000, false
	s.add(works)
	s.pass(1)
	s.expectStates("in its block", "mined:1")
	s.undoLastBlock()
	s.work()
	s.expectStates("after a reorg", "in_doubt:1")
}

func TestATransferToAContractNeedsItsReceipt(t *testing.T) {
	s := newScenario(t)
	s.everyNode(func(n *simNode) { n.indexLag, n.noReceipts = 1e6, true })
	s.add(revertsInside).Content.Data = nil
	s.pass(30)
	s.expectStates("with no receipt", "in_doubt:1")
}

func TestABackupsEntryWaitsForWhatUsedAnotherEntrysNonce(t *testing.T) {
	s := newScenario(t)
	s.add(works)
	s.work()
	s.emptyPools()
	queued := s.add(works)
	s.mine(simTx{tx: s.payElsewhere(queued, 0)})
	s.start()
	s.pass(20)
	expect.Equal(t, "the entry that the forgotten run paid is held", queued.Held, true)
}

func TestABackupsEntryWaitsForUnknownTransactionsInAPool(t *testing.T) {
	s := newScenario(t)
	queued := s.add(works)
	s.minTip = 1e10
	s.everyNode(func(n *simNode) { n.pool[0] = s.payElsewhere(queued, 0) })
	s.start()
	s.pass(5)
	expect.Says(t, s.queue.Problem(), "a pool holds transactions")
	s.minTip = 0
	s.pass(10)
	expect.Equal(t, "the entry that the forgotten run paid is held", queued.Held, true)
}

func TestABackupsEntryIsCheckedAgainWhenItGetsItsNonce(t *testing.T) {
	s := newScenario(t)
	queued := s.add(works)
	s.start()
	s.queue.cfg.Pace = func(context.Context) error { // which is waited for after the first check
		s.mine(simTx{tx: s.payElsewhere(queued, 0)})
		s.sync()
		return nil
	}
	s.pass(5)
	expect.Equal(t, "the entry that the forgotten run paid is held", queued.Held, true)
}

func TestAnAuthorizationCountsOnlyOnceAFinalBlockShowsTheNonceUsed(t *testing.T) {
	s := newScenario(t)
	s.finalDepth, s.minTip = 40, 1e9
	s.everyNode(func(n *simNode) { n.stateDepth = 1 })
	s.add(works)
	second := s.add(works)
	s.work()
	s.mine(simTx{tx: s.outsideTx(1), authorization: true}) // out of turn, and ignored
	s.mine(simTx{tx: s.outsideTx(0)})
	s.pass(50)
	s.mine(simTx{tx: s.outsideTx(1), authorization: true}) // in turn
	for range 30 {
		s.now = s.now.Add(time.Minute)
		s.work()
	}
	expect.Equal(t, "the entry's inclusion while that block is not final", second.Inclusion.Result, "")
	s.undoLastBlock()
	s.minTip = 0
	s.pass(150)
	expect.Equal(t, "the entry after a reorg has freed its nonce", second.State, Mined)
}

func TestALaggingCountDoesNotFreeANonce(t *testing.T) {
	s := newScenario(t)
	before := s.view
	s.mine(simTx{tx: s.outsideTx(0)})
	s.sync()
	s.everyNode(func(n *simNode) { n.view = before })
	e := s.add(works)
	s.work()
	expect.Equal(t, "the nonce of an entry when the nodes have stepped back", e.Nonce, 1)
}

func TestAnEntryThatDependsOnAnEarlierOneWaitsForIt(t *testing.T) {
	s := newScenario(t)
	s.minTip, s.paused = 1e9, true
	s.add(works)
	s.add(pausable)
	s.pass(60)
	s.expectStates("while the first is not mined", "pending:1 queued:1")
	s.minTip, s.paused = 0, false
	s.pass(3)
	s.expectStates("after it", "mined:2")
}

// brokenEstimates fails every estimate in words that no rule knows.
type brokenEstimates struct{ Backend }

func (brokenEstimates) Estimate(context.Context, common.Address, fees.Content) (uint64, error) {
	return 0, &Verdict{Err: errSimFailed, Words: "leveldb: closed"}
}

func (b brokenEstimates) EstimateAt(ctx context.Context, from common.Address, content fees.Content, _ uint64) (uint64, error) {
	return b.Estimate(ctx, from, content)
}

func TestEndpointsThatEstimateNothingRejectNothing(t *testing.T) {
	s := newScenario(t)
	s.account.backend = brokenEstimates{s.process}
	s.add(works)
	s.pass(100)
	s.expectStates("while every estimate fails", "queued:1")
	expect.Says(t, s.queue.Problem(), "estimate no transaction", "leveldb")
}

func TestGivingUpOnAnEntryDoesNotEvictAnotherWithItsNonce(t *testing.T) {
	s := newScenario(t)
	s.minTip = 1e9
	s.addSigned(refused, 0, simTip)
	sound := s.addSigned(works, 0, simTip)
	s.pass(40)
	s.minTip = 0
	s.pass(10)
	expect.Equal(t, "the entry that a node holds", sound.State, Mined)
	expect.Says(t, s.queue.Retry(t.Context(), "payment 1"), "sign it again")
}

func TestNothingIsSentAgainAgainstThePolicies(t *testing.T) {
	s := newScenario(t)
	s.resend = false
	e := s.add(works)
	s.work()
	s.emptyPools()
	s.pass(100)
	expect.Equal(t, "sends of an entry that the nodes lost", e.Sends, 1)
	expect.Says(t, s.queue.Problem(), "resend or cancel it")
}

func TestRaisesAreBoundedAndLeaveSignedEntriesAlone(t *testing.T) {
	s := newScenario(t)
	s.raise, s.minTip = true, 1e18
	e := s.add(works)
	s.pass(400)
	expect.Equal(t, "variants of an entry that is never mined", len(e.Variants), maxPaying)

	s = newScenario(t)
	s.raise, s.minTip = true, 1e18
	e = s.addSigned(works, 0, simTip)
	s.pass(40)
	expect.Equal(t, "variants of an entry that the caller signed", len(e.Variants), 1)
}

func TestAnEntryThatChangesWhileItIsSignedIsNotSent(t *testing.T) {
	for _, change := range []string{"expires", "is cancelled"} {
		s := newScenario(t)
		s.raise, s.minTip = true, 1e18
		e := s.add(works)
		if change == "expires" {
			e.Expiry = s.now.Add(time.Minute)
		} else {
			s.pass(5)
		}
		sends := e.Sends
		s.queue.cfg.Signer = func(_ context.Context, _ *big.Int, tx *types.Transaction) (*types.Transaction, error) {
			s.now = s.now.Add(time.Hour)
			if change != "expires" {
				expect.OK(t, s.queue.Cancel(t.Context(), e.Key))
			}
			return tx, nil
		}
		s.mine()
		s.work()
		expect.Equal(t, "further sends of an entry that "+change, e.Sends-sends, 0)
	}
}

func TestAnEntryThatIsOnlyRefusedExpires(t *testing.T) {
	s := newScenario(t)
	s.add(refused).Expiry = s.now.Add(3 * time.Second)
	s.pass(15)
	s.expectStates("once an empty transaction has its nonce", "expired:1")
}

func TestALongGapIsLeftToTheOperator(t *testing.T) {
	s := newScenario(t)
	s.minTip = 1e10
	for nonce := range uint64(maxGap + 1) {
		s.everyNode(func(n *simNode) { n.pool[nonce] = s.outsideTx(nonce) })
	}
	s.add(works)
	s.work()
	s.emptyPools()
	s.minTip = 0
	s.pass(100)
	expect.Equal(t, fmt.Sprintf("nonces spent on a gap of %d", maxGap+1), s.tip().count, 0)
	expect.Says(t, s.queue.Problem(), "waits for nonce 0")
}

func TestABackupOnNodesThatLagPaysNothingAgain(t *testing.T) {
	s := newScenario(t)
	before := s.view
	s.add(works)
	second := s.add(works)
	s.mine(simTx{tx: s.payElsewhere(second, 0)})
	s.everyNode(func(n *simNode) { n.view, n.lags = before, 5 })
	s.start()
	s.pass(30)
	expect.Equal(t, "the entry that the forgotten run paid is held", second.Held, true)
}

func TestABackupsEntryThatWasRetriedSinceDoesNotEndAsUnpaid(t *testing.T) {
	for _, retried := range []bool{true, false} {
		s := newScenario(t)
		e := s.add(works)
		s.work()
		s.emptyPools()
		later := s.outsideTx(1)
		if retried {
			later = s.payElsewhere(e, 1)
		}
		s.mine(simTx{tx: s.outsideTx(0)}, simTx{tx: later})
		s.start()
		s.pass(20)
		expect.Equal(t, fmt.Sprint("held, when a forgotten run retried it: ", retried), e.Held, retried)
		expect.Equal(t, fmt.Sprint("replaced, when a forgotten run retried it: ", retried), e.State == Replaced, !retried)
	}
}

func TestAnEntryGoesOnIfItsCancellationCannotBeSigned(t *testing.T) {
	s := newScenario(t)
	s.queue.cfg.Signer = func(_ context.Context, _ *big.Int, tx *types.Transaction) (*types.Transaction, error) {
		if *tx.To() == simAccount {
			return nil, errSimFailed
		}
		return tx, nil
	}
	e := s.add(refused)
	s.pass(40)
	s.behaviours[*e.Content.To] = works
	s.pass(60)
	s.expectStates("once the refusals have ended", "mined:1")
}

func TestAFullPoolNeitherMultipliesTheFeeNorEndsTheEntry(t *testing.T) {
	for _, lasts := range []int{10, 24, 100} {
		s := newScenario(t)
		s.poolsFull = true
		s.add(works)
		s.pass(lasts)
		s.poolsFull = false
		s.pass(30)
		s.expectStates(fmt.Sprintf("after %d s of full pools", lasts), "mined:1")
		for _, b := range s.blocks {
			for _, mined := range b.txs {
				expect.Between(t, "a tip that was paid", mined.tx.GasTipCap().Int64(), simTip, 2*simTip)
			}
		}
	}
}

func TestARunOfFailuresStaysQueuedWhenALaterCallWorks(t *testing.T) {
	s := newScenario(t)
	s.paused = true
	s.addMany(8, pausable)
	s.pass(5)
	s.add(pausable).Content.Gas = simGas // which needs no estimate, as a smaller transfer might pass one
	s.pass(60)
	s.expectStates("in the end", "queued:8 reverted:1")
	expect.Says(t, errors.New(s.disk.entries[7].Reason), "several entries in a row")
}

// A contract that the account's delegated code creates uses a nonce, and no block shows that.
func TestANonceThatNoBlockExplainsIsHeldAndBlocksNothing(t *testing.T) {
	s := newScenario(t)
	e := s.add(works)
	s.work()
	s.emptyPools()
	s.mine()
	s.tip().count++
	s.add(works)
	s.start()
	s.pass(60)
	s.expectStates("in the end", "in_doubt:1 mined:1")
	expect.OK(t, s.queue.Resolve(t.Context(), e.Key, false))
	expect.OK(t, s.queue.Retry(t.Context(), e.Key))
	s.pass(10)
	s.expectStates("after a retry", "mined:2")
}

// dropsSends says that it takes every transaction, and drops those to one address.
type dropsSends struct {
	Backend
	to common.Address
}

func (b dropsSends) Send(ctx context.Context, txs []*types.Transaction, route direct.Route) (answers []Answer) {
	for i, tx := range txs {
		if *tx.To() == b.to {
			answers = append(answers, Answer{Outcome: provider.Accepted, Endpoint: "a"})
		} else {
			answers = append(answers, b.Backend.Send(ctx, txs[i:i+1], route)...)
		}
	}
	return answers
}

func TestAnEntryThatEveryEndpointDropsSaysSoAndBlocksNoOther(t *testing.T) {
	for _, alone := range []bool{true, false} {
		s := newScenario(t)
		s.account.backend = dropsSends{s.process, *s.add(works).Content.To}
		if alone { // it may as well be in pools that show nothing
			s.pass(60)
			expect.Says(t, s.queue.Problem(), "none shows it", "cancelling it")
			continue
		}
		s.add(works)
		s.pass(30)
		expect.Equal(t, "the entry behind it after 30 s", s.disk.entries[1].State, Mined)
	}
}

func TestADirectPaymentNeverHasTheTagOfAnEntry(t *testing.T) {
	s := newScenario(t)
	for range 20 {
		e := s.add(works)
		s.account.manager.newTag = e.feeTag
		s.sending = &intent{}
		sent, err := s.account.Send(t.Context(), e.Content, Options{}, sign)
		expect.OK(t, err)
		if tag := fees.TagOf(sent.Tx.GasFeeCap()); tag == e.feeTag() {
			t.Errorf("a direct payment that drew the tag of %s was sent with it: %d", e.Key, tag)
		}
	}
}

// blocksByNumber is a chain of which only the headers are read.
type blocksByNumber struct {
	Reader
	hashes map[uint64]common.Hash
}

func (b blocksByNumber) Header(_ context.Context, number uint64) (Header, error) {
	return Header{Hash: b.hashes[number]}, nil
}

func TestAHigherBlockOnANewBranchHidesNoReorg(t *testing.T) {
	var c reorgCheck
	chain := blocksByNumber{hashes: map[uint64]common.Hash{5: {1}}}
	c.watch(Inclusion{Block: 5, BlockHash: common.Hash{1}})
	expect.OK(t, c.check(t.Context(), chain))
	expect.Equal(t, "reorgs before any", c.reorgs, 0)

	chain.hashes = map[uint64]common.Hash{5: {2}, 6: {3}}
	c.watch(Inclusion{Block: 6, BlockHash: common.Hash{3}})
	expect.OK(t, c.check(t.Context(), chain))
	expect.Equal(t, "reorgs after another account was mined on the new branch", c.reorgs, 1)
}
