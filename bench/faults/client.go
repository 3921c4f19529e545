package main

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/provider"
)

// job is an open loop of calls. Call i reads the balance of account i+1, or sends Writes[i].
type job struct {
	URLs     []string
	Calls    int
	Gap      time.Duration
	Deadline time.Duration
	Writes   []hexutil.Bytes
}

// call is what became of one call. Its times count from the start of the loop.
type call struct {
	Start, End time.Duration
	OK         bool
	Balance    *hexutil.Big
}

// client runs a job. It calls started as its loop begins.
type client func(ctx context.Context, j job, started func()) ([]call, error)

type backend interface {
	BalanceAt(context.Context, common.Address, *big.Int) (*big.Int, error)
	SendTransaction(context.Context, *types.Transaction) error
	Close()
}

func rpcrotor(ctx context.Context, j job, started func()) ([]call, error) {
	var opts []provider.Option
	if len(j.URLs) == 2 { // two endpoints can have no majority
		opts = append(opts, provider.WithChainID(chainID))
	}
	c, err := provider.Dial(ctx, strings.Join(j.URLs, ","), opts...)
	if err != nil {
		return nil, err
	}
	return drive(ctx, c, j, started), nil
}

func plainEthclient(ctx context.Context, j job, started func()) ([]call, error) {
	c, err := ethclient.DialContext(ctx, j.URLs[0])
	if err != nil {
		return nil, err
	}
	return drive(ctx, c, j, started), nil
}

func drive(ctx context.Context, c backend, j job, started func()) []call {
	defer c.Close()
	calls := make([]call, j.Calls)
	var running sync.WaitGroup
	started()
	start := time.Now()
	for i := range calls {
		time.Sleep(time.Until(start.Add(time.Duration(i) * j.Gap)))
		running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, j.Deadline)
			defer cancel()
			var (
				balance *big.Int
				err     error
			)
			calls[i].Start = time.Since(start)
			if tx := new(types.Transaction); j.Writes == nil {
				balance, err = c.BalanceAt(ctx, common.BigToAddress(big.NewInt(int64(i+1))), nil)
			} else {
				err = tx.UnmarshalBinary(j.Writes[i])
				if err == nil {
					err = c.SendTransaction(ctx, tx)
				}
			}
			calls[i].End, calls[i].OK, calls[i].Balance = time.Since(start), err == nil, (*hexutil.Big)(balance)
		})
	}
	running.Wait()
	return calls
}

const viemVersion = "viem@2.58.14"

//go:embed viem.mjs
var viemScript []byte

// installViem returns a client that runs viem's fallback transport under Node.
func installViem(ctx context.Context) (client, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "rpcrotor-bench")
	if out, err := exec.CommandContext(ctx, "npm", "install", "--silent", "--ignore-scripts", "--prefix", dir, viemVersion).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("npm install: %w: %s", err, out)
	}
	script := filepath.Join(dir, "faults.mjs")
	return func(ctx context.Context, j job, started func()) (calls []call, err error) {
		input, _ := json.Marshal(j)
		cmd := exec.CommandContext(ctx, "node", script)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
		pipe, err := cmd.StdoutPipe()
		err = errors.Join(err, cmd.Start())
		if err != nil {
			return nil, err
		}
		out := bufio.NewReader(pipe)
		_, err = out.ReadString('\n')
		if err == nil {
			started()
			err = json.NewDecoder(out).Decode(&calls)
		}
		return calls, errors.Join(err, cmd.Wait())
	}, os.WriteFile(script, viemScript, 0o600)
}
