package provider_test

import (
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/google/go-cmp/cmp"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func billed(chain *providertest.Chain) (sum int) {
	for _, e := range chain.Endpoints {
		sum += e.Calls()
	}
	return sum
}

// It is not parallel, as polls would add to the count while other tests starve it.
func TestAStreamCatchesUpByRangeAndStillFollowsAReorg(t *testing.T) {
	for endpoints, most := range map[int]int{1: 70, 2: 50} {
		chain := providertest.New(t, endpoints)
		for block := range 240 {
			if block%7 == 0 {
				emit(t, chain, 0)
			}
			chain.Mine()
		}
		var held []types.Log
		reorged := false
		for step, err := range dial(t, chain.URLs(), patient).FollowLogs(within(t, time.Minute), ethereum.FilterQuery{FromBlock: common.Big1}, provider.Checkpoint{}) {
			expect.OK(t, err)
			held = apply(t, held, step.Logs...)
			if step.Through.Number == 241 && !reorged {
				reorged = true
				expect.Between(t, fmt.Sprint("calls for 240 blocks on ", endpoints, " endpoints"), billed(chain), 1, most)
				expect.OK(t, chain.Reorg(30)) // into the range
			} else if step.Through.Number == 242 {
				break
			}
		}
		expect.Equal(t, "difference", cmp.Diff(canonical(t, chain), held), "")
	}
}

func TestFollowLogsCanWaitForConfirmationsOrFinality(t *testing.T) {
	t.Parallel()
	chain := withHistory(t, 1, 40)
	finalized := big.NewInt(int64(rpc.FinalizedBlockNumber))
	for name, tc := range map[string]struct {
		to      *big.Int
		options []provider.FollowOption
		last    func(head uint64) uint64
	}{
		"5 confirmations": {nil, []provider.FollowOption{provider.Confirmations(5)}, func(head uint64) uint64 { return head - 4 }},
		"finalized":       {finalized, nil, func(head uint64) uint64 { return head / 32 * 32 }},
		"safe":            {big.NewInt(int64(rpc.SafeBlockNumber)), nil, func(head uint64) uint64 { return head }},
	} {
		head, moved := chain.Mine(), false
		var held []types.Log
		q := ethereum.FilterQuery{FromBlock: common.Big1, ToBlock: tc.to}
		for step, err := range dial(t, chain.URLs()).FollowLogs(within(t, time.Minute), q, provider.Checkpoint{}, tc.options...) {
			expect.OK(t, err)
			held = apply(t, held, step.Logs...)
			expect.Between(t, name+": checkpoint", step.Through.Number, 1, tc.last(head))
			if step.Through.Number < tc.last(head) {
				continue
			} else if moved {
				break
			}
			for range 32 {
				emit(t, chain, 0)
				head, moved = chain.Mine(), true
			}
		}
		want, err := chain.Truth.FilterLogs(t.Context(), blocksFrom(1, int64(tc.last(head))))
		expect.OK(t, err)
		expect.Equal(t, name+": difference", cmp.Diff(want, held), "")
	}
}

func TestSubscriptionsShareTheirCalls(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 1)
	c, logs := dial(t, chain.WSURLs()), make(chan types.Log, 1000)
	var sub ethereum.Subscription
	for i := range 50 {
		var err error
		sub, err = c.SubscribeFilterLogs(t.Context(), ethereum.FilterQuery{Topics: [][]common.Hash{{common.BigToHash(common.Big2), {byte(i)}}}}, logs)
		expect.OK(t, err)
	}
	emit(t, chain, 0)
	chain.Mine()
	for range 50 {
		receive(t, logs, sub)
	}
	expect.Equal(t, "reads of the block's receipts", chain.Endpoints[0].Calls("eth_getBlockReceipts"), 1)
}

func TestPendingTransactionsAreStreamedAcrossAFailover(t *testing.T) {
	t.Parallel()
	chain := providertest.New(t, 2)
	_, err := dial(t, chain.URLs()).SubscribePendingTransactions(t.Context(), make(chan common.Hash))
	expect.Is(t, err, rpc.ErrNotificationsUnsupported)

	c := dial(t, chain.WSURLs())
	hashes, more, txs := make(chan common.Hash, 1000), make(chan common.Hash, 1000), make(chan *types.Transaction, 1000)
	sub, err := c.SubscribePendingTransactions(t.Context(), hashes)
	expect.OK(t, err)
	_, err = c.SubscribePendingTransactions(t.Context(), more)
	expect.OK(t, err)
	expect.Equal(t, "subscriptions for two readers", chain.Endpoints[0].Calls("eth_subscribe"), 1)
	_, err = c.SubscribeFullPendingTransactions(t.Context(), txs)
	expect.OK(t, err)

	// A node starts to notify a moment after it has answered, so transactions are sent until one shows.
	sentBy := map[common.Hash]common.Address{}
	sendUntilSeen := func(account providertest.Account) {
		isNew := func(hash common.Hash) bool {
			sender, sent := sentBy[hash]
			expect.Equal(t, "what was notified had been sent", sent, true)
			return sender == account.Address
		}
		ticker := time.NewTicker(20 * time.Millisecond)
		defer ticker.Stop()
		var first, second, full bool
		for nonce := uint64(0); !first || !second || !full; {
			select {
			case hash := <-hashes:
				first = isNew(hash) || first
			case hash := <-more:
				second = isNew(hash) || second
			case tx := <-txs:
				full = isNew(tx.Hash()) || full
			case <-ticker.C:
				if nonce == 900 {
					t.Fatalf("the readers that have seen any of %d transactions: %v, %v, %v", nonce, first, second, full)
				}
				tx := account.Transfer(nonce, someone, common.Big1)
				sentBy[tx.Hash()] = account.Address
				expect.OK(t, c.SendTransaction(t.Context(), tx))
				nonce++
			}
		}
	}
	sendUntilSeen(chain.Accounts[0])
	chain.Endpoints[0].Set(providertest.Down())
	_, err = c.BlockNumber(t.Context())
	expect.OK(t, err)
	sendUntilSeen(chain.Accounts[1])
	c.Close()
	expect.Is(t, <-sub.Err(), provider.ErrClosed)
}
