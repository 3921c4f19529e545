package interop

import (
	"bufio"
	"context"
	"io"
	"math/big"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/differential"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var devNodes = map[string][]string{
	"anvil":   {"--host", "127.0.0.1", "--port", "0", "--chain-id", "1337"},
	"hardhat": {"node", "--hostname", "127.0.0.1", "--port", "0"},
}

// startDevNode returns the address of a node that mines each transaction at once, and an account that it has funded.
func startDevNode(t *testing.T, name string) (string, providertest.Account) {
	if _, err := os.Stat("node_modules"); err != nil {
		t.Skip("run npm ci in this folder first")
	}
	cmd := exec.CommandContext(t.Context(), "node_modules/.bin/"+name, devNodes[name]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // which Anvil's launcher passes on
	cmd.WaitDelay, cmd.Stderr = 5*time.Second, os.Stderr
	cmd.Env = append(os.Environ(), "CI=true") // Hardhat then asks nothing, and reports nothing
	out, _ := cmd.StdoutPipe()
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	var address string
	for lines := bufio.NewScanner(out); address == "" && lines.Scan(); {
		address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(lines.Text())
	}
	go func() { _, _ = io.Copy(io.Discard, out) }()

	key := crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("interop")))
	account := providertest.Account{Address: crypto.PubkeyToAddress(key.PublicKey), Key: key}
	control, err := rpc.Dial("http://" + address)
	expect.OK(t, err)
	defer control.Close()
	expect.OK(t, control.Call(nil, "hardhat_setBalance", account.Address, "0x1000000000000000000000"))
	return address, account
}

func dial(t *testing.T, urls string, opts ...provider.Option) *provider.Client {
	c, err := provider.Dial(t.Context(), urls, opts...)
	expect.OK(t, err)
	t.Cleanup(c.Close)
	return c
}

func receive[T any](ctx context.Context, t *testing.T, ch <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-ch:
	case <-ctx.Done():
		t.Fatal("the stream has stalled")
	}
	return item
}

func TestSoundDevNodesRaiseNoAlarm(t *testing.T) {
	for name := range devNodes {
		t.Run(name, func(t *testing.T) {
			address, account := startDevNode(t, name)
			for _, urls := range []string{"http://" + address, "ws://" + address, "http://" + address + ",ws://" + address + ",http://" + address + "/?third"} {
				useDevNode(t, dial(t, urls), account)
			}
			useDevNode(t, dial(t, "http://"+address, provider.WithProofs()), account)
		})
	}
}

func useDevNode(t *testing.T, c *provider.Client, account providertest.Account) {
	const transactions = 8
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	start, err := c.BlockNumber(ctx)
	expect.OK(t, err)
	logs, heads, receipts := make(chan types.Log, 100), make(chan *types.Header, 100), make(chan []*types.Receipt, 100)
	_, err = c.SubscribeFilterLogs(ctx, ethereum.FilterQuery{}, logs)
	expect.OK(t, err)
	_, err = c.SubscribeNewHead(ctx, heads)
	expect.OK(t, err)
	_, err = c.SubscribeTransactionReceipts(ctx, nil, receipts)
	expect.OK(t, err)
	for range transactions {
		nonce, err := c.PendingNonceAt(ctx, account.Address)
		expect.OK(t, err)
		twoLogs := common.FromHex("435f5fa1" + "5f5fa0")
		tx, err := account.Sign(account.Address, types.NewTx(&types.DynamicFeeTx{Nonce: nonce, Gas: 500_000, GasFeeCap: big.NewInt(1e11), GasTipCap: big.NewInt(1e9), Data: twoLogs}))
		expect.OK(t, err)
		expect.OK(t, c.SendTransaction(ctx, tx))

		header := receive(ctx, t, heads)
		expect.Equal(t, "streamed receipt", receive(ctx, t, receipts)[0].TxHash, tx.Hash())
		for range 2 {
			expect.Equal(t, "streamed log", receive(ctx, t, logs).TxHash, tx.Hash())
		}
		receipt, err := c.TransactionReceipt(ctx, tx.Hash())
		expect.OK(t, err)
		expect.Equal(t, "hash of the streamed header", header.Hash(), receipt.BlockHash)
		_, err = c.BlockByNumber(ctx, header.Number)
		expect.OK(t, err)
		_, err = c.BlockReceipts(ctx, rpc.BlockNumberOrHashWithHash(receipt.BlockHash, false))
		if provider.ClassOf(err) != rotation.Unsupported { // Hardhat lacks the method
			expect.OK(t, err)
		}
		expect.OK(t, c.CallContext(ctx, nil, "eth_getBlockByNumber", "pending", true))
	}
	all, err := c.FilterLogs(ctx, ethereum.FilterQuery{FromBlock: new(big.Int).SetUint64(start + 1)})
	expect.OK(t, err)
	expect.Equal(t, "logs of the range", len(all), 2*transactions)
	_, err = c.HeaderByNumber(ctx, new(big.Int))
	expect.OK(t, err)
	for _, e := range c.Status().Endpoints {
		if len(e.Caught) > 0 || e.Forked || e.LoadBalanced || e.Failures > 0 {
			t.Errorf("a sound endpoint is blamed: %+v", e)
		}
	}
	c.Close()
}

func TestCachedJoinedAndPackedReadsEqualPlainOnesOnAnvil(t *testing.T) {
	address, account := startDevNode(t, "anvil")
	plain, err := ethclient.Dial("http://" + address)
	expect.OK(t, err)
	defer plain.Close()
	client := dial(t, "http://"+address)
	differential.Chain{
		Plain: plain, Account: account,
		Mine:  func() { expect.OK(t, plain.Client().Call(nil, "evm_mine")) },
		Reorg: func(depth uint64) { expect.OK(t, plain.Client().Call(nil, "anvil_reorg", depth, []string{})) },
	}.Run(t, client, 1, 6)

	snap, err := client.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	billed := func() (sum uint64) {
		for _, b := range client.Status().Endpoints[0].Billed {
			sum += b.Calls
		}
		return sum
	}
	before := billed()
	var reads sync.WaitGroup
	for i := range int64(200) {
		reads.Go(func() {
			_, err := snap.BalanceAt(t.Context(), common.BigToAddress(big.NewInt(1000+i)), nil)
			expect.Equal(t, "error", err, nil)
		})
	}
	reads.Wait()
	expect.Between(t, "calls for 200 balances, which shows that Anvil runs packs", billed()-before, 1, 100)
}
