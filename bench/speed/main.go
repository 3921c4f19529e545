// Command speed times rpcrotor beside ethclient, in turns, against a server in
// another process. docs/benchmarks.md gives the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

var (
	serving = flag.Bool("serve", false, "be the server")
	seed    = flag.Uint64("seed", 1, "of the replies' contents")
	rounds  = flag.Int("rounds", 15, "turns for each client; the median counts")
	turn    = flag.Duration("turn", 200*time.Millisecond, "the length of a turn")
	only    = flag.String("only", "", "run the rows that match this expression")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

func main() {
	flag.Parse()
	run := compare
	if *serving {
		run = func() error { return serve(*seed) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "speed:", err)
		os.Exit(1)
	}
}

func compare() error {
	pick, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	at, stop, err := startServer()
	if err != nil {
		return err
	}
	defer stop()
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		_ = pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	fmt.Println("Each cell is ethclient / rpcrotor.")
	fmt.Print("\n| Call | Calls a second | CPU for each, µs | KiB for each | Speed | Target |\n|---|---|---|---|---|---|\n")
	missed := false
	for _, r := range rows {
		if !pick.MatchString(r.name) {
			continue
		}
		urls := at.Geth
		if r.server != "geth" {
			urls = strings.Fields(strings.Join(at.Memory, r.server+" ") + r.server)
		}
		theirs, ours, ratio, err := r.measure(urls)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		verdict := fmt.Sprintf("%gx met", r.target)
		if r.target == none {
			verdict = "none"
		} else if ratio < r.target {
			verdict, missed = fmt.Sprintf("%gx MISSED", r.target), true
		}
		fmt.Printf("| %s | %.0f / %.0f | %.0f / %.0f | %.1f / %.1f | %.2fx | %s |\n", r.name,
			theirs.rate, ours.rate, theirs.cpu, ours.cpu, theirs.kib, ours.kib, ratio, verdict)
	}
	if missed {
		return errors.New("a target was missed")
	}
	return nil
}

func startServer() (at addresses, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return at, nil, err
	}
	server := exec.Command(self, "-serve", fmt.Sprint("-seed=", *seed))
	server.Stderr = os.Stderr
	in, _ := server.StdinPipe()
	out, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		return at, nil, err
	}
	stop = func() {
		_ = in.Close()
		_ = server.Wait()
	}
	err = json.NewDecoder(out).Decode(&at)
	if err != nil {
		stop()
	}
	return at, stop, err
}

const echoABI = `[{"type":"function","name":"echo","stateMutability":"view","inputs":[{"name":"x","type":"uint256"}],"outputs":[{"name":"","type":"uint256"}]}]`

// dialEthclient gives it a connection for every caller.
func dialEthclient(ctx context.Context, urls []string) (*side, func(), error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 1024}
	raw, err := rpc.DialOptions(ctx, urls[0], rpc.WithHTTPClient(&http.Client{Transport: transport}))
	if err != nil {
		return nil, nil, err
	}
	c := ethclient.NewClient(raw)
	parsed, err := abi.JSON(strings.NewReader(echoABI))
	contract := bind.NewBoundContract(accountOf(0), parsed, c, c, c)
	return &side{
		eth: c, caller: raw,
		balance: func(ctx context.Context, account common.Address) (*big.Int, error) {
			return c.BalanceAt(ctx, account, nil)
		},
		read: func(ctx context.Context, x *big.Int) (out *big.Int, err error) {
			err = contract.Call(&bind.CallOpts{Context: ctx}, &[]any{&out}, "echo", x)
			return out, err
		},
	}, transport.CloseIdleConnections, err
}

// dialOurs gives it the whole list, and no options.
func dialOurs(ctx context.Context, urls []string) (*side, func(), error) {
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"bench": {URLs: urls}}})
	if err != nil {
		return nil, nil, err
	}
	chain, _ := conn.Chain("bench")
	contract, err := chain.Contracts.Register("Echo", []byte(echoABI))
	contract = contract.At(accountOf(0))
	return &side{
		eth: chain.Provider, caller: chain.Provider, balance: chain.Ledger.Balance,
		read: func(ctx context.Context, x *big.Int) (*big.Int, error) {
			out := new(big.Int)
			return out, contract.Read(ctx, out, "echo", x)
		},
	}, func() { _ = conn.Close(ctx) }, err
}
