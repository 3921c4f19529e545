package txmgr

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// scenario is a simulation with no fault but those that a test sets, one node for each of two endpoints, and a block a second.
type scenario struct {
	*simulation
	t *testing.T
}

func newScenario(t *testing.T) scenario {
	s := newSimulation(0)
	s.blocks, s.final, s.finalDepth = s.blocks[:1], 0, 4
	s.listsPools, s.hidesPools, s.resend, s.raise = true, false, true, false
	s.endpoints, s.share, s.broadcasts = nil, 0, false
	for range 2 {
		s.endpoints = append(s.endpoints, []*simNode{{view: s.view, pool: map[uint64]*types.Transaction{}, minBump: 10}})
	}
	s.mine()
	s.start()
	t.Cleanup(func() { expect.Equal(t, "the rule that the scenario broke", s.violation, "") })
	return scenario{s, t}
}

var token = common.HexToAddress("0x70ce0")

// add submits a call to an address of its own, which has the behaviour, or a transfer of the pausable token.
func (s scenario) add(b behaviour) *Payment {
	key := fmt.Sprint("payment ", len(s.disk.entries)+1)
	to := common.BigToAddress(big.NewInt(int64(0x10000 + len(s.disk.entries))))
	if b == pausable {
		to = token
	}
	s.behaviours[to] = b
	content := fees.Content{To: &to, Value: big.NewInt(1000), Data: []byte("send " + key)}
	s.intents[key] = &intent{name: key, content: content}
	// With room to spare, so that the pointers which tests hold stay good.
	s.disk.entries = append(slices.Grow(s.disk.entries, 2*MaxInFlight-len(s.disk.entries)), Payment{
		Key: key, Sequence: uint64(len(s.disk.entries) + 1), Content: content, State: Queued, SubmittedAt: s.now,
	})
	return &s.disk.entries[len(s.disk.entries)-1]
}

func (s scenario) addMany(n int, b behaviour) {
	for range n {
		s.add(b)
	}
}

func (s scenario) pass(blocks int) {
	for range blocks {
		s.work()
		s.mine()
	}
	s.work()
}

// states counts the entries in each state, as in "mined:3 queued:1".
func (s scenario) states() string {
	counts := map[State]int{}
	for _, e := range s.disk.entries {
		counts[e.State]++
	}
	return strings.Trim(strings.TrimPrefix(fmt.Sprint(counts), "map"), "[]")
}

func (s scenario) expectStates(when, want string) {
	s.t.Helper()
	if got := s.states(); got != want {
		s.t.Errorf("%s, the entries are %s, want %s; %s", when, got, want, s.describeUnfinished())
	}
}

func (s scenario) everyNode(change func(*simNode)) {
	for _, n := range s.nodes() {
		change(n)
	}
}

func TestAnEntryRefusedInUnknownWordsFreesItsAccountWithin30s(t *testing.T) {
	s := newScenario(t)
	bad := s.add(refused)
	s.add(works)
	s.pass(15)
	s.expectStates("while the refusal may still pass", "in_doubt:1 pending:1")
	expect.Says(t, s.queue.Problem(), "payment 1", "sending it failed")
	s.pass(15)
	s.expectStates("after 30 s", "mined:1 replaced:1")
	expect.Equal(t, "it was refused several times, and then cancelled", len(bad.Variants) == 2 && bad.Variants[0].Refusals > 2, true)

	s.behaviours[*bad.Content.To] = works
	expect.OK(t, s.queue.Retry(t.Context(), bad.Key))
	s.pass(2)
	s.expectStates("after a retry", "mined:2")
}

func TestARefusalOfEverythingBurnsNoEntry(t *testing.T) {
	for lasts := 20; lasts < 40; lasts++ {
		s := newScenario(t)
		e := s.add(refused)
		s.behaviours[simAccount] = refused // its empty transaction too
		s.pass(lasts)
		s.behaviours[*e.Content.To], s.behaviours[simAccount] = works, works
		s.pass(30)
		s.expectStates(fmt.Sprintf("after %d s of refusals", lasts), "mined:1")
	}
}

func TestTooLittleMoneyParksTheAccount(t *testing.T) {
	s := newScenario(t)
	s.deposit = -1e18
	s.mine()
	s.addMany(5, works)
	s.pass(100)
	s.expectStates("while the wallet is empty", "queued:5")
	expect.Says(t, s.queue.Problem(), "too little money", "top-up")
	s.deposit = 1e17
	s.pass(7)
	s.expectStates("after a top-up", "mined:5")
}

func TestAWalletThatEmptiesAfterSigningKeepsItsEntry(t *testing.T) {
	s := newScenario(t)
	e := s.add(works)
	s.work()
	s.everyNode(func(n *simNode) { clear(n.pool) })
	s.deposit = -s.tip().balance
	s.pass(100)
	expect.Says(t, s.queue.Problem(), "too little money")
	expect.Equal(t, "variants, none of which cancels it", len(e.Variants), 1)
	s.deposit = 1e17
	s.pass(12)
	s.expectStates("after a top-up", "mined:1")
}

func TestAPausedTokenHoldsItsEntriesAndBlocksNoOther(t *testing.T) {
	s := newScenario(t)
	s.paused = true
	s.addMany(50, pausable)
	s.add(works)
	s.pass(10)
	s.expectStates("at first", "queued:51")
	expect.Says(t, s.queue.Problem(), "several entries in a row", "it reverts")
	s.pass(20)
	s.expectStates("after 30 s", "mined:1 queued:50")
	s.paused = false
	s.pass(15)
	s.expectStates("once the token works", "mined:51")
}

func TestEntriesWithTheirOwnGasStopRevertingOnChain(t *testing.T) {
	s := newScenario(t)
	s.paused = true
	for range 100 {
		s.add(pausable).Content.Gas = simGas
	}
	s.pass(60)
	s.expectStates("while the token is paused", fmt.Sprintf("queued:%d reverted:%d", 100-usualShare, usualShare))
}

func TestAnEntryThatFailsAloneIsRejectedOnceThatHasLasted(t *testing.T) {
	s := newScenario(t)
	s.paused = true
	s.add(pausable)
	s.pass(1)
	s.paused = false // as when a node had yet to see a top-up
	s.add(reverts)
	s.add(noCode)
	s.add(works)
	s.pass(15)
	s.expectStates("in the end", "mined:2 rejected:2")
}

func TestUnminedEntriesAreBounded(t *testing.T) {
	s := newScenario(t)
	s.minTip = 1e9
	s.addMany(40, works)
	s.pass(5)
	s.expectStates("while no call has been mined", fmt.Sprintf("pending:%d queued:%d", usualShare, 40-usualShare))

	s = newScenario(t)
	s.minTip = 1e9
	for range MaxInFlight + 40 {
		s.add(works).Content.Data = nil
	}
	s.pass(5)
	s.expectStates("while no transfer is mined", fmt.Sprintf("pending:%d queued:40", MaxInFlight))
}

func TestTheSavedFloorOutlastsANodeThatLags(t *testing.T) {
	s := newScenario(t)
	genesis := s.view
	s.addMany(3, works)
	s.pass(20)
	s.start()
	s.everyNode(func(n *simNode) { n.view, n.lags = genesis, 5 })
	e := s.add(works)
	s.work()
	expect.Equal(t, "the nonce of an entry after a restart, when every node says 0", e.Nonce, 3)
}

func TestRaisesGrowUntilOneIsTaken(t *testing.T) {
	for _, monad := range []bool{false, true} {
		s := newScenario(t)
		s.raise, s.minTip, s.endpoints, s.hidesPools = true, simTip+1, s.endpoints[:1], monad
		s.everyNode(func(n *simNode) { n.minBump = 100 })
		e := s.add(works)
		s.pass(14)
		s.expectStates(fmt.Sprint("with a node that wants twice the fee, in Monad's words: ", monad), "mined:1")
		expect.Between(t, "variants", len(e.Variants), 3, 5)
	}
}

func TestAnEndpointThatSwallowsSendsIsDemoted(t *testing.T) {
	s := newScenario(t)
	s.endpoints[0][0].swallows = true
	s.addMany(3, works)
	s.pass(8)
	s.expectStates("after a resend", "mined:3")
	expect.Equal(t, "the endpoints demoted", fmt.Sprint(s.process.demoted), "[a]")
}

func TestBlocksCountAsWaitedOnlyAfterASend(t *testing.T) {
	s := newScenario(t)
	s.add(works)
	s.pass(100)
	for range 100 { // while the account is idle
		s.mine()
	}
	s.minTip = 1e18
	s.add(works)
	_, err := s.queue.Advance(t.Context()) // with no Sync before it, as an idle account makes none
	expect.OK(t, err)
	s.pass(2)
	expect.Equal(t, "stalled after 2 blocks", s.queue.Stalled(), false)
	s.pass(10) // a resend to the other endpoint starts the count again
	expect.Equal(t, "stalled after 12 blocks", s.queue.Stalled(), true)
}

// Monad shows no pending transaction, and refuses a resend of bytes that it holds.
func TestAPaymentThatAPoolHidesIsNotCancelled(t *testing.T) {
	s := newScenario(t)
	s.hidesPools, s.minTip = true, 1e9
	e := s.add(works)
	s.pass(300)
	expect.Equal(t, "variants after five minutes", len(e.Variants), 1)
	s.minTip = 0
	s.pass(2)
	s.expectStates("in the end", "mined:1")
}

func TestAReplacementIsProvedWithoutStateOrIndexAfterALongDowntime(t *testing.T) {
	for _, authorization := range []bool{false, true} {
		s := newScenario(t)
		s.everyNode(func(n *simNode) { n.indexDepth, n.stateDepth, n.saysZero = 1, 2, true })
		e := s.add(works)
		s.work()
		s.everyNode(func(n *simNode) { clear(n.pool) })
		for i := range 3000 {
			if i == 1000 {
				s.mine(simTx{tx: s.outsideTx(0), authorization: authorization})
			}
			s.mine()
		}
		s.start()
		s.pass(300)
		s.expectStates(fmt.Sprint("with an authorization ", authorization), "replaced:1")
		expect.Equal(t, "it is final", e.Final(), true)
	}
}

func TestAnAuthorizationOutOfTurnReplacesNothing(t *testing.T) {
	s := newScenario(t)
	s.everyNode(func(n *simNode) { n.indexDepth, n.stateDepth = 1, 1 })
	s.addMany(2, works)
	s.work()
	s.minTip = 1e9
	s.mine(simTx{tx: s.outsideTx(1), authorization: true})
	for i := range 200 {
		s.mine()
		if i == 100 {
			s.minTip = 0
		}
	}
	s.start()
	s.pass(30)
	s.expectStates("in the end", "mined:2")
}

func TestACallWithoutAnyReceiptIsHeldNotGuessed(t *testing.T) {
	s := newScenario(t)
	s.everyNode(func(n *simNode) { n.indexLag, n.noReceipts = 1e6, true })
	call, transfer := s.add(revertsInside), s.add(works)
	transfer.Content.Data = nil
	delete(s.behaviours, *transfer.Content.To)
	s.pass(30)
	expect.Equal(t, "the plain transfer, which cannot fail", transfer.State, Mined)
	expect.Equal(t, "the call is in doubt and held", call.State == InDoubt && call.Held, true)
	expect.Says(t, s.queue.Retry(t.Context(), call.Key), "resolve it")

	s.everyNode(func(n *simNode) { n.noReceipts = false })
	s.pass(60)
	expect.Equal(t, "the call once a receipt is to be had", call.State == Reverted && call.Final(), true)
}

func TestARestoredBackupHoldsOnlyWhatMayHaveBeenPaid(t *testing.T) {
	s := newScenario(t)
	s.everyNode(func(n *simNode) { n.stateDepth = 2 })
	s.add(works).Expiry = s.now.Add(10 * time.Second)
	s.addMany(2, works)
	backup := s.disk.clone()
	expect.OK(t, s.queue.Cancel(t.Context(), "payment 3"))
	s.pass(100)

	s.disk = backup
	s.start()
	s.pass(20)
	s.expectStates("after the restore", "mined:1 queued:2")
	for _, e := range s.disk.entries[:2] {
		expect.Equal(t, e.Key+" is held, with a reason", e.Held && strings.Contains(e.Reason, "backup"), true)
		expect.Says(t, s.queue.Cancel(t.Context(), e.Key), "resolve it")
		expect.OK(t, s.queue.Resolve(t.Context(), e.Key, true))
	}
	s.expectStates("once the operator has looked", "mined:3")
}

func TestARestoredBackupKnowsARaiseThatItForgot(t *testing.T) {
	s := newScenario(t)
	s.raise, s.minTip = true, simTip+1
	s.add(works)
	s.work()
	backup := s.disk.clone()
	s.pass(20)
	s.disk = backup
	s.start()
	s.pass(10)
	s.expectStates("after the restore", "mined:1")
}

func TestAGapBeforeEntriesIsFilled(t *testing.T) {
	s := newScenario(t)
	s.minTip = 1e10
	s.endpoints[0][0].pool[0], s.endpoints[1][0].pool[0] = s.outsideTx(0), s.outsideTx(0)
	e := s.add(works)
	s.pass(6)
	expect.Equal(t, "its nonce, after a wallet's pending one", e.Nonce, 1)
	expect.Says(t, s.queue.Problem(), "waits for nonce 0")
	s.everyNode(func(n *simNode) { delete(n.pool, 0) })
	s.minTip = 0
	s.pass(35)
	s.expectStates("once the wallet's is gone", "mined:1")
}

func TestRetryNeedsProof(t *testing.T) {
	s := newScenario(t)
	e := s.add(revertsInside)
	retry := func() error { return s.queue.Retry(context.Background(), e.Key) }
	s.work()
	expect.Says(t, retry(), "may still be paid")
	s.pass(1)
	expect.Says(t, retry(), "not final")
	s.pass(10)
	s.behaviours[*e.Content.To] = works
	expect.OK(t, retry())
	s.pass(10)
	expect.Says(t, retry(), "it was paid")
}
