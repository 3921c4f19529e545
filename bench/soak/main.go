// Command soak runs an agent for a long time against real nodes that fail at
// random, and checks all that it saw. docs/benchmarks.md gives the method.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var (
	length  = flag.Duration("for", 20*time.Minute, "how long to run")
	callers = flag.Int("callers", 1000, "goroutines that each read about once a second")
	starve  = flag.Bool("starve", false, "use up the agent's file descriptors now and then; set ulimit -n to a few thousand")
	seed    = flag.Uint64("seed", 1, "of the faults")
	agentOf = flag.String("agent", "", "be the agent of these URLs")
)

const (
	secret = "K3yThatMustNotShow"
	funded = 200 // accounts whose balances never change
)

func account(i int) common.Address   { return common.BigToAddress(big.NewInt(int64(1<<32 + i))) }
func recipient(i int) common.Address { return account(funded + i) }

func main() {
	flag.Parse()
	run := supervise
	if *agentOf != "" {
		run = agent
	}
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func supervise(ctx context.Context) error {
	nodes, err := providertest.Start(3)
	if err != nil {
		return err
	}
	defer nodes.Close()
	for i := range funded {
		if err := nodes.Truth.SendTransaction(ctx, nodes.Accounts[1].Transfer(uint64(i), account(i), big.NewInt(int64(i+1)))); err != nil {
			return err
		}
	}
	for range 10 { // out of the reach of reorgs
		nodes.Mine()
	}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	urls := strings.Join([]string{nodes.Endpoints[0].URL, nodes.Endpoints[1].WS, nodes.Endpoints[2].WS, ""}, "/?key="+secret+",")
	child := exec.Command(self, append(os.Args[1:], "-agent", urls)...)
	stop, _ := child.StdinPipe()
	results, _ := child.StdoutPipe()
	said, _ := child.StderrPipe()
	if err := child.Start(); err != nil {
		return err
	}
	defer func() { _ = child.Process.Kill(); _ = child.Wait() }()
	leaks := make(chan int, 1)
	go func() { leaks <- countLeaks(said) }()

	disturb(ctx, nodes)
	last := nodes.Mine()
	nodes.MineEvery(blockTime)
	fmt.Fprintln(stop, last)
	var r report
	if err := json.NewDecoder(results).Decode(&r); err != nil {
		return fmt.Errorf("the agent gave no report: %w", err)
	}
	return r.judge(ctx, nodes, last, <-leaks)
}

// countLeaks reads all that the agent logs, and passes on what is not a log line.
func countLeaks(from io.Reader) (leaks int) {
	lines := bufio.NewScanner(from)
	for lines.Buffer(nil, 1<<20); lines.Scan(); {
		if strings.Contains(lines.Text(), secret) {
			leaks++
		} else if !strings.HasPrefix(lines.Text(), "{") {
			fmt.Println(lines.Text())
		}
	}
	return leaks
}

const blockTime = 500 * time.Millisecond

// disturb mines, makes logs, and breaks things, and leaves the endpoints healthy.
func disturb(ctx context.Context, nodes *providertest.Chain) {
	random := rand.New(rand.NewPCG(*seed, 1))
	faults := []providertest.Fault{
		providertest.Down(), providertest.Hang(), providertest.Lag(), providertest.Stall(), providertest.RateLimit(), providertest.HTMLPage(),
		providertest.LoseWriteReplies(), providertest.Slow(300 * time.Millisecond),
		providertest.Sometimes(0.2, *seed, providertest.Reply(502, "no upstream for /?key="+secret)),
		providertest.ForwardThenRefuse(), providertest.PruneIndex(), providertest.LoadBalance(*seed, nodes.Endpoints...),
	}
	ticker := time.NewTicker(blockTime)
	defer ticker.Stop()
	for end := time.Now().Add(*length); time.Now().Before(end); <-ticker.C {
		emitter := nodes.Accounts[2]
		nonce, _ := nodes.Truth.NonceAt(ctx, emitter.Address, nil)
		tx, _ := emitter.Sign(emitter.Address, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 500_000, GasPrice: big.NewInt(1e11), Data: common.FromHex("435f5fa1")}))
		_ = nodes.Truth.SendTransaction(ctx, tx) // a reorg may have put it back already
		nodes.Mine()
		switch e, roll := nodes.Endpoints[random.IntN(3)], random.IntN(400); {
		case roll < 30:
			e.Set(faults[random.IntN(len(faults))])
		case roll < 90:
			e.Heal()
		case roll < 96:
			_ = nodes.Reorg(1 + random.Uint64N(3))
		case roll < 98:
			for _, e := range nodes.Endpoints {
				e.Set(providertest.Down())
			}
		case roll < 99:
			nodes.DropPending()
		}
	}
	for _, e := range nodes.Endpoints {
		e.Heal()
	}
}

func (r report) judge(ctx context.Context, nodes *providertest.Chain, last uint64, leaks int) error {
	arrivals, repeats, mispaid := map[common.Hash]int{}, 0, 0
	for _, e := range nodes.Endpoints {
		for _, hash := range e.Writes() {
			if arrivals[hash]++; arrivals[hash] > r.Sends[hash] {
				repeats++
			}
		}
	}
	for i := range r.Payments {
		if balance, err := nodes.Truth.BalanceAt(ctx, recipient(i), nil); err != nil || balance.Int64() != 1 {
			mispaid++
		}
	}
	logs, err := nodes.Truth.FilterLogs(ctx, ethereum.FilterQuery{ToBlock: new(big.Int).SetUint64(last)})
	if err != nil {
		return err
	}
	var want digest
	for _, l := range logs {
		want.apply(l)
	}
	fmt.Printf("\n%d reads: %d wrong.\n", r.Reads, r.Wrong)
	for _, cause := range slices.Sorted(maps.Keys(r.GaveUp)) {
		fmt.Printf("%d gave up: %s.\n", r.GaveUp[cause], cause)
	}
	fmt.Printf("%d payments: %d not paid exactly once, %d bodies that the policy did not ask for.\n", r.Payments, mispaid, repeats)
	fmt.Printf("%d logs on the chain, and %d held after %d were taken back; the same ones: %v.\n", want.Count, r.Logs.Count, r.Removed, want == r.Logs)
	fmt.Printf("%d lines with the key. Flat: %v.\n", leaks, r.flat())
	if r.Wrong > 0 || mispaid > 0 || repeats > 0 || want != r.Logs || leaks > 0 || !r.flat() {
		return errors.New("a check failed")
	}
	return nil
}
