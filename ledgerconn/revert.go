package ledgerconn

import (
	"context"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"sync"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Revert is a contract's reason for reverting.
type Revert struct {
	// Name is "Error", "Panic", or that of a custom error in a registered ABI.
	// It is empty if the data is none of those.
	Name string
	Args []any
	// Reason is the whole of it in one printable line, as in "TooLarge(given: 5, limit: 4)".
	Reason string
	Data   []byte
}

// errorBook holds the custom errors of every registered ABI, as a contract passes on those of the ones it calls.
type errorBook struct{ bySelector sync.Map }

const maxReason = 1024

func (b *errorBook) add(contract abi.ABI) {
	for _, e := range contract.Errors {
		b.bySelector.Store([4]byte(e.ID[:4]), e)
	}
}

func (b *errorBook) decode(data []byte) *Revert {
	r := &Revert{Data: data, Reason: "unknown error " + hexutil.Encode(data[:min(len(data), 68)])}
	if reason, err := abi.UnpackRevert(data); err == nil {
		const errorSelector = 0x08 // of Error(string), against 0x4e of Panic(uint256)
		if r.Name, r.Args, r.Reason = "Error", []any{reason}, reason; data[0] != errorSelector {
			r.Name, r.Args, r.Reason = "Panic", []any{new(big.Int).SetBytes(data[4:36])}, "panic: "+reason
		}
	} else if known, ok := b.bySelector.Load([4]byte(data)); ok {
		custom := known.(abi.Error)
		if args, err := custom.Inputs.Unpack(data[4:]); err == nil {
			shown := make([]string, len(args))
			for i, arg := range args {
				shown[i] = fmt.Sprint(custom.Inputs[i].Name, ": ", arg)
			}
			r.Name, r.Args, r.Reason = custom.Name, args, custom.Name+"("+strings.Join(shown, ", ")+")"
		}
	}
	r.Reason = text.Clean(r.Reason, maxReason)
	return r
}

// revertData matches a selector and whole words. Nodes put that in the
// error's data as it is, after a word, or inside an object.
var revertData = regexp.MustCompile(`\b0x[0-9a-fA-F]{8}(?:[0-9a-fA-F]{64})*\b`)

// explain makes any error an *Error, and decodes a revert.
func (c *chain) explain(err error) error {
	if err == nil {
		return nil
	}
	e := asError(err)
	if e.Code != ErrRPC || e.Class != rotation.Answer || !strings.Contains(strings.ToLower(fmt.Sprint(e.Message, e.Data)), "revert") {
		return e
	}
	e.Code = ErrReverted
	if data := common.FromHex(revertData.FindString(fmt.Sprint(e.Data))); len(data) > 0 {
		e.Revert = c.errors.decode(data)
		e.Message = "execution reverted: " + e.Revert.Reason
	}
	return e
}

// revertOf is the error of a receipt that failed. Receipts hold no reason, so it
// replays the transaction before its block and, as others in the block may be the cause, after it.
func (d dispatcher) revertOf(ctx context.Context, receipt *types.Receipt) error {
	e := newError(ErrReverted, "transaction %s reverted", receipt.TxHash)
	e.Class = rotation.Answer
	ctx, cancel := context.WithTimeout(ctx, d.cfg.AttemptTimeout)
	defer cancel()
	_, err := workerpool.Do(ctx, d.lane, func(ctx context.Context) (struct{}, error) {
		var tx struct {
			From  common.Address
			To    *common.Address
			Gas   hexutil.Uint64
			Value *hexutil.Big
			Input hexutil.Bytes
		}
		err := d.client.CallContext(ctx, &tx, "eth_getTransactionByHash", receipt.TxHash)
		call := ethereum.CallMsg{From: tx.From, To: tx.To, Gas: uint64(tx.Gas), Value: tx.Value.ToInt(), Data: tx.Input}
		for back := int64(1); back >= 0 && err == nil && tx.Gas > 0; back-- {
			_, err = d.client.CallContract(ctx, call, new(big.Int).Sub(receipt.BlockNumber, big.NewInt(back)))
		}
		return struct{}{}, err
	})
	if err != nil {
		if replay := asError(d.explain(err)); replay.Class == rotation.Answer {
			e.Revert, e.RPCCode, e.Data = replay.Revert, replay.RPCCode, replay.Data
			e.Message += ": " + strings.TrimPrefix(replay.Message, "execution reverted: ")
		}
	}
	return e
}
