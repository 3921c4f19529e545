package ledgerconn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// maxEstimates bounds the estimates that share a request and a worker.
	maxEstimates = 96
	// estimateLinger is how long a batch of estimates waits for the next to join.
	estimateLinger = time.Millisecond
)

// estimate is a node's answer to eth_estimateGas.
type estimate struct {
	gas hexutil.Uint64
	err error
}

// callOf leaves out the gas and the fees, so that they do not bound the estimate.
func callOf(from common.Address, c fees.Content) *dialect.Message {
	return dialect.MessageOf(ethereum.CallMsg{
		From: from, To: c.To, Value: c.Value, Data: c.Data,
		AccessList: c.AccessList, AuthorizationList: c.Authorizations, BlobHashes: c.BlobHashes,
	})
}

func (b backend) Estimate(ctx context.Context, from common.Address, content fees.Content) (uint64, error) {
	e, answered := b.estimates.Do(ctx, callOf(from, content))
	if !answered {
		return 0, wrap(ctx.Err())
	}
	if e.err != nil {
		return 0, asVerdict(e.err)
	}
	return b.pad(ctx, uint64(e.gas)), nil
}

// estimateTogether makes the estimates that were asked for at the same moment.
func (c *chain) estimateTogether(ctx context.Context, messages []*dialect.Message) []estimate {
	estimates, err := readForSend(ctx, c, func(ctx context.Context) ([]estimate, error) {
		estimates := make([]estimate, len(messages))
		if len(messages) == 1 {
			return estimates, c.client.CallContext(ctx, &estimates[0].gas, "eth_estimateGas", messages[0])
		}
		calls := make([]rpc.BatchElem, len(messages))
		for i, message := range messages {
			calls[i] = rpc.BatchElem{Method: "eth_estimateGas", Args: []any{message}, Result: &estimates[i].gas}
		}
		err := c.client.BatchCallContext(ctx, calls)
		for i, call := range calls {
			estimates[i].err = c.explain(call.Error)
		}
		return estimates, err
	})
	if err != nil {
		return slices.Repeat([]estimate{{err: err}}, len(messages))
	}
	return estimates
}

func (b backend) EstimateAt(ctx context.Context, from common.Address, content fees.Content, block uint64) (uint64, error) {
	message := callOf(from, content)
	message.Data, message.Input = message.Input, nil
	estimates := askEach(ctx, b, func(ctx context.Context, endpoint string) (e estimate) {
		e.err = b.askOne(ctx, endpoint, &e.gas, "eth_estimateGas", message, hexutil.Uint64(block))
		if takesNoBlock(e.err) {
			e.err = b.askOne(ctx, endpoint, &e.gas, "eth_estimateGas", message)
		}
		return e
	})
	var verdict, failure error
	for _, e := range estimates {
		if e.err == nil {
			return b.pad(ctx, uint64(e.gas)), nil
		}
		failure = asVerdict(b.explain(e.err))
		if is[*txmgr.Verdict](failure) && verdict == nil {
			verdict = failure
		}
	}
	return 0, cmp.Or(verdict, failure, provider.ErrUnavailable)
}

// takesNoBlock reports the error of a node whose eth_estimateGas has one parameter.
func takesNoBlock(err error) bool {
	const invalidParams = -32602
	node, ok := errors.AsType[rpc.Error](err)
	return ok && provider.ClassOf(err) == rotation.Answer && (node.ErrorCode() == invalidParams || strings.Contains(node.Error(), "too many arguments"))
}

// asVerdict marks the error of an estimate if it is a node's word on the transaction.
func asVerdict(err error) error {
	if !aboutTheCall(err) {
		return err
	}
	words := txmgr.Brief(err)
	certain := provider.ClassOf(err) == rotation.Answer
	if certain {
		words = err.Error() // with a revert's reason decoded
	}
	return &txmgr.Verdict{Err: err, Words: words, Certain: certain}
}

// pad adds a margin to an estimate. It reads the block's limit only for gas that could come near one.
func (b backend) pad(ctx context.Context, gas uint64) uint64 {
	const belowAnyLimit = 500_000
	if gas < belowAnyLimit {
		return fees.Pad(gas, 0)
	}
	limit, _ := b.gasLimit.Get(ctx, time.Now(), time.Minute, func(ctx context.Context) (uint64, error) {
		return readForSend(ctx, b.chain, func(ctx context.Context) (uint64, error) {
			var h header
			err := b.client.CallContext(ctx, &h, "eth_getBlockByNumber", "latest", false)
			return uint64(h.GasLimit), err
		})
	})
	return fees.Pad(gas, limit)
}
