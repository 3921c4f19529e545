package read

import (
	"context"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// receiptCounter is the part of Integrity which checks that each of a block's transactions has its
// receipt. A list that is cut short looks whole, so that takes the block, which it reads unless it has just passed by.
type receiptCounter struct {
	node *node.Node
	// counts holds how many transactions recent blocks have, each under its hash and under its number.
	counts *lru.Cache[dialect.Target, blockCount]
}

type blockCount struct {
	hash         common.Hash
	transactions int
}

func newReceiptCounter(n *node.Node) receiptCounter {
	const remembered = 512
	return receiptCounter{node: n, counts: lru.NewCache[dialect.Target, blockCount](remembered)}
}

func byHash(hash common.Hash) dialect.Target { return dialect.Target{At: dialect.AtOther, Hash: hash} }

func (c receiptCounter) add(number uint64, count blockCount) {
	c.counts.Add(byHash(count.hash), count)
	c.counts.Add(dialect.AtBlock(number), count)
}

// remember notes a block that a caller has read.
func (c receiptCounter) remember(reply call.Reply, report *verify.Report) {
	if report.Counted && reply.ShowsBlock {
		c.add(reply.Block, blockCount{report.Block, report.Count})
	} else if report.Counted {
		c.counts.Add(byHash(report.Block), blockCount{report.Block, report.Count})
	}
}

// prefetch reads the block whose receipts r asks for, unless it is known, and returns it if it did.
func (c receiptCounter) prefetch(ctx context.Context, r *call.Request) *follow.Block {
	if r.Block != nil || c.counts.Contains(r.Target) {
		return nil
	}
	return c.fetch(ctx, r.Target)
}

func isTag(target dialect.Target) bool {
	return target.At == dialect.AtLatest || target.At == dialect.AtTag
}

// checkBlock takes the excuse from a block whose transactions do not match their root, if the endpoint itself counts more.
func (c receiptCounter) checkBlock(ctx context.Context, report *verify.Report) {
	at := slices.IndexFunc(report.Violations, func(v verify.Violation) bool { return v.Check == verify.Transactions })
	if at < 0 {
		return
	}
	q := dialect.Query[uint64]{Method: "eth_getBlockTransactionCountByHash", Params: `["` + report.Block.Hex() + `"]`, Read: dialect.Quantity}
	count, _, _ := node.Check(ctx, c.node, q)
	report.Violations[at].Excusable = count <= uint64(report.Count)
}

// fetch returns nil if the endpoint does not give the block.
func (c receiptCounter) fetch(ctx context.Context, target dialect.Target) *follow.Block {
	q := dialect.Query[*follow.Block]{Method: "eth_getBlockByNumber", Read: func(result []byte) (*follow.Block, bool) {
		block, err := chain.ParseBlock(result)
		return block, err == nil
	}}
	which := target.Tag
	switch {
	case target.Hash != (common.Hash{}):
		q.Method, which = "eth_getBlockByHash", target.Hash.Hex()
	case target.At == dialect.AtNumber:
		which = fmt.Sprintf("%#x", target.Number)
	case target.At == dialect.AtLatest:
		which = "latest"
	case target.At != dialect.AtTag:
		return nil
	}
	q.Params = `["` + which + `",false]`
	block, ok, _ := node.Check(ctx, c.node, q)
	if !ok {
		return nil
	}
	c.add(block.Number, blockCount{block.Hash, len(block.Transactions)})
	return block
}

// check adds a violation to the report if the block lists a transaction that has no receipt.
func (c receiptCounter) check(ctx context.Context, r *call.Request, result []byte, report *verify.Report) {
	target := r.Target
	if report.Block != (common.Hash{}) {
		target = byHash(report.Block)
	}
	known, ok := c.counts.Get(target)
	if !report.Counted || report.Passed(verify.ReceiptsRoot) || ok && known.transactions <= report.Count {
		return
	}
	if report.Count == 0 && isTag(target) { // the tag may have moved on
		return
	}
	block := r.Block
	if block == nil || block.Transactions == nil {
		block = c.fetch(ctx, target)
	}
	if block == nil || len(block.Transactions) <= report.Count {
		return
	}
	receipts, _ := decode.ReceiptsFormat.Decode(call.Success(result)) // it has been decoded before
	tx, _ := verify.FirstWithoutReceipt(block, receipts)
	usedAllGas := len(receipts) > 0 && receipts[len(receipts)-1].CumulativeGasUsed == block.GasUsed || block.GasUsed == 0
	report.Violations = append(report.Violations, verify.Violation{
		Check:  verify.Receipts,
		Detail: fmt.Sprintf("block %d has %d transactions, and %d receipts came", block.Number, len(block.Transactions), report.Count),
		// Some chains give no receipt for a system transaction, or for one that could not be run.
		Excusable: usedAllGas || report.Count > 0 && !c.hasReceipt(ctx, tx),
	})
}

func (c receiptCounter) hasReceipt(ctx context.Context, tx common.Hash) bool {
	q := dialect.Query[bool]{Method: "eth_getTransactionReceipt", Params: `["` + tx.Hex() + `"]`, Read: func([]byte) (bool, bool) { return true, true }}
	_, _, reply := node.Check(ctx, c.node, q)
	return reply.Class != rotation.Missing
}
