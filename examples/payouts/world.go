package main

import (
	"context"
	"fmt"
	"io"
	"math/big"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/testcontract/token"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// world is what a real service starts from: its endpoints, its keys and a token.
type world struct {
	nodes  *providertest.Chain
	conn   *ledgerconn.Conn
	payers []ledgerconn.Account
	token  ledgerconn.Contract
}

func newWorld(ctx context.Context) (*world, error) {
	nodes, err := providertest.Start(3)
	if err != nil {
		return nil, err
	}
	nodes.MineEvery(500 * time.Millisecond)
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}})
	if err != nil {
		nodes.Close()
		return nil, err
	}
	w := &world{nodes: nodes, conn: conn}
	for _, account := range nodes.Accounts[:4] {
		w.payers = append(w.payers, signer.Key(account.Key))
	}
	if err := w.deployToken(ctx); err != nil {
		w.close(ctx)
		return nil, err
	}
	nodes.Endpoints[0].Set(providertest.Sometimes(0.3, 1, providertest.LoseWriteReplies()))
	nodes.Endpoints[1].Set(providertest.Sometimes(0.3, 2, providertest.RateLimit()))
	nodes.Endpoints[2].Set(providertest.Sometimes(0.3, 3, providertest.HTMLPage()))
	return w, nil
}

// deployToken gives tokens to all payers but the last, which the pool has to pass over.
func (w *world) deployToken(ctx context.Context) error {
	chain, err := w.conn.Chain("dev")
	if err != nil {
		return err
	}
	contract, err := chain.Contracts.Register("Token", []byte(token.Artifact))
	if err != nil {
		return err
	}
	pending, err := contract.Deploy(ctx, w.payers[0])
	if err != nil {
		return err
	}
	receipt, err := pending.Wait(ctx)
	if err != nil {
		return err
	}
	w.token = contract.At(receipt.ContractAddress)
	for _, payer := range w.payers[1:3] {
		pending, err = w.token.Send(ctx, w.payers[0], "transfer", payer.Address, 1_000_000)
		if err != nil {
			return err
		}
	}
	_, err = pending.Wait(ctx)
	return err
}

// audit checks the balances on the chain itself.
func (w *world) audit(ctx context.Context, out io.Writer) error {
	for _, e := range w.nodes.Endpoints {
		e.Heal()
	}
	for invoice := 1; invoice <= payouts; invoice++ {
		var balance big.Int
		if err := w.token.Read(ctx, &balance, "balanceOf", payee(invoice)); err != nil {
			return err
		}
		if balance.Int64() != int64(invoice) {
			return fmt.Errorf("the payee of invoice %d has %v", invoice, &balance)
		}
	}
	fmt.Fprintf(out, "each of %d payees has been paid once\n", payouts)
	return nil
}

func (w *world) close(ctx context.Context) {
	_ = w.conn.Close(ctx)
	w.nodes.Close()
}
