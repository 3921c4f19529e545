package providertest

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/eth/catalyst"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/params"
)

// ChainID is the id of every Chain.
const ChainID = 1337

const (
	accounts     = 10
	gasLimit     = 100_000_000
	maxEndpoints = 64
)

// Chain is one chain, served by several endpoints.
type Chain struct {
	Endpoints []*Endpoint
	// Accounts hold a million ether each. Their keys are public: never use them elsewhere.
	Accounts []Account
	// Truth reads the chain directly, whatever the endpoints are doing.
	Truth *ethclient.Client

	mu     sync.Mutex // one block at a time
	sealer *gethNode
	beacon *catalyst.SimulatedBeacon
	nodes  []*gethNode // one for each endpoint

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	miners sync.WaitGroup
}

// Account is a funded account.
type Account struct {
	Address common.Address
	Key     *ecdsa.PrivateKey
}

// Sign signs a transaction for the chain. It is a bind.SignerFn.
func (a Account) Sign(_ common.Address, tx *types.Transaction) (*types.Transaction, error) {
	return types.SignTx(tx, types.LatestSignerForChainID(big.NewInt(ChainID)), a.Key)
}

// Transfer returns a signed payment, with fees high enough to be mined.
func (a Account) Transfer(nonce uint64, to common.Address, wei *big.Int) *types.Transaction {
	return types.MustSignNewTx(a.Key, types.LatestSignerForChainID(big.NewInt(ChainID)), &types.DynamicFeeTx{
		Nonce: nonce, To: &to, Value: wei, Gas: 300_000, GasTipCap: big.NewInt(params.GWei), GasFeeCap: big.NewInt(100 * params.GWei),
	})
}

// New is Start for a test, which closes the chain when it ends.
func New(t testing.TB, endpoints int) *Chain {
	t.Helper()
	c, err := Start(endpoints)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Start returns a chain at block 1, with so many endpoints. It makes no more blocks until told to.
func Start(endpoints int) (*Chain, error) {
	if endpoints < 1 || endpoints > maxEndpoints {
		return nil, fmt.Errorf("providertest: %d endpoints is not between 1 and %d", endpoints, maxEndpoints)
	}
	c := new(Chain)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if err := c.start(endpoints); err != nil {
		c.Close()
		return nil, fmt.Errorf("providertest: %w", err)
	}
	return c, nil
}

func (c *Chain) start(endpoints int) (err error) {
	genesis := core.DeveloperGenesisBlock(gasLimit, nil)
	// Later forks reprice gas, and would break every test that pays a new account with 21,000.
	genesis.Config.AmsterdamTime, genesis.Config.BogotaTime = nil, nil
	for i := range accounts {
		key := crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Append(nil, "rpcrotor test account ", i)))
		c.Accounts = append(c.Accounts, Account{crypto.PubkeyToAddress(key.PublicKey), key})
		genesis.Alloc[c.Accounts[i].Address] = types.Account{Balance: new(big.Int).Mul(big.NewInt(1e6), big.NewInt(params.Ether))}
	}
	if c.sealer, err = startNode(genesis); err != nil {
		return err
	}
	c.Truth = ethclient.NewClient(c.sealer.stack.Attach())
	if c.beacon, err = catalyst.NewSimulatedBeacon(0, common.Address{}, c.sealer.eth); err != nil {
		return err
	}
	for range endpoints {
		n, err := startNode(genesis)
		if err != nil {
			return err
		}
		c.nodes = append(c.nodes, n)
		e, err := serve(n, n.rpc)
		if err != nil {
			return err
		}
		e.catchUp = c.sync
		c.Endpoints = append(c.Endpoints, e)
	}
	c.Mine()
	// Until its index is built, a node answers "cannot tell" where it means "not found".
	deadline := time.Now().Add(30 * time.Second)
	for _, n := range c.all() {
		for !n.eth.BlockChain().TxIndexDone() {
			if time.Now().After(deadline) {
				return errors.New("a node did not index its first block")
			}
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}

// URLs lists the endpoints for provider.Dial.
func (c *Chain) URLs() string {
	urls := make([]string, len(c.Endpoints))
	for i, e := range c.Endpoints {
		urls[i] = e.URL
	}
	return strings.Join(urls, ",")
}

// WSURLs lists them as WebSocket URLs.
func (c *Chain) WSURLs() string { return strings.ReplaceAll(c.URLs(), "http://", "ws://") }

// Mine seals a block with what the pools hold, and returns its number.
func (c *Chain) Mine() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, n := range c.nodes {
		if !c.Endpoints[i].faults().isolated {
			c.sealer.eth.TxPool().Add(n.pooled(), true) // it refuses those that it already has
		}
	}
	c.beacon.Commit()
	c.spread()
	return c.sealer.eth.BlockChain().CurrentBlock().Number.Uint64()
}

// MineEvery mines at the interval, until stop is called or the chain is closed.
func (c *Chain) MineEvery(interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan struct{})
	ticker := time.NewTicker(interval)
	c.miners.Go(func() {
		defer close(done)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.Mine()
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		<-done
	}
}

// Reorg replaces the last depth blocks with depth+1 empty ones. Their
// transactions go back to the pools, for the next Mine.
func (c *Chain) Reorg(depth uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	chain := c.sealer.eth.BlockChain()
	head := chain.CurrentBlock().Number.Uint64()
	if depth >= head {
		return fmt.Errorf("providertest: cannot replace %d blocks of %d", depth, head)
	}
	if _, err := chain.SetCanonical(chain.GetBlockByNumber(head - depth)); err != nil {
		return fmt.Errorf("providertest: %w", err)
	}
	c.sealer.eth.TxPool().Clear()
	for range depth + 1 {
		c.beacon.Commit()
	}
	c.spread()
	return nil
}

// Pending returns the transactions in the endpoints' pools. One that several pools hold is repeated.
// Wait for a transaction here before you mine it: [Endpoint.Writes] lists it before the node has seen it.
func (c *Chain) Pending() (txs []*types.Transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		txs = append(txs, n.pooled()...)
	}
	return txs
}

// DropPending empties every pool, as if the network had forgotten what is not yet mined.
func (c *Chain) DropPending() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.all() {
		n.eth.TxPool().Clear()
	}
}

func (c *Chain) sync() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spread()
}

// spread gives the sealer's blocks to the nodes that are not lagging. The caller holds mu.
func (c *Chain) spread() {
	for i, n := range c.nodes {
		if c.ctx.Err() != nil || c.Endpoints[i].faults().lagging {
			continue
		}
		if err := n.follow(c.sealer); err != nil {
			panic(fmt.Errorf("providertest: a node refused its own chain's block: %w", err))
		}
	}
}

// Close stops the endpoints and the nodes.
func (c *Chain) Close() {
	c.cancel()
	c.miners.Wait()
	for _, e := range c.Endpoints {
		e.Close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Truth != nil {
		c.Truth.Close()
	}
	for _, n := range c.all() {
		if n != nil {
			_ = n.stack.Close()
		}
	}
}

func (c *Chain) all() []*gethNode { return append([]*gethNode{c.sealer}, c.nodes...) }
