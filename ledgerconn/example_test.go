package ledgerconn_test

import (
	"context"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleLedger_Send() {
	ctx, nodes := context.Background(), must(providertest.Start(2))
	defer nodes.Close()
	nodes.MineEvery(50 * time.Millisecond)
	me, shop := ledgerconn.Account{Address: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign}, common.Address{1}

	conn := must(ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}}))
	defer conn.Close(ctx)
	ledger := must(conn.Chain("dev")).Ledger
	pending := must(ledger.Send(ctx, me, ledgerconn.Tx{To: shop, Value: big.NewInt(5)}))
	must(pending.Wait(ctx))
	fmt.Println(ledger.Balance(ctx, shop))
	// Output: 5 <nil>
}
