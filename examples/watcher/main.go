// Command watcher follows a contract's events through a stalled stream, a total
// outage and a reorg. Its endpoints are real go-ethereum nodes in this process.
package main

import (
	"context"
	"fmt"
	"io"
	"math/big"
	"os"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"

	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "watcher:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	nodes, err := providertest.Start(2)
	if err != nil {
		return err
	}
	defer nodes.Close()
	// Someone else uses the contract, whatever our endpoints are doing.
	other := &bind.TransactOpts{From: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign}
	address, _, theirs, err := vaultv1.DeployVault(other, nodes.Truth, "vault", big.NewInt(0))
	if err != nil {
		return err
	}
	nodes.Mine()

	// The watcher is an ordinary abigen binding, on our client.
	client, err := provider.Dial(ctx, nodes.WSURLs())
	if err != nil {
		return err
	}
	defer client.Close()
	vault, err := vaultv1.NewVault(address, client)
	if err != nil {
		return err
	}
	events := make(chan *vaultv1.VaultStored)
	sub, err := vault.WatchStored(&bind.WatchOpts{Context: ctx}, events, nil)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe()

	store := func(values ...int64) error {
		for _, value := range values {
			if _, err := theirs.Store(other, big.NewInt(value)); err != nil {
				return err
			}
			nodes.Mine()
		}
		return nil
	}
	a, b := nodes.Endpoints[0], nodes.Endpoints[1]
	for _, step := range []struct {
		what   string
		happen func() error
		events int
	}{
		{"All is well.", func() error { return store(1) }, 1},
		{"The stream stalls, with its socket open.", func() error { a.Set(providertest.Stall()); return store(2) }, 1},
		{"Every endpoint is down for 2 s.", func() error {
			a.Set(providertest.Down())
			b.Set(providertest.Down())
			time.AfterFunc(2*time.Second, b.Heal)
			return store(3, 4, 5)
		}, 3},
		{"A reorg moves the last one.", func() error { defer nodes.Mine(); return nodes.Reorg(1) }, 2},
	} {
		fmt.Fprintln(out, step.what)
		if err := step.happen(); err != nil {
			return err
		}
		for range step.events {
			select {
			case e := <-events:
				fmt.Fprintf(out, "  block %d: stored %d%s\n", e.Raw.BlockNumber, e.Value, map[bool]string{true: " (taken back)"}[e.Raw.Removed])
			case err := <-sub.Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
