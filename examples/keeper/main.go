// Command keeper scans 2,000 positions on each block, and repays the one that owes most. Its
// endpoints are real go-ethereum nodes in this process. docs/keeper.md explains it.
package main

import (
	"context"
	"fmt"
	"io"
	"math/big"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/testcontract/positions"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const positionCount, repayments = 2000, 3

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "keeper:", err)
		os.Exit(1)
	}
}

// run sets up a chain with a market on it. A real keeper would start from its URLs and the market's address.
func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	nodes, err := providertest.Start(2)
	if err != nil {
		return err
	}
	defer nodes.Close()
	for _, e := range nodes.Endpoints {
		e.Set(providertest.Slow(60 * time.Millisecond))
	}
	nodes.MineEvery(time.Second)

	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: strings.Split(nodes.URLs(), ",")}}})
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	chain, err := conn.Chain("dev")
	if err != nil {
		return err
	}
	market, err := chain.Contracts.Register("Market", []byte(positions.Artifact))
	if err != nil {
		return err
	}
	me := ledgerconn.Account{Address: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign}
	deployment, err := market.Deploy(ctx, me)
	if err != nil {
		return err
	}
	receipt, err := deployment.Wait(ctx)
	if err != nil {
		return err
	}
	return keeper{client: chain.Provider, market: market.At(receipt.ContractAddress), me: me, out: out}.run(ctx)
}

type keeper struct {
	client *provider.Client
	market ledgerconn.Contract
	me     ledgerconn.Account
	out    io.Writer
}

func (k keeper) run(ctx context.Context) error {
	var (
		repaid    int
		actedUpTo uint64 // a scan of an earlier block would not show the last repayment
	)
	for block, err := range k.client.FollowBlocks(ctx) {
		if err != nil {
			return err
		}
		if block.Number < actedUpTo {
			continue
		}
		debts, err := k.scan(ctx, block.Number)
		if err != nil {
			return err
		}
		worst := slices.Index(debts, slices.MaxFunc(debts, (*big.Int).Cmp))
		if actedUpTo, err = k.repay(ctx, worst); err != nil {
			return err
		}
		repaid++
		if repaid == repayments {
			break
		}
	}
	return nil
}

// scan reads every position at one block. Because the reads are made at once, they share a few calls.
func (k keeper) scan(ctx context.Context, block uint64) ([]*big.Int, error) {
	start, billed := time.Now(), k.billed()
	snap, err := k.client.Snapshot(ctx, new(big.Int).SetUint64(block))
	if err != nil {
		return nil, err
	}
	market := k.market.With(ledgerconn.CallOpts{Snapshot: snap})
	debts := make([]*big.Int, positionCount)
	reads, readCtx := errgroup.WithContext(ctx)
	for id := range debts {
		debts[id] = new(big.Int)
		reads.Go(func() error { return market.Read(readCtx, debts[id], "debt", id) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	fmt.Fprintf(k.out, "block %d: read %d positions in %v, for %d billed calls\n", block, len(debts), time.Since(start).Round(time.Millisecond), k.billed()-billed)
	return debts, nil
}

// repay returns the block that the repayment is in.
func (k keeper) repay(ctx context.Context, id int) (uint64, error) {
	pending, err := k.market.Send(ctx, k.me, "repay", id)
	if pending == nil { // with a Pending it may be mined, whatever the error
		return 0, err
	}
	receipt, err := pending.Wait(ctx)
	if err != nil {
		return 0, err
	}
	fmt.Fprintf(k.out, "block %d: repaid position %d\n", receipt.BlockNumber, id)
	return receipt.BlockNumber.Uint64(), nil
}

func (k keeper) billed() (sum uint64) {
	for _, endpoint := range k.client.Status().Endpoints {
		for _, method := range endpoint.Billed {
			sum += method.Calls
		}
	}
	return sum
}
