package ledgerconn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// Nonces reads both side by side. A read of one node's pool is never hedged, so it is started
// again if it is much slower than the other, which by then has found an endpoint that answers.
func (b backend) Nonces(ctx context.Context, account common.Address) (latest, pending uint64, err error) {
	_, err = read(ctx, b.dispatcher, func(ctx context.Context) (struct{}, error) {
		first, abandon := context.WithCancel(ctx)
		defer abandon()
		var pendingRead errgroup.Group
		pendingRead.Go(func() (err error) {
			pending, err = b.client.PendingNonceAt(first, account)
			return err
		})
		start := time.Now()
		var latestErr error
		latest, latestErr = b.client.NonceAt(ctx, account, nil)
		late := time.AfterFunc(500*time.Millisecond+time.Since(start), abandon)
		defer late.Stop()
		pendingErr := pendingRead.Wait()
		if latestErr == nil && pendingErr != nil && first.Err() != nil {
			pending, pendingErr = b.client.PendingNonceAt(ctx, account)
		}
		return struct{}{}, cmp.Or(latestErr, pendingErr)
	})
	return latest, pending, err
}

func (b backend) Pools(ctx context.Context, account common.Address) []txmgr.Pool {
	pools := askEach(ctx, b, func(ctx context.Context, endpoint string) *txmgr.Pool {
		var pending hexutil.Uint64
		if b.askOne(ctx, endpoint, &pending, "eth_getTransactionCount", account, "pending") != nil {
			return nil
		}
		var content struct{ Pending map[uint64]json.RawMessage }
		err := b.askOne(ctx, endpoint, &content, "txpool_contentFrom", account)
		pool := txmgr.Pool{Pending: uint64(pending), Listed: err == nil && content.Pending != nil}
		for nonce := range content.Pending {
			pool.Nonces = append(pool.Nonces, nonce)
		}
		return &pool
	})
	var answered []txmgr.Pool
	for _, pool := range pools {
		if pool != nil {
			answered = append(answered, *pool)
		}
	}
	return answered
}

func (b backend) Balance(ctx context.Context, account common.Address) (*big.Int, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (*big.Int, error) { return b.client.BalanceAt(ctx, account, nil) })
}

func (b backend) Market(ctx context.Context) (fees.Market, error) {
	return read(ctx, b.dispatcher, func(ctx context.Context) (m fees.Market, err error) {
		m.Chain, err = b.client.ChainID(ctx)
		if err != nil {
			return m, err
		}
		m.MinTip, m.Ceiling = b.cfg.MinTip.big(), b.cfg.MaxFee.big()
		if b.cfg.MinTip == 0 {
			m.MinTip = fees.DefaultMinTip(m.Chain.Uint64())
		}
		if b.cfg.Oracle != nil {
			m.BaseFee, m.Tip, err = b.cfg.Oracle(ctx, b.client)
		} else {
			m.Quote, err = b.estimator.Quote(ctx)
		}
		return m, err
	})
}

func (b backend) Estimate(ctx context.Context, from common.Address, content fees.Content) (uint64, error) {
	gas, err := read(ctx, b.dispatcher, func(ctx context.Context) (uint64, error) {
		return b.client.EstimateGas(ctx, ethereum.CallMsg{From: from, To: content.To, Value: content.Value, Data: content.Data})
	})
	if err != nil {
		return 0, asVerdict(err)
	}
	return b.pad(ctx, gas), nil
}

func (b backend) EstimateAt(ctx context.Context, from common.Address, content fees.Content, block uint64) (uint64, error) {
	message := struct {
		From  common.Address  `json:"from"`
		To    *common.Address `json:"to,omitzero"`
		Value *hexutil.Big    `json:"value,omitzero"`
		Data  hexutil.Bytes   `json:"data,omitempty"` // every node knows this name, and some ignore "input"
	}{from, content.To, (*hexutil.Big)(content.Value), content.Data}
	type estimate struct {
		gas hexutil.Uint64
		err error
	}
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

// aboutTheCall reports a reply that turns this call down, in known words or not.
// A throttle, a refused key, a node that lags, and a gateway that cannot reach its node say nothing of the call.
func aboutTheCall(err error) bool {
	switch provider.ClassOf(err) {
	case rotation.Answer, rotation.TooLarge, rotation.AlreadyKnown:
		return true
	case rotation.Unrecognized, rotation.Server, rotation.Unsupported, rotation.Pruned:
		status, hasStatus := errors.AsType[rpc.HTTPError](err)
		if hasStatus {
			return status.StatusCode >= http.StatusBadRequest && status.StatusCode <= http.StatusInternalServerError
		}
		return is[rpc.Error](err)
	}
	return false
}

// aboutTheSend is aboutTheCall for a send, which more than the node may judge: vendors and firewalls
// screen transactions, and answer in the words of a refused key, or with anything else but a result.
func aboutTheSend(err error) bool {
	switch provider.ClassOf(err) {
	case rotation.Auth:
		return true
	case rotation.Server:
		status, hasStatus := errors.AsType[rpc.HTTPError](err)
		return is[rpc.Error](err) || !hasStatus || status.StatusCode <= http.StatusInternalServerError
	}
	return aboutTheCall(err)
}

// pad adds a margin to an estimate. It reads the block's limit only for gas that could come near one.
func (b backend) pad(ctx context.Context, gas uint64) uint64 {
	const belowAnyLimit = 500_000
	if gas < belowAnyLimit {
		return fees.Pad(gas, 0)
	}
	limit, _ := b.gasLimit.get(time.Minute, func() (uint64, error) {
		return read(ctx, b.dispatcher, func(ctx context.Context) (uint64, error) {
			var h header
			err := b.client.CallContext(ctx, &h, "eth_getBlockByNumber", "latest", false)
			return uint64(h.GasLimit), err
		})
	})
	return fees.Pad(gas, limit)
}

func (b backend) Send(ctx context.Context, tx *types.Transaction, avoid []string) txmgr.Answer {
	began := false
	endpoint, err := workerpool.Do(ctx, b.lane, func(ctx context.Context) (string, error) {
		began = true
		b.estimator.Sent(tx)
		return b.endpoints().Send(ctx, tx, avoid)
	})
	if !began {
		err = unsent(err)
	}
	answer := txmgr.Answer{Outcome: provider.OutcomeOf(err), Endpoint: endpoint, Err: err}
	if err == nil {
		return answer
	}
	answer.Words = txmgr.Brief(err)
	if answer.Outcome == provider.NotSent || !aboutTheSend(err) {
		return answer
	}
	if node, ok := errors.AsType[rpc.Error](err); ok {
		answer.Refusal = dialect.RefusalOf(node.Error())
	}
	answer.Judged = answer.Refusal != dialect.PoolFull
	answer.Certain = answer.Outcome == provider.Rejected && provider.ClassOf(err) == rotation.Answer && answer.Refusal == dialect.OtherRefusal
	return answer
}

func (b backend) Lookup(ctx context.Context, lists [][]common.Hash) []txmgr.Sighting {
	hashes := slices.Concat(lists...)
	type reply struct {
		endpoint string
		// has holds the hashes that the endpoint answered for.
		has map[common.Hash]bool
	}
	replies := askEach(ctx, b, func(ctx context.Context, endpoint string) reply {
		results := make([]json.RawMessage, len(hashes))
		calls := make([]rpc.BatchElem, len(hashes))
		for i, hash := range hashes {
			calls[i] = rpc.BatchElem{Method: "eth_getTransactionByHash", Args: []any{hash}, Result: &results[i]}
		}
		b.askMany(ctx, endpoint, calls)
		has := map[common.Hash]bool{}
		for i, hash := range hashes {
			if calls[i].Error == nil {
				shown, _ := dialect.Hash(jsonrpc.Field(results[i], "hash"))
				has[hash] = shown == hash
			}
		}
		return reply{endpoint, has}
	})
	sightings := make([]txmgr.Sighting, len(lists))
	for i, list := range lists {
		for _, r := range replies {
			unanswered := func(hash common.Hash) bool {
				_, answered := r.has[hash]
				return !answered
			}
			if slices.ContainsFunc(list, func(hash common.Hash) bool { return r.has[hash] }) {
				sightings[i].Holders = append(sightings[i].Holders, r.endpoint)
			} else if !slices.ContainsFunc(list, unanswered) {
				sightings[i].Others = append(sightings[i].Others, r.endpoint)
			}
		}
	}
	return sightings
}

func (b backend) Writers() (count int, private bool) { return b.endpoints().Writers() }

func (b backend) Demote(endpoint, reason string) { b.endpoints().Demote(endpoint, reason) }
