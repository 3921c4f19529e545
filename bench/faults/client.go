package main

import (
	"context"
	_ "embed"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/bench/internal/viem"
	"github.com/rpcrotor/rpcrotor/provider"
)

// work is what call i of a job does.
type work string

const (
	readBalance         work = ""      // of account i+1
	readHeadThenBalance work = "head"  // the balance must not be from before that head
	readLogs            work = "logs"  // of the logSpan blocks from i up
	sendPayment         work = "write" // Writes[i]
)

// job is an open loop of calls.
type job struct {
	Work     work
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
	Head       uint64
	LogBlocks  []uint64 // the block of each log
}

// client runs a job. It calls started as its loop begins.
type client func(ctx context.Context, j job, started func()) ([]call, error)

type backend interface {
	BalanceAt(context.Context, common.Address, *big.Int) (*big.Int, error)
	BlockNumber(context.Context) (uint64, error)
	FilterLogs(context.Context, ethereum.FilterQuery) ([]types.Log, error)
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
			calls[i].Start = time.Since(start)
			err := calls[i].make(ctx, c, j, i)
			calls[i].End, calls[i].OK = time.Since(start), err == nil
		})
	}
	running.Wait()
	return calls
}

func (c *call) make(ctx context.Context, b backend, j job, i int) (err error) {
	switch j.Work {
	case sendPayment:
		tx := new(types.Transaction)
		if err := tx.UnmarshalBinary(j.Writes[i]); err != nil {
			return err
		}
		return b.SendTransaction(ctx, tx)
	case readLogs:
		logs, err := b.FilterLogs(ctx, ethereum.FilterQuery{FromBlock: big.NewInt(int64(i)), ToBlock: big.NewInt(int64(i + logSpan - 1))})
		for _, log := range logs {
			c.LogBlocks = append(c.LogBlocks, log.BlockNumber)
		}
		return err
	case readHeadThenBalance:
		if c.Head, err = b.BlockNumber(ctx); err != nil {
			return err
		}
	case readBalance:
	}
	balance, err := b.BalanceAt(ctx, common.BigToAddress(big.NewInt(int64(i+1))), nil)
	c.Balance = (*hexutil.Big)(balance)
	return err
}

//go:embed viem.mjs
var viemScript []byte

// installViem returns a client that runs viem's fallback transport under Node.
func installViem(ctx context.Context) (client, error) {
	script, err := viem.Install[job, []call](ctx, "faults.mjs", viemScript)
	return func(ctx context.Context, j job, started func()) ([]call, error) { return script.Run(ctx, j, started) }, err
}
