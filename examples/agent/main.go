// Command agent reads and pays through three local endpoints while they fail.
// It needs no network: the endpoints are real go-ethereum nodes in this process.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/big"
	"os"
	"os/signal"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var shop = common.HexToAddress("0x5409")

// pay is the agent's whole job. It knows nothing of endpoints.
func pay(ctx context.Context, ledger *ledgerconn.Ledger, me ledgerconn.Account) (*big.Int, error) {
	pending, err := ledger.Send(ctx, me, ledgerconn.Tx{To: shop, Value: big.NewInt(params.Ether)})
	if pending == nil { // it cannot be mined; with an Unknown outcome there is still something to wait on
		return nil, err
	}
	if _, err := pending.Wait(ctx); err != nil {
		return nil, err
	}
	return ledger.Balance(ctx, shop)
}

func main() {
	hold := flag.Bool("hold", false, "leave the endpoints up afterwards, and print their URLs")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *hold)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, hold bool) error {
	nodes, err := providertest.Start(3)
	if err != nil {
		return err
	}
	defer nodes.Close()
	nodes.MineEvery(200 * time.Millisecond)

	if err := payThroughFaults(ctx, out, nodes); err != nil || !hold {
		return err
	}
	for _, e := range nodes.Endpoints {
		e.Heal()
	}
	fmt.Fprintf(out, "\nThe endpoints are healthy again, and stay up until Ctrl-C:\n%s\n", nodes.URLs())
	<-ctx.Done()
	return nil
}

func payThroughFaults(ctx context.Context, out io.Writer, nodes *providertest.Chain) error {
	a, b, c := nodes.Endpoints[0], nodes.Endpoints[1], nodes.Endpoints[2]
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {
		Endpoints:    []provider.Endpoint{{URL: a.URL, Name: "A"}, {URL: b.URL, Name: "B"}, {URL: c.URL, Name: "C"}},
		RetryTimeout: 100 * time.Millisecond,
	}}})
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	chain, err := conn.Chain("dev")
	if err != nil {
		return err
	}
	me := ledgerconn.Account{Address: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign}

	steps := []struct {
		what  string
		fault func()
	}{
		{"all is well", func() {}},
		{"A takes the payment, loses the reply", func() { a.Set(providertest.LoseWriteReplies()) }},
		{"A goes down", func() { a.Set(providertest.Down()) }},
		{"B hangs", func() { b.Set(providertest.Hang()) }},
		{"C throttles; A is back after 1 s", func() {
			b.Set(providertest.Down())
			c.Set(providertest.RateLimit())
			time.AfterFunc(time.Second, a.Heal)
		}},
	}
	fmt.Fprintf(out, "%-38s %-8s %-9s %s\n", "WHAT HAPPENS", "PAID BY", "SHOP HAS", "ENDPOINTS AFTERWARDS")
	for _, step := range steps {
		step.fault()
		before := writes(nodes)
		balance, err := pay(ctx, chain.Ledger, me)
		if err != nil {
			return fmt.Errorf("when %s: %w", step.what, err)
		}
		var via, states string
		for i, e := range chain.Provider.Status().Endpoints {
			if writes(nodes)[i] > before[i] {
				via += e.Name
			}
			states += fmt.Sprintf(" %s:%s", e.Name, e.State)
		}
		fmt.Fprintf(out, "%-38s %-8s %d ether  %s\n", step.what, via, balance.Div(balance, big.NewInt(params.Ether)), states)
	}
	if err := payThroughOutage(ctx, out, nodes, conn, me); err != nil {
		return err
	}
	sent := writes(nodes)
	fmt.Fprintf(out, "\n%d payments made; the endpoints received %d transactions.\n", len(steps)+invoices, sent[0]+sent[1]+sent[2])
	return nil
}

func writes(nodes *providertest.Chain) (counts []int) {
	for _, e := range nodes.Endpoints {
		counts = append(counts, len(e.Writes()))
	}
	return counts
}
