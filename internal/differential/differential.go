// Package differential is the test that cached, joined and packed reads equal plain ones. It runs on any development node.
package differential

import (
	"context"
	"fmt"
	"math/big"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// Programs are contracts that would show a pack which is not faithful.
var Programs = []struct{ Name, Code string }{
	{"counts its calls in storage", "5f54600101805f555f5260205ff3"},
	{"counts its calls in transient storage", "5f5c600101805f5d5f5260205ff3"},
	{"returns its sender and origin", "335f523260205260405ff3"},
	{"returns its input", "365f5f37365ff3"},
	{"reverts with its input", "365f5f37365ffd"},
	{"returns the block's number and its own balance", "435f524760205260405ff3"},
	{"returns what the zero address does", "6020602060205f5f5f5af15f523d60405260605ff3"},
	{"returns nothing", "00"},
	{"is not valid", "fe"},
	{"returns 100 KB", "620186a05ff3"},
}

// Chain is a node that the test can change.
type Chain struct {
	Plain   *ethclient.Client
	Account providertest.Account
	// Mine makes a block of what has been sent, and Reorg replaces the last blocks.
	Mine  func()
	Reorg func(depth uint64)
}

// Send signs and sends a transaction, and returns its nonce.
func (c Chain) Send(t *testing.T, to *common.Address, wei int64, data []byte) uint64 {
	nonce, err := c.Plain.PendingNonceAt(t.Context(), c.Account.Address)
	expect.OK(t, err)
	tx, err := c.Account.Sign(c.Account.Address, types.NewTx(&types.LegacyTx{Nonce: nonce, To: to, Value: big.NewInt(wei), Gas: 500_000, GasPrice: big.NewInt(1e11), Data: data}))
	expect.OK(t, err)
	expect.OK(t, c.Plain.SendTransaction(t.Context(), tx))
	c.Mine()
	return nonce
}

// Deploy makes a contract of under 256 bytes.
func (c Chain) Deploy(t *testing.T, code string) common.Address {
	creation := fmt.Sprintf("60%02x8060095f395ff3%s", len(code)/2, code)
	return crypto.CreateAddress(c.Account.Address, c.Send(t, nil, 0, common.FromHex(creation)))
}

// Run changes the chain for so many rounds, and after each compares the client's reads with plain ones.
func (c Chain) Run(t *testing.T, client *provider.Client, seed uint64, rounds int) {
	var contracts []common.Address
	for _, program := range Programs {
		contracts = append(contracts, c.Deploy(t, program.Code))
	}
	random := rand.New(rand.NewPCG(seed, 18))
	for round := range rounds {
		for range 3 {
			c.Send(t, &contracts[[]int{0, 5}[random.IntN(2)]], random.Int64N(1000), nil)
		}
		c.compare(t, client, contracts, random)
		if round%2 == 0 {
			c.Reorg(1 + random.Uint64N(3))
			c.Mine()
			c.compare(t, client, contracts, random)
		}
	}
}

type reader interface {
	ethereum.ContractCaller
	BalanceAt(context.Context, common.Address, *big.Int) (*big.Int, error)
}

func describe[T any](value T, err error) string {
	if data, reverted := ethclient.RevertErrorData(err); reverted && len(data) > 0 {
		return fmt.Sprintf("reverted with %x", data)
	} else if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%x", any(value))
}

// compare makes each read many times at once: of the newest block, of a snapshot of it, and of the block before by its number and hash.
func (c Chain) compare(t *testing.T, client *provider.Client, contracts []common.Address, random *rand.Rand) {
	ctx := t.Context()
	head, err := c.Plain.HeaderByNumber(ctx, nil)
	expect.OK(t, err)
	snap, err := client.Snapshot(ctx, nil)
	expect.OK(t, err)
	expect.Equal(t, "hash of the snapshot", snap.Hash(), head.Hash())
	before := new(big.Int).Sub(head.Number, common.Big1)

	var reads sync.WaitGroup
	for range 150 {
		which := random.IntN(len(contracts))
		name, address := Programs[which].Name, contracts[which]
		msg := ethereum.CallMsg{To: &address, Data: []byte{1, 2, 3, byte(random.IntN(4))}[:4*random.IntN(2)]}
		var (
			ours   reader = snap
			number *big.Int
		)
		switch random.IntN(6) {
		case 0:
			ours = client
		case 1:
			ours, number = client, before
		case 2:
			msg.From = c.Account.Address
		}
		reads.Go(func() {
			what := fmt.Sprintf("through %T, at block %v of %v, the contract that %s", ours, number, head.Number, name)
			expect.Equal(t, what, describe(ours.CallContract(ctx, msg, number)), describe(c.Plain.CallContract(ctx, msg, number)))
		})
		reads.Go(func() {
			expect.Equal(t, "balance", describe(ours.BalanceAt(ctx, address, number)), describe(c.Plain.BalanceAt(ctx, address, number)))
			got := describe(client.BalanceAtHash(ctx, address, head.ParentHash))
			expect.Equal(t, "balance by hash", got, describe(c.Plain.BalanceAtHash(ctx, address, head.ParentHash)))
		})
	}
	reads.Wait()
}
