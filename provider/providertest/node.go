package providertest

import (
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/txpool"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/eth"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/eth/filters"
	"github.com/ethereum/go-ethereum/node"
	"github.com/ethereum/go-ethereum/p2p"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/ethereum/go-ethereum/version"
)

// gethNode is a node with no disk and no peers.
type gethNode struct {
	stack *node.Node
	eth   *eth.Ethereum
	rpc   *rpc.Server
	// following is held while it takes in blocks. Geth shows a block before it has updated its pool.
	following sync.RWMutex
}

// ServeHTTP answers once the node has taken in the blocks that it was given.
func (n *gethNode) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.following.RLock()
	server := n.rpc
	n.following.RUnlock() // a synchronous send waits for the next block
	server.ServeHTTP(w, r)
}

func startNode(genesis *core.Genesis) (*gethNode, error) {
	release := fmt.Sprintf("%d.%d.%d", version.Major, version.Minor, version.Patch)
	stack, err := node.New(&node.Config{Name: "Geth", Version: release, P2P: p2p.Config{NoDiscovery: true, NoDial: true}})
	if err != nil {
		return nil, err
	}
	cfg := ethconfig.Defaults
	cfg.Genesis, cfg.NetworkId, cfg.SyncMode = genesis, genesis.Config.ChainID.Uint64(), ethconfig.FullSync
	cfg.TrieCleanCache, cfg.TrieDirtyCache, cfg.SnapshotCache = 4, 16, 4
	cfg.Miner.GasCeil, cfg.Miner.GasPrice = genesis.GasLimit, big.NewInt(1)
	cfg.Miner.Recommit = time.Hour // a block that takes longer to fill is sealed without the rest
	cfg.LogNoHistory = true
	// Without this, geth answers success to a send that its pool refused for now.
	cfg.TxPool.NoLocals = true
	// Pools meet only in blocks, so each sees gaps that gossip would have filled.
	cfg.TxPool.AccountQueue, cfg.TxPool.GlobalQueue = 8192, 8192

	n := &gethNode{stack: stack}
	if n.eth, err = eth.New(stack, &cfg); err == nil {
		api := filters.NewFilterAPI(filters.NewFilterSystem(n.eth.APIBackend, filters.Config{}))
		stack.RegisterAPIs([]rpc.API{{Namespace: "eth", Service: api}})
		err = stack.Start()
	}
	if err == nil {
		n.rpc, err = stack.RPCHandler()
	}
	if err != nil {
		return nil, errors.Join(err, stack.Close())
	}
	return n, nil
}

// pooled returns every transaction in the node's pool.
func (n *gethNode) pooled() (txs []*types.Transaction) {
	pending, queued := n.eth.TxPool().Content()
	for _, list := range pending {
		txs = append(txs, list...)
	}
	for _, list := range queued {
		txs = append(txs, list...)
	}
	// Content leaves out blob transactions.
	withBlobs, _ := n.eth.TxPool().Pending(txpool.PendingFilter{BlobTxs: true, BlobVersion: types.BlobSidecarVersion1})
	for _, list := range withBlobs {
		for _, lazy := range list {
			if tx := lazy.Resolve(); tx != nil {
				txs = append(txs, tx)
			}
		}
	}
	return txs
}

// follow brings the node to the leader's head, through a reorg if need be.
func (n *gethNode) follow(leader *gethNode) error {
	n.following.Lock()
	defer n.following.Unlock()
	ours, theirs := n.eth.BlockChain(), leader.eth.BlockChain()
	head := theirs.GetBlockByHash(theirs.CurrentBlock().Hash())
	var missing types.Blocks
	for b := head; ours.GetCanonicalHash(b.NumberU64()) != b.Hash(); b = theirs.GetBlockByHash(b.ParentHash()) {
		missing = append(missing, b)
	}
	slices.Reverse(missing)
	if _, err := ours.InsertChain(missing); err != nil {
		return err
	}
	if ours.CurrentBlock().Hash() != head.Hash() {
		if _, err := ours.SetCanonical(head); err != nil {
			return err
		}
	}
	ours.SetSafe(theirs.CurrentSafeBlock())
	ours.SetFinalized(theirs.CurrentFinalBlock())
	return n.eth.TxPool().Sync()
}
