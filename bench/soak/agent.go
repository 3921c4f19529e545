package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// every runs f with a pause between runs, until ctx ends.
func every(ctx context.Context, pause func() time.Duration, f func()) {
	for {
		select {
		case <-time.After(pause()):
			f()
		case <-ctx.Done():
			return
		}
	}
}

func fixed(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// agent works until it is told the last block, and then catches up and reports.
func agent(ctx context.Context) error {
	log := zerolog.New(os.Stderr)
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {
		URLs: []string{*agentOf}, Options: []provider.Option{provider.WithLogger(log)},
	}}})
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	chain, _ := conn.Chain("dev")
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	key := crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("rpcrotor test account 0")))
	me := ledgerconn.Account{Address: crypto.PubkeyToAddress(key.PublicKey), Signer: providertest.Account{Key: key}.Sign}
	box, err := outbox.Open(filepath.Join(dir, "outbox"), conn, outbox.Config{Accounts: []ledgerconn.Account{me}, Resend: outbox.ResendSameBytes, Raise: outbox.NeverRaise, Logger: log})
	if err != nil {
		return err
	}
	defer box.Close(ctx)

	var (
		r            = report{Sends: map[common.Hash]int{}, GaveUp: map[string]int{}}
		last         atomic.Uint64
		reads, wrong atomic.Int64
		gaveUp       sync.Mutex // guards r.GaveUp
		workers      sync.WaitGroup
		watcher      errgroup.Group
	)
	working, stop := context.WithCancel(ctx)
	defer stop()
	for range *callers {
		workers.Go(func() {
			var head uint64
			every(working, func() time.Duration { return rand.N(2 * time.Second) }, func() {
				reads.Add(1)
				if right, err := read(ctx, chain.Provider, &head); err != nil {
					gaveUp.Lock()
					r.GaveUp[causeOf(err)]++
					gaveUp.Unlock()
					log.Warn().Msgf("%+v %#v", err, chain.Provider.Status())
				} else if !right {
					wrong.Add(1)
				}
			})
		})
	}
	workers.Go(func() {
		every(working, fixed(blockTime), func() {
			if _, err := box.Submit(fmt.Sprint(r.Payments), outbox.Intent{Chain: "dev", From: me.Address, To: recipient(r.Payments), Value: common.Big1}); err == nil {
				r.Payments++
			}
		})
	})
	workers.Go(func() { every(working, fixed(*length/60), r.sample) })
	if *starve {
		workers.Go(func() { every(working, fixed(10*time.Second), hog) })
	}
	watcher.Go(func() error {
		for step, err := range chain.Provider.FollowLogs(ctx, ethereum.FilterQuery{FromBlock: common.Big1}, provider.Checkpoint{}) {
			if err != nil {
				return err
			}
			for _, l := range step.Logs {
				if r.Logs.apply(l); l.Removed {
					r.Removed++
				}
			}
			if end := last.Load(); end > 0 && step.Through.Number > end {
				break
			}
		}
		return nil
	})

	var end uint64
	if _, err := fmt.Scan(&end); err != nil {
		return err
	}
	last.Store(end)
	stop()
	workers.Wait()
	catchingUp, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for i := range r.Payments {
		e, err := box.Wait(catchingUp, fmt.Sprint(i))
		if err != nil {
			return fmt.Errorf("payment %d is %s (%s): %w", i, e.State, e.Reason, err)
		}
		for _, tx := range e.Transactions {
			r.Sends[tx.Hash()] = e.Sends
		}
		if e.State != outbox.Mined {
			return fmt.Errorf("payment %d ended as %s: %s", i, e.State, e.Reason)
		}
	}
	if err := watcher.Wait(); err != nil {
		return err
	}
	for i, name := range []string{"KiB of heap", "Goroutines", "Descriptors"} {
		if len(r.Samples[i]) > 0 {
			first, last := thirds(r.Samples[i])
			fmt.Fprintf(os.Stderr, "%s: a median of %d in the first third, and %d in the last.\n", name, first, last)
		}
	}
	r.Reads, r.Wrong = reads.Load(), wrong.Load()
	return json.NewEncoder(os.Stdout).Encode(r)
}

// causeOf names why a read gave up: its last failure, and what ended it.
func causeOf(err error) string {
	end := "out of attempts"
	if errors.Is(err, rotation.ErrUnavailable) {
		end = "no endpoint in service"
	} else if errors.Is(err, context.DeadlineExceeded) {
		end = "out of time"
	}
	return fmt.Sprintf("%s, after a failure of class %s", end, provider.ClassOf(err))
}

// read checks a balance that never changes, or that the head has not gone back.
func read(ctx context.Context, c *provider.Client, head *uint64) (right bool, err error) {
	if i := rand.IntN(funded * 5 / 4); i < funded {
		balance, err := c.BalanceAt(ctx, account(i), nil)
		return balance.Cmp(big.NewInt(int64(i+1))) == 0, err
	}
	now, err := c.BlockNumber(ctx)
	right, *head = now >= *head, max(now, *head)
	return right, err
}

// hog holds every free descriptor for three seconds, and takes any that comes free meanwhile.
func hog() {
	for end, held := time.Now().Add(3*time.Second), 0; time.Now().Before(end) && held < 1<<16; {
		if file, err := os.Open(os.DevNull); err != nil {
			time.Sleep(time.Millisecond)
		} else {
			held++
			defer file.Close()
		}
	}
}
