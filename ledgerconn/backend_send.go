package ledgerconn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/big"
	"net/http"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/workerpool"
)

// readForSend is read for what a send waits on. That goes ahead of other reads, in the pool and under a rate limit.
func readForSend[T any](ctx context.Context, c *chain, task func(context.Context) (T, error)) (T, error) {
	return read(direct.Of(c.client).Urgently(ctx), c.sends(), task)
}

// Nonces reads both side by side. A read of one node's pool is never hedged, so it is started
// again if it is much slower than the other, which by then has found an endpoint that answers.
func (b backend) Nonces(ctx context.Context, account common.Address) (latest, pending uint64, err error) {
	_, err = readForSend(ctx, b.chain, func(ctx context.Context) (struct{}, error) {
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
	return readForSend(ctx, b.chain, func(ctx context.Context) (*big.Int, error) { return b.client.BalanceAt(ctx, account, nil) })
}

func (b backend) Delegated(ctx context.Context, account common.Address) (bool, error) {
	code, err := readForSend(ctx, b.chain, func(ctx context.Context) ([]byte, error) { return b.client.CodeAt(ctx, account, nil) })
	_, delegated := types.ParseDelegation(code)
	return delegated, err
}

// BlobFeeCap allows for the blob base fee to double, as far as MaxFee lets it.
func (b backend) BlobFeeCap(ctx context.Context) (*big.Int, error) {
	baseFee, err := readForSend(ctx, b.chain, b.client.BlobBaseFee)
	if err != nil {
		return nil, err
	}
	offer, err := fees.Market{BaseFee: baseFee, Tip: common.Big1, Ceiling: b.cfg.MaxFee.Big()}.Offer(fees.Offer{})
	return offer.Cap, err
}

// RecentMarket relies on the room in an offer, which lasts for five full blocks of Ethereum.
func (b backend) RecentMarket() (fees.Market, bool) {
	return b.market.Peek(time.Now(), max(5*time.Second, 2*b.BlockTime()))
}

func (b backend) Market(ctx context.Context) (fees.Market, error) {
	return b.market.Get(ctx, time.Now(), min(b.BlockTime()/2, 3*time.Second), b.readMarket)
}

func (b backend) readMarket(ctx context.Context) (fees.Market, error) {
	return readForSend(ctx, b.chain, func(ctx context.Context) (m fees.Market, err error) {
		m.Chain, err = b.client.ChainID(ctx)
		if err != nil {
			return m, err
		}
		m.MinTip, m.Ceiling = b.cfg.MinTip.Big(), b.cfg.MaxFee.Big()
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

func (b backend) Send(ctx context.Context, txs []*types.Transaction, route direct.Route) []txmgr.Answer {
	route.Broadcast = route.Broadcast || b.cfg.Broadcast
	began := false
	results, err := workerpool.Do(ctx, b.sendsLane, func(ctx context.Context) ([]direct.Sent, error) {
		began = true
		for _, tx := range txs {
			b.estimator.Sent(tx)
		}
		return b.endpoints().Send(ctx, txs, route), nil
	})
	if !began {
		err = unsent(err)
	}
	if len(results) == 0 {
		results = slices.Repeat([]direct.Sent{{Err: err}}, len(txs))
	}
	answers := make([]txmgr.Answer, len(txs))
	for i, result := range results {
		answers[i] = answerOf(result.Endpoint, result.Err)
		if answers[i].Refusal == dialect.FeeTooLow {
			b.market.Forget()
		}
	}
	return answers
}

func (b backend) OtherWrites() uint64 { return b.endpoints().OtherWrites() }

func answerOf(endpoint string, err error) txmgr.Answer {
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
