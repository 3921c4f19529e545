package providertest_test

import (
	"math/big"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func plainClient(t *testing.T, e *providertest.Endpoint) *ethclient.Client {
	client, err := ethclient.Dial(e.URL)
	expect.OK(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestForwardThenRefuseAndPruneIndex(t *testing.T) {
	nodes := providertest.New(t, 1)
	ctx, client := t.Context(), plainClient(t, nodes.Endpoints[0])
	nodes.Endpoints[0].Set(providertest.ForwardThenRefuse(), providertest.PruneIndex())
	tx := nodes.Accounts[0].Transfer(0, common.Address{1}, big.NewInt(1))
	expect.Says(t, client.SendTransaction(ctx, tx), "429")
	_, pending, err := client.TransactionByHash(ctx, tx.Hash())
	expect.OK(t, err)
	expect.Equal(t, "the refused transaction is in the pool", pending, true)

	block, err := client.BlockByNumber(ctx, new(big.Int).SetUint64(nodes.Mine()))
	expect.OK(t, err)
	expect.Equal(t, "transactions in the next block", len(block.Transactions()), 1)
	_, err = client.TransactionReceipt(ctx, tx.Hash())
	expect.Is(t, err, ethereum.NotFound)
	var mined, receipt *struct{}
	expect.OK(t, client.Client().BatchCallContext(ctx, []rpc.BatchElem{
		{Method: "eth_getTransactionByHash", Args: []any{tx.Hash()}, Result: &mined},
		{Method: "eth_getTransactionReceipt", Args: []any{tx.Hash()}, Result: &receipt},
	}))
	expect.Equal(t, "a batch gets nulls too", mined == nil && receipt == nil, true)
}

func TestLoadBalanceReachesEachNode(t *testing.T) {
	nodes := providertest.New(t, 2)
	a, b := nodes.Endpoints[0], nodes.Endpoints[1]
	a.Set(providertest.LoadBalance(1, b))
	b.Set(providertest.LoadBalance(2, a), providertest.Lag())
	nodes.Mine()
	client, heads := plainClient(t, a), map[uint64]int{}
	for range 40 {
		head, err := client.BlockNumber(t.Context())
		expect.OK(t, err)
		heads[head]++
	}
	expect.Between(t, "answers from the node that lags", heads[1], 10, 30)
	expect.Equal(t, "answers from the other", heads[2], 40-heads[1])
	expect.Equal(t, "calls counted at the other endpoint", b.Calls(), 0)
}
