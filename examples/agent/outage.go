package main

import (
	"context"
	"fmt"
	"io"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const invoices = 3

// payThroughOutage keeps deciding while every endpoint is gone.
func payThroughOutage(ctx context.Context, out io.Writer, nodes *providertest.Chain, conn *ledgerconn.Conn, me ledgerconn.Account) error {
	dir, err := os.MkdirTemp("", "agent")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	box, err := outbox.Open(filepath.Join(dir, "outbox.db"), conn, outbox.Config{
		Accounts: []ledgerconn.Account{me}, Resend: outbox.ResendSameBytes, Raise: outbox.RaiseAfter(3 * time.Minute),
	})
	if err != nil {
		return err
	}
	defer box.Close(ctx)

	for _, e := range nodes.Endpoints {
		e.Set(providertest.Down())
	}
	for i := range invoices {
		if _, err := box.Submit(fmt.Sprint("invoice ", i+1), outbox.Intent{Chain: "dev", From: me.Address, To: shop, Value: big.NewInt(params.Ether)}); err != nil {
			return err
		}
	}
	time.Sleep(2 * time.Second)
	fmt.Fprintf(out, "\nAll three are down for 2 s. The agent goes on: its outbox has %d queued.\n", box.Status()[0].Queued)
	nodes.Endpoints[1].Heal()
	for i := range invoices {
		entry, err := box.Wait(ctx, fmt.Sprint("invoice ", i+1))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  %s is %s in block %d\n", entry.Key, entry.State, entry.Block)
	}
	balance, err := nodes.Truth.BalanceAt(ctx, shop, nil)
	if err == nil {
		fmt.Fprintf(out, "B came back, and the shop has %d ether.\n", balance.Div(balance, big.NewInt(params.Ether)))
	}
	return err
}
