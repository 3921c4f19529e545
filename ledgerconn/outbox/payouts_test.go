package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math"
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
	testtoken "github.com/rpcrotor/rpcrotor/internal/testcontract/token"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// testAccount has money on every providertest chain. Account 0 is payer.
func testAccount(i int) ledgerconn.Account {
	return signer.Key(crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Append(nil, "rpcrotor test account ", i))))
}

var pauper = signer.Key(crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("pauper"))))

func withPool(accounts ...ledgerconn.Account) outbox.Config {
	cfg := usual()
	cfg.Accounts, cfg.Pools = accounts, map[string][]common.Address{}
	for _, a := range accounts {
		cfg.Pools["payers"] = append(cfg.Pools["payers"], a.Address)
	}
	return cfg
}

func fromPool(i int) outbox.Intent {
	intent := payment(i)
	intent.From, intent.Pool = common.Address{}, "payers"
	return intent
}

func (r *rig) submitAll(count int, intent func(int) outbox.Intent) {
	for i := range count {
		r.submit(i, intent(i))
	}
}

// expectAllPaid returns the first and last block that paid.
func (r *rig) expectAllPaid(count int) (first, last uint64) {
	r.t.Helper()
	first = math.MaxUint64
	for i := range count {
		block := r.reaches(i, outbox.Mined).Block
		first, last = min(first, block), max(last, block)
		expectPaidOnce(r.t, r.nodes, i)
	}
	return first, last
}

func TestAPoolPassesOverAccountsThatMakeNoProgress(t *testing.T) {
	broken := ledgerconn.Account{Address: testAccount(2).Address, Signer: func(common.Address, *types.Transaction) (*types.Transaction, error) {
		return nil, errors.New("the key is disabled")
	}}
	r := newRig(t, withPool(pauper, testAccount(0), broken, testAccount(1)))
	r.submitAll(40, fromPool)
	for i := range 40 { // with no blocks, a slow send cannot make a sound account look stalled
		r.reaches(i, outbox.Pending)
	}
	r.nodes.MineEvery(50 * time.Millisecond)
	r.expectAllPaid(40)
	paidBy := map[common.Address]int{}
	for i := range 40 {
		e, err := r.Submit(keyOf(i), fromPool(i))
		expect.OK(t, err)
		paidBy[e.From]++
	}
	expect.Between(t, "the payments of the first sound account", paidBy[testAccount(0).Address], 10, 30)
	expect.Equal(t, "the accounts that paid", len(paidBy), 2)

	_, err := r.Submit(keyOf(0), r.reaches(0, outbox.Mined).Intent)
	expect.OK(t, err)
	_, err = r.Submit(keyOf(0), payment(0))
	expect.Says(t, err, "other content")
	for words, intent := range map[string]outbox.Intent{
		"both a From and a Pool": {Chain: "dev", Pool: "payers", From: payer.Address}, "no pool": {Chain: "dev", Pool: "other", To: recipient(0)},
	} {
		_, err := r.Submit("new", intent)
		expect.Says(t, err, words)
	}
}

func TestARestoredBackupHoldsWhatAnotherAccountOfThePoolPaid(t *testing.T) {
	cfg := withPool(pauper, testAccount(0))
	r := newRig(t, cfg)
	r.nodes.MineEvery(50 * time.Millisecond)
	expect.OK(t, r.Close(t.Context()))
	r.Outbox = open(t, r.path, offline(t), cfg)
	r.submitAll(6, fromPool)
	expect.OK(t, r.Close(t.Context()))
	backup, err := os.ReadFile(r.path)
	expect.OK(t, err)
	r.Outbox = nil
	r.restart(cfg)
	r.expectAllPaid(6)

	// The account that has half of them in the backup can now pay, and its own nonces show nothing.
	r.submit(6, outbox.Intent{Chain: "dev", From: payer.Address, To: pauper.Address, Value: big.NewInt(1e18)})
	r.reaches(6, outbox.Mined)
	expect.OK(t, r.Close(t.Context()))
	expect.OK(t, os.WriteFile(r.path, backup, 0o600))
	r.Outbox = nil
	r.restart(cfg)
	for i := range 6 {
		e := r.until(i, func(e outbox.Entry) bool { return e.Held || e.State != outbox.Queued })
		expect.Equal(t, keyOf(i)+" is held", e.Held, true)
		expectPaidOnce(t, r.nodes, i)
	}
}

func TestTheWindowFitsThePool(t *testing.T) {
	for name, pool := range map[string]struct {
		share, payments uint64
		refusal         string
	}{
		"reth":          {16, 80, "txpool is full"},
		"delegated":     {1, 5, "in-flight transaction limit reached for delegated accounts"},
		"unknown words": {1, 5, "the account is busy"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, usual())
			var refusals atomic.Int64
			r.setAll(providertest.RefuseSends(func(tx *types.Transaction) string {
				if count, _ := r.nodes.Truth.NonceAt(t.Context(), payer.Address, nil); tx.Nonce() >= count+pool.share {
					refusals.Add(1)
					return pool.refusal
				}
				return ""
			}))
			expect.OK(t, r.Pause("dev"))
			r.submitAll(int(pool.payments), payment)
			expect.OK(t, r.Resume("dev"))
			// Each block is mined once the pool is full, so the count of blocks does not depend on the machine's speed.
			for sent := pool.share; sent <= pool.payments; sent += pool.share {
				r.reaches(int(sent-1), outbox.Pending)
				r.nodes.Mine()
			}
			first, last := r.expectAllPaid(int(pool.payments))
			expect.Equal(t, "the blocks that they took", last-first+1, 5)
			if name != "unknown words" {
				expect.Between(t, "the refusals", refusals.Load(), 1, 4)
			}
		})
	}
}

// deployToken gives all tokens to the payer.
func (r *rig) deployToken() ledgerconn.Contract {
	chain, _ := r.conn.Chain("dev")
	token, err := chain.Contracts.Register("Token", []byte(testtoken.Artifact))
	expect.OK(r.t, err)
	deployment, err := token.Deploy(r.t.Context(), testAccount(0))
	expect.OK(r.t, err)
	deployed, err := deployment.Wait(r.t.Context())
	expect.OK(r.t, err)
	return token.At(deployed.ContractAddress)
}

func TestAPoolRejectsNothingThatAnAccountHasYetToTry(t *testing.T) {
	for _, trouble := range []string{"a send hangs", "a send is in doubt", "it is paused", "its signer fails"} {
		t.Run(trouble, func(t *testing.T) {
			troubled, recovers := context.WithCancel(t.Context())
			defer recovers()
			holder := ledgerconn.Account{Address: payer.Address, Signer: func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
				if trouble == "its signer fails" && troubled.Err() == nil {
					return nil, errors.New("the key is disabled")
				}
				return payer.Sign(from, tx)
			}}
			r := newRig(t, withPool(testAccount(1), holder, testAccount(2)))
			r.nodes.MineEvery(200 * time.Millisecond)
			transfer, err := outbox.Call(r.deployToken(), "transfer", recipient(0), 1)
			expect.OK(t, err)
			transfer.Pool = "payers"

			switch trouble {
			case "a send hangs":
				r.submit(2, payment(2)) // so that the account is reading new blocks
				r.reaches(2, outbox.Mined)
				r.setAll(providertest.RefuseSends(func(*types.Transaction) string {
					<-troubled.Done()
					return ""
				}))
				r.submit(1, payment(1))
				r.reaches(1, outbox.InDoubt)
			case "a send is in doubt":
				r.setAll(onSends(http.StatusBadGateway, ""))
				r.submit(1, payment(1))
				r.reaches(1, outbox.InDoubt)
			case "it is paused":
				expect.OK(t, r.Pause("dev", payer.Address))
			}
			r.submit(0, transfer)
			time.Sleep(7 * time.Second) // in which the other two would judge it
			r.setAll()
			recovers()
			expect.OK(t, r.Resume("dev", payer.Address))
			e := r.until(0, func(e outbox.Entry) bool { return e.State.Ended() })
			expect.Equal(t, "how it ended", fmt.Sprint(e.State, e.Reason), "mined")
		})
	}
}

func TestAPoolFindsTheAccountThatHoldsTheToken(t *testing.T) {
	r := newRig(t, withPool(testAccount(0), testAccount(1)))
	r.nodes.MineEvery(50 * time.Millisecond)
	token := r.deployToken()

	hopeless, err := outbox.Call(token, "transfer", recipient(99), new(big.Int).Lsh(common.Big1, 101))
	expect.OK(t, err)
	hopeless.Pool = "payers"
	r.submit(99, hopeless)
	r.reaches(99, outbox.Rejected)

	// Account 1 holds no tokens, so each of these must find its way to the other.
	for i := range 10 {
		intent, err := outbox.Call(token, "transfer", recipient(i), i+1)
		expect.OK(t, err)
		intent.Pool, intent.Gas = "payers", uint64(i/5)*80_000
		r.submit(i, intent)
	}
	for i := range 10 {
		e := r.reaches(i, outbox.Mined)
		transfers, err := ledgerconn.Events[struct {
			From, To common.Address
			Value    *big.Int
		}](token, "Transfer", e.Receipt.Logs)
		expect.OK(t, err)
		expect.Equal(t, "its events", fmt.Sprint(transfers), fmt.Sprintf("[{%v %v %d}]", payer.Address, recipient(i), i+1))
		expect.Equal(t, "its fee", e.Fee.Uint64(), e.Receipt.GasUsed*e.Receipt.EffectiveGasPrice.Uint64())
	}
}

func TestStuckEntriesAreRaisedTogether(t *testing.T) {
	var raise atomic.Bool
	cfg := usual()
	cfg.Raise = func(e outbox.Entry) bool { return raise.Load() && len(e.Transactions) == 1 }
	r := newRig(t, cfg)
	r.submitAll(20, payment)
	r.reaches(19, outbox.Pending)
	raise.Store(true)
	for i := range 20 {
		r.until(i, func(e outbox.Entry) bool { return len(e.Transactions) == 2 })
	}
	r.nodes.MineEvery(50 * time.Millisecond)
	r.expectAllPaid(20)
}

func TestAnOperatorCanPauseResumeAndSpeedUp(t *testing.T) {
	r := newRig(t, usual())
	r.submitAll(2, payment)
	before := r.reaches(1, outbox.Pending)
	expect.OK(t, r.Pause("dev", payer.Address))
	r.submit(2, payment(2))
	expect.Says(t, r.SpeedUp(keyOf(2)), "it is queued")
	r.restart(usual())
	expect.OK(t, r.SpeedUp(keyOf(1)))
	for i := range 2 {
		e := r.until(i, func(e outbox.Entry) bool { return len(e.Transactions) == 2 })
		expect.Equal(t, "its tip is a quarter higher", e.Transactions[1].GasTipCap().Int64() >= before.Transactions[0].GasTipCap().Int64()*5/4, true)
	}
	r.nodes.MineEvery(50 * time.Millisecond)
	r.expectAllPaid(2)
	r.until(2, func(outbox.Entry) bool { return strings.Contains(fmt.Sprint(r.Status()[0].Problem), "paused") })
	r.reaches(2, outbox.Queued)
	expect.OK(t, r.Resume("dev"))
	r.expectAllPaid(3)
}

func TestAPauseOfTheChainHoldsForAKeyThatIsAddedLater(t *testing.T) {
	r := newRig(t, withPool(testAccount(0)))
	expect.Says(t, r.Pause("dev", pauper.Address), "not among")
	expect.OK(t, r.Pause("dev"))
	r.restart(withPool(testAccount(1)))
	r.submit(0, fromPool(0))
	r.until(0, func(e outbox.Entry) bool { return e.State != outbox.Queued || strings.Contains(e.Reason, "paused") })
	expect.Equal(t, "the status, and the transactions sent", fmt.Sprint(r.Status()[0].Paused, r.bodies()), "true 0")
	expect.OK(t, r.Resume("dev"))
	r.reaches(0, outbox.Pending)
}

func TestADeadlineCancelsAnEntryThatIsPending(t *testing.T) {
	r := newRig(t, usual())
	late := payment(0)
	late.Deadline = time.Now().Add(10 * time.Second) // long after its first send
	r.submit(0, late)
	r.reaches(0, outbox.Pending)
	r.until(0, func(e outbox.Entry) bool {
		return e.Sends == 2 && e.State == outbox.Pending && strings.HasSuffix(e.Reason, "before it was mined") && r.bodies() == 2
	})
	r.untilCancellationIsPooled(0)
	r.nodes.MineEvery(20 * time.Millisecond)
	e := r.reaches(0, outbox.Expired)
	expect.Equal(t, "it has a fee, and no receipt", e.Fee.Sign() > 0 && e.Receipt == nil, true)
}

func TestTheFeedTellsOfAReorgAndResumesAfterARestart(t *testing.T) {
	r := newRig(t, usual())
	var cursor uint64
	readUntil := func(last func(outbox.Change) bool) (steps []string) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for c, err := range r.Feed(ctx, cursor) {
			expect.OK(t, err)
			steps, cursor = append(steps, string(c.State)), c.Cursor
			if last(c) {
				break
			}
		}
		return steps
	}
	r.submit(0, payment(0))
	r.reaches(0, outbox.Pending)
	r.nodes.Mine()
	steps := readUntil(func(c outbox.Change) bool { return c.State == outbox.Mined })
	expect.Equal(t, "the steps up to its block", fmt.Sprint(steps), "[queued in_doubt pending mined]")

	expect.OK(t, r.nodes.Reorg(1))
	steps = readUntil(func(c outbox.Change) bool { return c.Reorged })
	expect.Equal(t, "the step of the reorg", fmt.Sprint(steps), "[in_doubt]")
	r.restart(usual())
	r.nodes.MineEvery(20 * time.Millisecond)
	confirmed, err := r.Wait(t.Context(), keyOf(0), outbox.Confirmations(5))
	expect.OK(t, err)
	head, _ := r.nodes.Truth.BlockNumber(t.Context())
	expect.Equal(t, "it has five confirmations, or is final", head >= confirmed.Block+4 || confirmed.Final, true)
	final, err := r.Wait(t.Context(), keyOf(0), outbox.Finality())
	expect.OK(t, err)
	expect.Equal(t, "it is final, with its receipt", final.Final && final.Receipt.BlockHash == final.BlockHash, true)
	steps = readUntil(func(c outbox.Change) bool { return c.Final })
	expect.Equal(t, "the last steps", fmt.Sprint(steps[len(steps)-2:]), "[mined mined]")

	for _, err := range r.Feed(t.Context(), cursor+1) {
		expect.Is(t, err, outbox.ErrCursor)
	}
}
