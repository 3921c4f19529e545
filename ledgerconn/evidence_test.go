package ledgerconn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// rewriting replaces what matches a pattern in the replies to requests that hold a word.
func rewriting(word, pattern, with string) providertest.Fault {
	match := regexp.MustCompile(pattern)
	return providertest.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(request))
			recorded := httptest.NewRecorder()
			next.ServeHTTP(recorded, r)
			reply := recorded.Body.Bytes()
			if bytes.Contains(request, []byte(word)) {
				reply = match.ReplaceAll(reply, []byte(with))
			}
			_, _ = w.Write(reply)
		})
	})
}

func balanceOf(t *testing.T, nodes *providertest.Chain, account common.Address) int64 {
	balance, err := nodes.Truth.BalanceAt(t.Context(), account, nil)
	expect.OK(t, err)
	return balance.Int64()
}

func TestTheRetryOfAFalseRefusalDoesNotPayTwice(t *testing.T) {
	for _, between := range []string{"nothing", "a block", "another payment"} {
		nodes, chain, me := onRealNodes(t, 1)
		nodes.Endpoints[0].Set(providertest.ForwardThenRefuse(), providertest.PruneIndex())
		p, err := chain.Ledger.Send(t.Context(), me, payment)
		expect.Equal(t, "the first send is refused, with nothing to wait on", p == nil && provider.OutcomeOf(err) == provider.Rejected, true)
		nodes.Endpoints[0].Set(providertest.PruneIndex())
		switch between {
		case "a block":
			nodes.Mine()
		case "another payment":
			_, err = chain.Ledger.Send(t.Context(), me, ledgerconn.Tx{To: me.Address})
			expect.OK(t, err)
		}
		p, err = chain.Ledger.Send(t.Context(), me, payment)
		nodes.MineEvery(30 * time.Millisecond)
		mined(t)(p, err)
		mined(t)(chain.Ledger.Send(t.Context(), me, payment)) // which is a second payment
		expect.Equal(t, "what two payments came to, with "+between+" before the retry", balanceOf(t, nodes, someone), 2)
	}
}

func TestTheRetryOfAFalseRefusalThatCannotRunTwiceGetsTheFirst(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	mostOfTheBalance := ledgerconn.Tx{To: someone, Value: new(big.Int).Mul(big.NewInt(6e5), big.NewInt(1e18))}
	nodes.Endpoints[0].Set(providertest.ForwardThenRefuse())
	_, err := chain.Ledger.Send(t.Context(), me, mostOfTheBalance)
	expect.Equal(t, "the first send", provider.OutcomeOf(err), provider.Rejected)
	nodes.Endpoints[0].Heal()
	nodes.Mine()
	mined(t)(chain.Ledger.Send(t.Context(), me, mostOfTheBalance))
}

func TestTheRetryOfARefusalWaitsUntilItsNonceIsUsed(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.on(sendRaw, fakenode.Body(http.StatusTooManyRequests, "slow down"))
		_, _ = s.Ledger.Send(t.Context(), payer, payment)
		s.on(sendRaw, nil)
		other, err := s.Ledger.Send(t.Context(), payer, ledgerconn.Tx{To: payer.Address})
		expect.OK(t, err)
		expect.Equal(t, "the nonce of another payment", other.Tx().Nonce(), 5)
		_, err = s.Ledger.Send(t.Context(), payer, payment)
		expect.Is(t, err, ledgerconn.ErrBusy)
		expect.Equal(t, "sends", s.Nodes[0].Calls(sendRaw), 2)
	})
}

// The scripted node gives each run the same nonce, as one that lags would.
func TestTwoRunsNeverSignTheSameTransaction(t *testing.T) {
	hashes := map[common.Hash]bool{}
	for range 3 {
		inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			p, err := s.Ledger.Send(t.Context(), payer, payment)
			expect.OK(t, err)
			hashes[p.Hash()] = true
		})
	}
	expect.Between(t, "different transactions from three runs", len(hashes), 2, 3)
}

func TestAPendingNonceIsChecked(t *testing.T) {
	const unlisted = ""
	for name, tc := range map[string]struct {
		pending uint64
		pool    string
		want    uint64
	}{
		"below the latest":                 {0, unlisted, 5},
		"with a pool that shows why":       {7, `{"pending":{"5":{},"6":{}}}`, 7},
		"with a pool that is empty":        {7, `{"pending":{}}`, 5},
		"a little ahead, with no pool":     {7, unlisted, 7},
		"well ahead of another endpoint's": {40, unlisted, 5},
		"far ahead, with no pool":          {5000, unlisted, 5},
		"far ahead, and shown by a pool":   {5000, `{"pending":{"4999":{}}}`, 5000},
	} {
		inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			s.Nodes[0].On("eth_getTransactionCount", func(w http.ResponseWriter, r *fakenode.Request) {
				count := uint64(5)
				if jsonrpc.String(jsonrpc.Param(r.Calls[0].Params, 1)) == "pending" {
					count = tc.pending
				}
				fakenode.Result(fmt.Sprintf(`"%#x"`, count))(w, r)
			})
			if tc.pool != unlisted {
				s.on("txpool_contentFrom", fakenode.Result(tc.pool))
			}
			p, err := s.Ledger.Send(t.Context(), payer, payment)
			expect.OK(t, err)
			expect.Equal(t, "the nonce when the pending one is "+name, p.Tx().Nonce(), tc.want)
		})
	}
}

func TestAnEndpointThatHangsDelaysASendOnlyBriefly(t *testing.T) {
	inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		for _, method := range []string{fakenode.Any, "eth_estimateGas", "eth_feeHistory", "eth_getTransactionCount"} {
			s.Nodes[0].On(method, fakenode.Hang)
		}
		start := time.Now()
		_, err := s.Ledger.Send(t.Context(), payer, payment)
		expect.OK(t, err)
		expect.Between(t, "the time of the send", time.Since(start), 0, 3*time.Second)
	})
}

func TestAWaitEndsAsReplacedOnlyAtAFinalBlock(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.Endpoints[0].Set(providertest.Isolate(), providertest.PruneIndex())
	p, err := chain.Ledger.Send(t.Context(), me, payment)
	expect.OK(t, err)
	outside := nodes.Accounts[0].Transfer(0, me.Address, common.Big1)
	expect.OK(t, nodes.Truth.SendTransaction(t.Context(), outside))
	nodes.Mine()
	_, err = p.Wait(t.Context(), ledgerconn.RetryAttempts(16))
	expect.Is(t, err, ledgerconn.ErrNotMined)
	nodes.MineEvery(10 * time.Millisecond)
	_, err = p.Wait(t.Context())
	expect.Is(t, err, ledgerconn.ErrReplaced)
	expect.Says(t, err, outside.Hash().Hex())
}

// Hedera and Filecoin give a state root beside the status, and some chains give one in its place.
func TestAReceiptsStatusDecides(t *testing.T) {
	root := `"root":"` + common.Hash{7}.Hex() + `"`
	nodes, chain, me := onRealNodes(t, 1)
	nodes.MineEvery(30 * time.Millisecond)
	nodes.Endpoints[0].Set(rewriting(getReceipt, `"status":"0x0"`, `"status":"0x0",`+root))
	p, err := chain.Ledger.Send(t.Context(), me, ledgerconn.Tx{To: common.Address{19: 9}, Data: []byte{1}, Gas: 300_000})
	expect.OK(t, err)
	_, err = p.Wait(t.Context())
	expect.Is(t, err, ledgerconn.ErrReverted)

	nodes.Endpoints[0].Set(rewriting(getReceipt, `"status":"0x1"`, `"status":null,`+root))
	mined(t)(chain.Ledger.Send(t.Context(), me, payment))
}

func TestAReceiptFromAnOrphanedBlockIsSoughtElsewhere(t *testing.T) {
	inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.Nodes[0].On(getReceipt, receiptIn(hash, 90, 7))
		s.Nodes[1].On(getReceipt, receiptIn(hash, 91, 92))
		receipt, err := s.Ledger.Receipt(t.Context(), hash, ledgerconn.RetryAttempts(1))
		expect.OK(t, err)
		expect.Equal(t, "the receipt's block", receipt.BlockNumber.Int64(), 91)
	})
}

func TestAFailedEstimateIsConfirmedOnFreshState(t *testing.T) {
	inBubble(t, 2, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		s.Nodes[0].On("eth_estimateGas", fakenode.Error(3, "execution reverted"))
		_, err := s.Ledger.Send(t.Context(), payer, payment)
		expect.OK(t, err)
		s.Nodes[1].On("eth_estimateGas", fakenode.Error(3, "execution reverted"))
		_, err = s.Ledger.Send(t.Context(), payer, payment)
		expect.Is(t, err, ledgerconn.ErrReverted)
	})
}

func TestOurOwnTipsDoNotFeedTheEstimate(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		tipNow := func() int64 {
			tx, err := s.Ledger.Build(t.Context(), payer.Address, payment)
			expect.OK(t, err)
			return tx.GasTipCap().Int64() / 1e9
		}
		expect.Equal(t, "the tip at first, in gwei", tipNow(), 2)
		_, err := s.Ledger.SendSigned(t.Context(), signed(t, payer, &types.DynamicFeeTx{Nonce: 5, GasTipCap: gwei(15), GasFeeCap: gwei(99)}))
		expect.OK(t, err)
		s.on("eth_feeHistory", feeHistory(10, 15, 15, 15, 15))
		s.on("eth_maxPriorityFeePerGas", fakenode.Result(fmt.Sprintf(`"%#x"`, gwei(15))))
		expect.Equal(t, "the tip when the blocks and the node only repeat ours", tipNow(), 2)

		s.on("eth_feeHistory", feeHistory(10, 0, 3000, 0))
		s.on("eth_maxPriorityFeePerGas", fakenode.Result(fmt.Sprintf(`"%#x"`, gwei(500))))
		expect.Equal(t, "the tip when the node follows one outlier", tipNow(), 2)
		mostlyOurs := fmt.Sprintf(`["%#x","%#x"]`, gwei(1), gwei(15))
		s.on("eth_feeHistory", fakenode.Result(`{"oldestBlock":"0x1","baseFeePerGas":["0x1"],"reward":[`+strings.Repeat(mostlyOurs+",", 2)+mostlyOurs+`]}`))
		expect.Equal(t, "the tip when ours are the median, and others pay less", tipNow(), 1)
		s.on("eth_feeHistory", feeHistory(10, 40, 50, 60))
		expect.Equal(t, "the tip when others really pay more", tipNow(), 50)
	})
}

func TestPaddedGasFitsInABlock(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 1)
	nodes.Endpoints[0].Set(rewriting("eth_estimateGas", `"result":"0x\w+"`, `"result":"0x124f80"`), rewriting("latest", `"gasLimit":"0x\w+"`, `"gasLimit":"0x138800"`))
	tx, err := chain.Ledger.Build(t.Context(), me.Address, payment)
	expect.OK(t, err)
	expect.Between(t, "the gas for an estimate of 1,200,000 in blocks of 1,280,000", tx.Gas(), 1_200_001, 1_280_000)
}

func TestAQuorumContextDoesNotBreakASend(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 3)
	ctx := provider.WithQuorum(t.Context(), 2)
	first, err := chain.Ledger.Send(ctx, me, payment)
	expect.OK(t, err)
	faster, err := first.SpeedUp(ctx, me.Signer)
	expect.OK(t, err)
	nodes.MineEvery(30 * time.Millisecond)
	_, err = faster.Wait(ctx, ledgerconn.Confirmations(2))
	expect.OK(t, err)
}

func TestASignerThatHangsEndsWithTheContext(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		hung := ledgerconn.Account{Address: payer.Address, Signer: func(common.Address, *types.Transaction) (*types.Transaction, error) {
			<-t.Context().Done()
			return nil, t.Context().Err()
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.Ledger.Send(ctx, hung, payment)
		expect.Is(t, err, ledgerconn.ErrCanceled)
		_, err = s.Ledger.Send(t.Context(), hung, payment)
		expect.Says(t, err, "did not answer within 2m")
		expect.Equal(t, "workers that the signer holds", s.conn.Stats().Running, 0)
		_, err = s.Ledger.Send(t.Context(), payer, payment)
		expect.OK(t, err)
	})
}

func TestASignerMayTakeAllOfItsSignTimeout(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		slow := signingIn(t, 5*time.Minute)
		slow.SignTimeout = 10 * time.Minute
		_, err := s.Ledger.Send(t.Context(), slow, payment)
		expect.OK(t, err)
		slow.SignTimeout = 3 * time.Minute
		_, err = s.Ledger.Send(t.Context(), slow, payment)
		expect.Says(t, err, "did not answer within 3m")
	})
}

func TestCloseEndsSigning(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		var calls atomic.Int64
		hung := ledgerconn.Account{Address: payer.Address, Sign: func(ctx context.Context, _ *big.Int, _ *types.Transaction) (*types.Transaction, error) {
			calls.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		var sends sync.WaitGroup
		for range 2 { // the second waits behind the first
			sends.Go(func() {
				_, err := s.Ledger.Send(t.Context(), hung, payment)
				expect.Is(t, err, ledgerconn.ErrClosed)
			})
			time.Sleep(time.Second)
		}
		start := time.Now()
		expect.OK(t, s.conn.Close(t.Context()))
		sends.Wait()
		expect.Equal(t, "the time from Close until the sends have returned", time.Since(start), 0)
		expect.Equal(t, "calls of the signer", calls.Load(), 1)
	})
}

func TestAFailedSignerIsReportedWithoutWaitingForOthers(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		// The first send holds the account's turn, so that the next two make one batch.
		var sends sync.WaitGroup
		defer sends.Wait()
		for _, takes := range []time.Duration{10 * time.Second, time.Hour} {
			sends.Go(func() { _, _ = s.Ledger.Send(t.Context(), signingIn(t, takes), payment) })
			time.Sleep(time.Second)
		}
		locked := errors.New("the key is locked")
		failing := ledgerconn.Account{Address: payer.Address, Signer: func(common.Address, *types.Transaction) (*types.Transaction, error) {
			return nil, locked
		}}
		start := time.Now()
		_, err := s.Ledger.Send(t.Context(), failing, payment)
		expect.Is(t, err, locked)
		expect.Between(t, "the wait for the signer's error", time.Since(start), 0, 10*time.Second)
	})
}

func TestDeadChainsLeaveASoundOneItsWorkers(t *testing.T) {
	for name, tc := range map[string]struct {
		workers int
		fault   fakenode.Script
		// after allows for each dead chain to have a worker until it finds its outage, where there are too few to reserve.
		after time.Duration
	}{
		"that hang, with the default workers": {0, fakenode.Hang, time.Second},
		"that are down, with four workers":    {4, fakenode.Body(http.StatusServiceUnavailable, ""), 20 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			nodes := fakenode.NewNetwork(t, 2)
			cfg := ledgerconn.Config{Workers: tc.workers, Chains: map[string]ledgerconn.ChainConfig{}}
			for i := range 41 {
				cfg.Chains[fmt.Sprint(i)] = ledgerconn.ChainConfig{URLs: []string{nodes.URL(min(i, 1))}, Options: []provider.Option{provider.WithDialer(nodes.Dial)}}
			}
			conn := openAll(t, cfg)
			nodes.Nodes[1].On(fakenode.Any, tc.fault)
			for i := range 40 * 10 {
				go func() { _, _ = chainOf(t, conn, fmt.Sprint(1+i%40)).Ledger.Balance(t.Context(), someone) }()
			}
			<-time.After(tc.after)
			start := time.Now()
			_, err := chainOf(t, conn, "0").Ledger.Balance(t.Context(), someone)
			expect.OK(t, err)
			expect.Equal(t, "the time of a read beside 40 chains "+name, time.Since(start), 0)
		})
	}
}

// Filecoin has heights without a block, and answers for them with an error.
func TestASearchPassesOverASkippedHeightOnly(t *testing.T) {
	const hashOffset = 1000 // a block's hash is its number plus this
	for _, skipped := range []bool{true, false} {
		inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			p, err := s.Ledger.Send(t.Context(), payer, payment)
			expect.OK(t, err)
			block := func(n uint64) fakenode.Script {
				parent, txs := n-1, ""
				if n == 51 && skipped {
					parent = 49
				} else if n == 60 {
					txs = fmt.Sprintf(`{"hash":"%#064x","from":"%s","nonce":"0x5"}`, 9, payer.Address)
				}
				return fakenode.Result(fmt.Sprintf(`{"number":"%#x","hash":"%#064x","parentHash":"%#064x","timestamp":"%#x","transactions":[%s]}`, n, n+hashOffset, parent+hashOffset, 1<<40, txs))
			}
			serve := func(w http.ResponseWriter, r *fakenode.Request) {
				which, full := jsonrpc.String(jsonrpc.Param(r.Calls[0].Params, 0)), string(jsonrpc.Param(r.Calls[0].Params, 1)) == "true"
				n, numbered := new(big.Int).SetString(strings.TrimPrefix(which, "0x"), 16)
				switch {
				case !numbered:
					block(100)(w, r)
				case n.Uint64() >= hashOffset:
					block(n.Uint64()-hashOffset)(w, r)
				case n.Uint64() == 50:
					fakenode.Error(12, "requested epoch was a null round")(w, r)
				case n.Uint64() == 60 && !full:
					fakenode.Result(fmt.Sprintf(`{"number":"0x3c","hash":"%#064x"}`, 60+hashOffset))(w, r)
				default:
					block(n.Uint64())(w, r)
				}
			}
			s.on("eth_getBlockByNumber", serve)
			s.on("eth_getBlockByHash", serve)
			s.on("eth_getTransactionCount", fakenode.Result(`"0x6"`))
			_, err = p.Wait(t.Context(), ledgerconn.RetryAttempts(8))
			want := ledgerconn.ErrNotMined
			if skipped {
				want = ledgerconn.ErrReplaced
			}
			expect.Is(t, err, want)
		})
	}
}

func TestAReceiptMustFitItsRequestAndItsBlock(t *testing.T) {
	sound, _ := (&types.Receipt{Status: 1, TxHash: hash, BlockNumber: big.NewInt(90), BlockHash: common.Hash{31: 91}, Logs: []*types.Log{}}).MarshalJSON()
	for name, tc := range map[string]struct {
		receipt string
		listed  common.Hash
		ok      bool
	}{
		"a sound receipt":              {string(sound), hash, true},
		"that of another transaction":  {strings.Replace(string(sound), hash.Hex(), common.Hash{2}.Hex(), 1), common.Hash{2}, false},
		"one that its block lacks":     {string(sound), common.Hash{2}, false},
		"one with no status or a root": {strings.Replace(string(sound), `"status":"0x1"`, `"status":null`, 1), hash, false},
	} {
		inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
			s.on(getReceipt, fakenode.Result(tc.receipt))
			s.on("eth_getBlockByNumber", fakenode.Result(fmt.Sprintf(`{"number":"0x5a","hash":"%#064x","transactions":["%s"]}`, 91, tc.listed)))
			_, err := s.Ledger.Receipt(t.Context(), hash, ledgerconn.RetryAttempts(1))
			expect.Equal(t, name+" ends the wait", err == nil, tc.ok)
		})
	}
}

func TestOnlyTheAccountsOwnSignedTransactionReplacesOne(t *testing.T) {
	own := fmt.Sprintf(`"from":"%s","r":"0x1"`, payer.Address)
	for name, tc := range map[string]struct {
		members string
		// finalized is what the node says when it is asked together with the block's hash.
		finalized uint64
		want      ledgerconn.Code
	}{
		"the account's":                    {own, 100, ledgerconn.ErrReplaced},
		"another account's":                {fmt.Sprintf(`"from":"%s","r":"0x1"`, someone), 100, ledgerconn.ErrNotMined},
		"a rollup's deposit":               {fmt.Sprintf(`"from":"%s","r":"0x0"`, payer.Address), 100, ledgerconn.ErrNotMined},
		"at a node that has not finalized": {own, 10, ledgerconn.ErrNotMined},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
				p, err := s.Ledger.Track(signed(t, payer, &types.DynamicFeeTx{}))
				expect.OK(t, err)
				s.on("eth_getBlockByNumber", func(w http.ResponseWriter, r *fakenode.Request) {
					var replies []string
					for _, call := range r.Calls {
						n, numbered := dialect.Quantity(jsonrpc.Param(call.Params, 0))
						if !numbered {
							n = map[bool]uint64{false: 100, true: tc.finalized}[r.Batch]
						}
						txs := ""
						if n == 20 && string(jsonrpc.Param(call.Params, 1)) == "true" {
							txs = fmt.Sprintf(`{"hash":"%#064x","nonce":"0x0",%s}`, 9, tc.members)
						}
						block := fmt.Appendf(nil, `{"number":"%#x","hash":"%#064x","timestamp":"0xffffffff","transactions":[%s]}`, n, n+1, txs)
						replies = append(replies, string(jsonrpc.AppendResponse(nil, call.ID, block, nil)))
					}
					r.Send(w, replies)
				})
				_, err = p.Wait(t.Context(), ledgerconn.RetryAttempts(6))
				expect.Is(t, err, tc.want)
			})
		})
	}
}
