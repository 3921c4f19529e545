package main

import (
	"context"
	"errors"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/testcontract/positions"
)

// work is what call i of a job does. viem.mjs does the same.
type work string

const (
	send      work = "send"      // Writes[i]
	watch     work = "watch"     // reads the counter's balance
	balance   work = "balance"   // reads that of account i
	repeat    work = "repeat"    // reads Block's header if i is even, and otherwise the counter's balance there
	contract  work = "contract"  // reads the debt of position i, at one block for all
	subscribe work = "subscribe" // makes Calls subscriptions, and keeps them for Deadline
	pay       work = "pay"       // builds, signs and sends a payment from Key, with Gas if that is set
	payout    work = "payout"    // submits a payment to an outbox, and waits until it is mined
	finality  work = "finality"  // has a payment of each of Calls accounts mined, and awaits their finality for Deadline
)

func (w work) pays() bool { return w == pay || w == payout || w == finality }

// job is an open loop of calls, after so many to warm up. Those are balance reads, unless the work is send.
type job struct {
	Work        work
	URLs        []string
	Warm, Calls int
	WarmGap     time.Duration
	Gap         time.Duration
	Deadline    time.Duration
	InTurn      bool // a peer with no failover takes the URLs in turn

	Writes   []hexutil.Bytes
	Block    common.Hash
	Contract common.Address
	Counter  common.Address
	Inputs   []hexutil.Bytes
	Keys     []hexutil.Bytes // of accounts that have money
	Gas      uint64
	// Postgres puts the outbox in a database, which has so many Finished entries.
	Postgres bool
	Finished int
}

// call is what became of one call, or one log that was delivered.
type call struct {
	Start, End float64 // in Unix milliseconds
	OK         bool
	Value      uint64 // the balance or debt, or the log's block
}

func millis(t time.Time) float64 { return float64(t.UnixMicro()) / 1000 }

func timeOf(millis float64) time.Time { return time.UnixMicro(int64(millis * 1000)) }

// backend is what the Go clients have in common.
type backend interface {
	ethereum.ChainStateReader
	ethereum.LogFilterer
	ethereum.TransactionSender
	BalanceAtHash(context.Context, common.Address, common.Hash) (*big.Int, error)
	HeaderByHash(context.Context, common.Hash) (*types.Header, error)
}

// driver runs a job on a Go client.
type driver struct {
	job
	backend func(i int) backend
	// atOneBlock returns a way to run messages at the newest block.
	atOneBlock func(context.Context) (runMessage, error)
}

func (d driver) run(ctx context.Context, started func()) ([]call, error) {
	warmWork := balance
	if d.Work == send {
		warmWork = send
	}
	d.loop(ctx, d.Warm, d.WarmGap, func(ctx context.Context, i int) (uint64, error) { return d.one(ctx, warmWork, d.Calls+i) })
	time.Sleep(d.WarmGap)
	switch d.Work {
	case subscribe:
		return d.follow(ctx, started)
	case contract:
		started()
		return d.readAll(ctx)
	default:
		started()
		return d.loop(ctx, d.Calls, d.Gap, func(ctx context.Context, i int) (uint64, error) { return d.one(ctx, d.Work, i) }), nil
	}
}

func (d driver) loop(ctx context.Context, count int, gap time.Duration, one func(context.Context, int) (uint64, error)) []call {
	calls, start := make([]call, count), time.Now()
	var running sync.WaitGroup
	for i := range calls {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, d.Deadline)
			defer cancel()
			began := time.Now()
			value, err := one(ctx, i)
			calls[i] = call{Start: millis(began), End: millis(time.Now()), OK: err == nil, Value: value}
		})
	}
	running.Wait()
	return calls
}

func (d driver) one(ctx context.Context, w work, i int) (uint64, error) {
	var (
		wei *big.Int
		err error
	)
	switch b := d.backend(i); {
	case w == send:
		tx := new(types.Transaction)
		if err := tx.UnmarshalBinary(d.Writes[i]); err != nil {
			return 0, err
		}
		return 0, b.SendTransaction(ctx, tx)
	case w == repeat && i%2 == 0:
		_, err := b.HeaderByHash(ctx, d.Block)
		return 0, err
	case w == repeat:
		wei, err = b.BalanceAtHash(ctx, d.Counter, d.Block)
	case w == watch:
		wei, err = b.BalanceAt(ctx, d.Counter, nil)
	default:
		wei, err = b.BalanceAt(ctx, common.BigToAddress(big.NewInt(int64(i)+1<<32)), nil)
	}
	if err != nil {
		return 0, err
	}
	return wei.Uint64(), nil
}

func (d driver) readAll(ctx context.Context) ([]call, error) {
	start := time.Now()
	run, err := d.atOneBlock(ctx)
	if err != nil {
		return nil, err
	}
	calls := d.loop(ctx, d.Calls, 0, func(ctx context.Context, i int) (uint64, error) {
		out, err := run(ctx, ethereum.CallMsg{To: &d.Contract, Data: d.Inputs[i]})
		return new(big.Int).SetBytes(out).Uint64(), err
	})
	calls[0].Start = millis(start)
	return calls, nil
}

// settle is how long subscriptions run before they are measured.
const settle = 3 * time.Second

func (d driver) follow(ctx context.Context, started func()) (calls []call, err error) {
	logs := make(chan types.Log, 1<<16)
	for i := range d.Calls { // closing the client ends them
		own := common.BigToAddress(big.NewInt(int64(i) + 1)) // so that no two filters are the same
		_, err := d.backend(0).SubscribeFilterLogs(ctx, ethereum.FilterQuery{Addresses: []common.Address{d.Contract, own}}, logs)
		if errors.Is(err, rpc.ErrNotificationsUnsupported) {
			return nil, errors.ErrUnsupported
		} else if err != nil {
			return nil, err
		}
	}
	for begin, end := time.After(settle), time.After(settle+d.Deadline); ; {
		select {
		case log := <-logs:
			calls = append(calls, call{End: millis(time.Now()), OK: true, Value: log.BlockNumber})
		case <-begin:
			started()
		case <-end:
			return calls, nil
		}
	}
}

func debts(count int) (inputs []hexutil.Bytes) {
	for i := range count {
		inputs = append(inputs, positions.Debt(i))
	}
	return inputs
}
