package outbox_test

import (
	"context"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleOutbox_Submit() {
	ctx, nodes, dir := context.Background(), must(providertest.Start(1)), must(os.MkdirTemp("", "outbox"))
	defer os.RemoveAll(dir)
	defer nodes.Close()
	nodes.MineEvery(50 * time.Millisecond)
	me, shop := ledgerconn.Account{Address: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign}, common.Address{1}
	conn := must(ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}}))
	defer conn.Close(ctx)

	box := must(outbox.Open(filepath.Join(dir, "agent.db"), conn, outbox.Config{Accounts: []ledgerconn.Account{me}, Resend: outbox.ResendSameBytes, Raise: outbox.NeverRaise}))
	defer box.Close(ctx)
	for range 3 { // one key is one payment
		must(box.Submit("invoice 17", outbox.Intent{Chain: "dev", From: me.Address, To: shop, Value: big.NewInt(5)}))
	}
	fmt.Println(must(box.Wait(ctx, "invoice 17")).State, must(nodes.Truth.BalanceAt(ctx, shop, nil)))
	// Output: mined 5
}
