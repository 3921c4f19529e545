package txmgr

import (
	"encoding/binary"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// This file is the simulated chain of one account. Transactions are not signed: their hashes tell them apart.

const simBlockTime = time.Second

var simAccount = common.HexToAddress("0xacc0")

// behaviour is what the chain does with transactions to one address.
type behaviour uint8

const (
	works         behaviour = iota
	reverts                 // in estimates and in blocks
	revertsInside           // only in blocks
	pausable                // reverts while the chain is paused
	refused                 // every pool refuses it, in unknown words
	noCode                  // it succeeds, and does nothing
)

type simTx struct {
	tx            *types.Transaction
	authorization bool // it is another's transaction, with an authorization of the account that has tx's nonce
	failed        bool
}

type simBlock struct {
	hash    common.Hash
	time    time.Time
	txs     []simTx
	count   uint64
	balance int64
}

// view is a chain as some node has it. Its blocks never change.
type view struct {
	blocks []*simBlock
	final  uint64
}

func (v view) head() uint64   { return uint64(len(v.blocks) - 1) }
func (v view) tip() *simBlock { return v.blocks[v.head()] }

// simNode is one node behind an endpoint.
type simNode struct {
	view
	pool map[uint64]*types.Transaction

	lags       int    // blocks for which it takes no new one
	swallows   bool   // its pool never reaches a block
	indexLag   uint64 // its newest blocks have no receipts by hash
	indexDepth uint64 // if not 0, only so many blocks have receipts by hash
	noReceipts bool   // it cannot give those of a block either
	stateDepth uint64 // if not 0, it has the state of only so many blocks
	saysZero   bool   // and gives a count of 0 for the others
	minBump    int64
}

type simChain struct {
	view
	random     *rand.Rand
	now        time.Time
	finalDepth uint64
	endpoints  [][]*simNode
	// limbo holds transactions that somebody has kept, although no pool shows them. They can be mined at any time.
	limbo      []*types.Transaction
	behaviours map[common.Address]behaviour
	paused     bool
	minTip     int64           // that a block wants
	deposit    int64           // added to the balance in the next block
	undone     map[uint64]bool // the nonces whose use a reorg has undone
	made       uint64
}

func (c *simChain) chance(p float64) bool { return c.random.Float64() < p }

func (c *simChain) nodes() []*simNode { return slices.Concat(c.endpoints...) }

func (c *simChain) fails(tx *types.Transaction) bool {
	b := c.behaviours[*tx.To()]
	return b == reverts || b == revertsInside || b == pausable && c.paused
}

// mine makes a block of the forced transactions that fit, and of those in the pools and in limbo.
func (c *simChain) mine(forced ...simTx) {
	c.now = c.now.Add(simBlockTime)
	c.made++
	b := &simBlock{time: c.now, count: c.tip().count, balance: max(c.tip().balance+c.deposit, 0)}
	c.deposit = 0
	binary.BigEndian.PutUint64(b.hash[:], c.made)
	for _, t := range forced {
		if t.tx.Nonce() == b.count {
			b.txs = append(b.txs, t)
			b.count++
		} else if t.authorization { // a block holds one that is out of turn too, and ignores it
			b.txs = append(b.txs, t)
		}
	}
	for tx := c.pick(b); tx != nil; tx = c.pick(b) {
		t := simTx{tx: tx, failed: c.fails(tx)}
		b.txs = append(b.txs, t)
		b.count++
		b.balance -= int64(tx.Gas())
		if !t.failed && *tx.To() != simAccount {
			b.balance -= tx.Value().Int64()
		}
	}
	c.blocks = append(c.blocks, b)
	c.final = max(c.final, c.head()-min(c.head(), c.finalDepth))
	for _, n := range c.nodes() {
		if n.lags > 0 {
			n.lags--
			continue
		}
		n.view = c.view
		maps.DeleteFunc(n.pool, func(nonce uint64, _ *types.Transaction) bool { return nonce < b.count })
	}
}

// pick chooses any transaction that can come next in a block.
func (c *simChain) pick(b *simBlock) *types.Transaction {
	var fit []*types.Transaction
	consider := func(tx *types.Transaction) {
		if tx != nil && tx.Nonce() == b.count && tx.GasTipCap().Int64() >= c.minTip && tx.Cost().Cmp(big.NewInt(b.balance)) <= 0 {
			fit = append(fit, tx)
		}
	}
	for _, endpoint := range c.endpoints {
		for _, n := range endpoint {
			if !n.swallows {
				consider(n.pool[b.count])
			}
		}
	}
	if len(c.limbo) > 0 && c.chance(0.15) {
		for _, tx := range c.limbo {
			consider(tx)
		}
	}
	if len(fit) == 0 {
		return nil
	}
	return fit[c.random.IntN(len(fit))]
}

// reorg replaces some blocks that are not final with a longer branch. Their transactions may or may not come back.
func (c *simChain) reorg() {
	if c.head() == c.final {
		return
	}
	depth := 1 + c.random.Uint64N(c.head()-c.final)
	kept := c.head() - depth + 1
	undone := c.blocks[kept:]
	c.blocks = slices.Clone(c.blocks[:kept])
	for range depth + 1 {
		c.mine()
	}
	for _, b := range undone {
		for _, t := range b.txs {
			c.undone[t.tx.Nonce()] = true
			if !t.authorization && c.chance(0.7) {
				c.limbo = append(c.limbo, t.tx)
			}
		}
	}
}

// dropPending empties the pools. Somebody may keep what they held.
func (c *simChain) dropPending() {
	for _, n := range c.nodes() {
		for _, nonce := range slices.Sorted(maps.Keys(n.pool)) {
			if c.chance(0.3) {
				c.limbo = append(c.limbo, n.pool[nonce])
			}
		}
		clear(n.pool)
	}
}

// settle lets all that is under way be mined or lost for good, and become final.
func (c *simChain) settle() {
	c.mine()
	c.dropPending()
	c.limbo = nil
	for _, n := range c.nodes() {
		n.lags = 0
	}
	for range c.finalDepth + 1 {
		c.mine()
	}
}

// find returns the block of a view that holds a transaction.
func (v view) find(hash common.Hash) (number uint64, t simTx, ok bool) {
	for i, b := range slices.Backward(v.blocks) {
		for _, t := range b.txs {
			if t.tx.Hash() == hash && !t.authorization {
				return uint64(i), t, true
			}
		}
	}
	return 0, simTx{}, false
}

// indexed is find, through the node's index.
func (n *simNode) indexed(hash common.Hash) (number uint64, t simTx, ok bool) {
	number, t, ok = n.find(hash)
	age := n.head() - number
	return number, t, ok && age >= n.indexLag && (n.indexDepth == 0 || age < n.indexDepth)
}

func (n *simNode) receipt(number uint64, t simTx) *Receipt {
	return &Receipt{
		Receipt: &types.Receipt{TxHash: t.tx.Hash(), BlockNumber: new(big.Int).SetUint64(number), BlockHash: n.blocks[number].hash},
		Failed:  t.failed,
	}
}

func (n *simNode) pending() uint64 {
	nonce := n.tip().count
	for n.pool[nonce] != nil {
		nonce++
	}
	return nonce
}
