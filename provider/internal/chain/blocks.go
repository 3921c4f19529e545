package chain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"encoding/json/jsontext"

	jsonv2 "encoding/json/v2"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Blocks reads Ethereum blocks with the hashes of their transactions. A block that no endpoint has is ethereum.NotFound.
type Blocks struct {
	Reads call.Handler
}

// At returns the block of a tag, or of a number in hexadecimal.
func (b Blocks) At(ctx context.Context, tagOrNumber string) (*follow.Block, error) {
	return b.fetch(ctx, "eth_getBlockByNumber", tagOrNumber)
}

// Latest returns the newest block.
func (b Blocks) Latest(ctx context.Context) (*follow.Block, error) { return b.At(ctx, "latest") }

// ByHash returns the block of a hash, on whichever branch.
func (b Blocks) ByHash(ctx context.Context, hash common.Hash) (*follow.Block, error) {
	return b.fetch(ctx, "eth_getBlockByHash", hash.Hex())
}

// ByNumber returns the blocks of a short range that can be read, in order. Some
// chains skip numbers, and nodes say so in many ways, so it fails only if none can.
func (b Blocks) ByNumber(ctx context.Context, from, to uint64) ([]*follow.Block, error) {
	var numbers []uint64
	for offset := range to - from + 1 {
		numbers = append(numbers, from+offset)
	}
	failures := make([]error, len(numbers))
	blocks, _ := background.Map(ctx, numbers, func(ctx context.Context, number uint64) (*follow.Block, error) {
		block, err := b.At(ctx, hexutil.EncodeUint64(number))
		failures[number-from] = err
		if errors.Is(err, rotation.ErrUnavailable) { // the rest would only wait as long
			return nil, err
		}
		return block, nil
	})
	blocks = slices.DeleteFunc(blocks, func(block *follow.Block) bool { return block == nil })
	if len(blocks) == 0 {
		return nil, failures[0]
	}
	return blocks, nil
}

// maxSkipped bounds the search for a block after a number that the chain skips.
const maxSkipped = 16

// Linked returns every block of a short range, in order. Each is the parent of the next, so none is left out.
func (b Blocks) Linked(ctx context.Context, from, to uint64) ([]*follow.Block, error) {
	fetched, _ := b.ByNumber(ctx, from, to) // any that it lacks are found by their hashes
	if len(fetched) == 0 || fetched[len(fetched)-1].Number < to {
		later, err := b.ByNumber(ctx, to, to+maxSkipped)
		if err != nil {
			return nil, fmt.Errorf("block %d: %w", to, err)
		}
		fetched = append(fetched, later[0])
	}
	var linked []*follow.Block
	for block := fetched[len(fetched)-1]; block.Number >= from; {
		if block.Number <= to {
			linked = append(linked, block)
		}
		if block.Number == from {
			break
		}
		parent, err := b.parentOf(ctx, block, fetched)
		if err != nil {
			return nil, fmt.Errorf("the parent of block %d: %w", block.Number, err)
		}
		block = parent
	}
	slices.Reverse(linked)
	return linked, nil
}

func (b Blocks) parentOf(ctx context.Context, child *follow.Block, fetched []*follow.Block) (*follow.Block, error) {
	var (
		parent *follow.Block
		err    error
	)
	if at := slices.IndexFunc(fetched, func(block *follow.Block) bool { return block.Hash == child.Parent }); at >= 0 {
		parent = fetched[at]
	} else {
		parent, err = b.ByHash(ctx, child.Parent)
	}
	if err == nil && parent.Number >= child.Number {
		return nil, errors.New("it does not have a lower number")
	}
	return parent, err
}

// Whole returns a block again, with the hashes of its transactions taken from the transactions
// themselves. Proven says that those match the root in its header, which a list of hashes cannot show.
func (b Blocks) Whole(ctx context.Context, block *follow.Block) (whole *follow.Block, proven bool, err error) {
	r, _ := call.Encode(dialect.Ethereum, "eth_getBlockByHash", block.Hash, true) // these arguments always encode
	reply := b.Reads.Handle(ctx, call.One(aboutBlock(r, block)))[0]
	if reply.Err != nil {
		return nil, false, reply.Err
	}
	txs, listed := jsonrpc.Elements(jsonrpc.Field(reply.Result, "transactions"))
	if !listed {
		return nil, false, ethereum.NotFound
	}
	whole = new(*block)
	whole.Transactions = make([]common.Hash, len(txs))
	for i, tx := range txs {
		if tx[0] == '{' {
			tx = jsonrpc.Field(tx, "hash")
		}
		whole.Transactions[i], _ = dialect.Hash(tx)
	}
	return whole, reply.Proven || len(txs) == 0, nil
}

// aboutBlock adds the block's number to a request that names its hash, so that it goes to an endpoint which has that height.
func aboutBlock(r *call.Request, block *follow.Block) *call.Request {
	r.Target = dialect.AtBlock(block.Number)
	r.Target.Hash = block.Hash
	return r
}

func (b Blocks) fetch(ctx context.Context, method, which string) (*follow.Block, error) {
	r, err := call.Encode(dialect.Ethereum, method, which, false)
	if err != nil {
		return nil, err
	}
	reply := b.Reads.Handle(ctx, call.One(r))[0]
	if reply.Err != nil {
		return nil, reply.Err
	}
	return ParseBlock(reply.Result)
}

// ParseBlock reads a block with the hashes of its transactions. A null is ethereum.NotFound.
func ParseBlock(result []byte) (*follow.Block, error) {
	if jsonrpc.IsNull(result) {
		return nil, ethereum.NotFound
	}
	var b struct {
		Number       hexutil.Uint64 `json:"number"`
		Hash         common.Hash    `json:"hash"`
		Parent       common.Hash    `json:"parentHash"`
		Transactions []common.Hash  `json:"transactions"`
		// A chain can be followed without these, so they may be in any form.
		Bloom        jsontext.Value `json:"logsBloom"`
		ReceiptsRoot jsontext.Value `json:"receiptsRoot"`
		GasUsed      jsontext.Value `json:"gasUsed"`
	}
	if err := jsonv2.Unmarshal(result, &b, decode.NullAsZero); err != nil || b.Hash == (common.Hash{}) {
		return nil, errors.New("a block has no valid number, hash or list of transactions")
	}
	block := &follow.Block{Number: uint64(b.Number), Hash: b.Hash, Parent: b.Parent, Transactions: b.Transactions, JSON: result}
	block.ReceiptsRoot, _ = dialect.Hash(b.ReceiptsRoot)
	block.GasUsed, _ = dialect.Quantity(b.GasUsed)
	_ = block.Bloom.UnmarshalText([]byte(jsonrpc.String(b.Bloom)))
	return block, nil
}
