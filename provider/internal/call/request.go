package call

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"

	"encoding/json/jsontext"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
)

// Request is one JSON-RPC call. It does not change once a Handler has it.
type Request struct {
	Name   string
	Params []byte
	// Method is the row of the dialect's table for Name.
	Method *dialect.Method
	// Target is the block that Params name.
	Target dialect.Target
	// Signed is the transaction that a write carries, or nil.
	Signed *dialect.Signed

	// Decode, if set, reads the result in the same pass as its envelope. See [Reply.Decoded].
	Decode jsonrpc.ResultReader
	// Validate, if set, says whether the caller can use a result that Decode refuses.
	Validate func(result []byte) error
	// Span is the number of blocks in a read of logs, if it is known. The endpoint's range limit is learnt from it.
	Span uint64
	// InBlock is set on a read of one block's logs, to that block's hash.
	InBlock *common.Hash
	// Block, if set on a read of a block's receipts, is that block. The receipts are checked against its root.
	Block *follow.Block
	// Confirm says when a read of logs is compared with a second source.
	Confirm Confirm
	// WithHead has the node ask for the endpoint's head in the same request. See [Reply.Head].
	WithHead bool
	// Packable, if set, lets the read share an eth_call with others of its snapshot.
	Packable *Packable
	// Packed marks that eth_call, which takes longer than others.
	Packed bool
	// Check marks a read that the client makes to check an endpoint, and not for a caller.
	Check bool
	// Optional marks a method that the client chose, and can do without. A refusal of it never counts as one of the key.
	Optional bool
	// MaxReply, if set, replaces the client's limit on the size of the reply.
	MaxReply int64
}

// Packable is a read of a balance, or a message with no sender, value or gas.
type Packable struct {
	Address common.Address
	Input   []byte
	Balance bool
}

// Confirm says when logs are compared with a second source.
type Confirm uint8

// Always reports that no read goes without a comparison.
func (c Confirm) Always() bool { return c == ConfirmAlways || c == ConfirmOrFail }

// The choices of Confirm.
const (
	ConfirmSample Confirm = iota // until the endpoint has earned trust, and then now and again
	ConfirmAlways                // as far as there is a second source
	ConfirmOrFail                // with another endpoint or, if the list has no other, with receipts
	ConfirmNever
)

// NewRequest looks a method up in the dialect. Params is JSON, or empty for none.
func NewRequest(d *dialect.Dialect, name string, params []byte) *Request {
	m, _ := d.Method(name)
	if m.Message {
		params = dialect.WithData(params)
	}
	return &Request{Name: name, Params: params, Method: m, Target: m.Target(params), Signed: m.SignedIn(params)}
}

// Encode is NewRequest for Go arguments. It returns a request even with an
// error, so that a write can report that it was not sent.
func Encode(d *dialect.Dialect, name string, args ...any) (*Request, error) {
	if args == nil {
		return NewRequest(d, name, nil), nil
	}
	params, err := marshalArgs(args)
	return NewRequest(d, name, params), err
}

// marshalArgs is json.Marshal, with a shortcut for the arguments of reads that
// share requests. Reflection would be a tenth of what such a read costs.
func marshalArgs(args []any) ([]byte, error) {
	params := append(make([]byte, 0, 80), '[')
	for i, arg := range args {
		if i > 0 {
			params = append(params, ',')
		}
		switch arg := arg.(type) {
		case common.Address:
			params = appendHex(params, arg[:])
		case common.Hash:
			params = appendHex(params, arg[:])
		case string:
			params, _ = jsontext.AppendQuote(params, arg) // invalid UTF-8 is replaced
		default:
			encoded, err := json.Marshal(arg)
			if err != nil {
				return nil, err
			}
			params = append(params, encoded...)
		}
	}
	return append(params, ']'), nil
}

func appendHex(dst, data []byte) []byte {
	dst = append(dst, `"0x`...)
	dst = hex.AppendEncode(dst, data)
	return append(dst, '"')
}

// BlockArg writes a block number or tag as ethclient does; nil is the newest block.
func BlockArg(number *big.Int) string {
	switch {
	case number == nil:
		return "latest"
	case number.Sign() >= 0:
		return hexutil.EncodeBig(number)
	case number.IsInt64():
		return rpc.BlockNumber(number.Int64()).String()
	}
	return fmt.Sprintf("<invalid %d>", number)
}

// IsWrite reports a request that must arrive at most once, and whose error has an [Outcome].
func (r *Request) IsWrite() bool { return r.Method.Access == dialect.Write }

// IsRead reports a request that is safe to repeat. Filter calls are neither reads nor writes.
func (r *Request) IsRead() bool {
	return r.Method.Access == dialect.Read || r.Method.Access == dialect.PoolRead
}

// ReadsPool reports a read of one node's own state, such as its mempool or its pending block.
func (r *Request) ReadsPool() bool {
	return r.Method.Access == dialect.PoolRead || r.Target.At == dialect.AtPending
}

// FollowsHead reports a read whose answer depends on how far along the chain the node is.
func (r *Request) FollowsHead() bool {
	return r.Target.At == dialect.AtLatest || r.Target.At == dialect.AtPending
}
