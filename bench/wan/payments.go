package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/bench/internal/history"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
	"github.com/rpcrotor/rpcrotor/provider"
)

func lonePayments(gas uint64) job {
	return job{Work: pay, Gas: gas, Warm: 3, WarmGap: quietGap, Calls: 12, Gap: quietGap, Deadline: 10 * time.Second}
}

func (r result) perSecond() float64 { return float64(len(r.calls)) / r.elapsed() * 1000 }

func describeRate(r result) string {
	return fmt.Sprintf("%d%% good, %.0f a second, %.2f billed each", r.goodPercent(), r.perSecond(), r.billedEach())
}

// meetsRate takes a target at a round trip of 60 ms. On a longer one, it allows as many round trips.
func meetsRate(perSecond, billed float64) func(ours, _ result) bool {
	return func(ours, _ result) bool {
		return ours.allGood() && ours.perSecond() >= perSecond*min(60/ours.roundTrip, 1) && ours.billedEach() <= billed
	}
}

func describeRoundTrips(r result) string {
	return fmt.Sprintf("%.2f round trips, %.2f billed", r.mean()/r.roundTrip, r.billedEach())
}

func meetsRoundTrips(most float64) func(ours, _ result) bool {
	return func(ours, _ result) bool { return ours.allGood() && ours.mean() <= most*ours.roundTrip }
}

const paymentBlocks = 2 * time.Second

var paymentRows = []row{
	{
		name: "200 payments at once from one account", target: "400 a second, 2.25 billed", distances: near, blocks: paymentBlocks, heavy: true,
		job:      job{Work: pay, Warm: 2, WarmGap: quietGap, Calls: 200, Deadline: time.Minute},
		describe: describeRate, meets: meetsRate(400, 2.25),
	},
	{
		name: "A lone payment after 3 s of quiet", target: "2.25 round trips", distances: near, blocks: paymentBlocks,
		job: lonePayments(0), describe: describeRoundTrips, meets: meetsRoundTrips(2.25),
	},
	{
		name: "A lone payment with its gas given", target: "1.25 round trips", distances: near, blocks: paymentBlocks,
		job: lonePayments(21_000), describe: describeRoundTrips, meets: meetsRoundTrips(1.25),
	},
	{
		name: "2,000 payments through the outbox from one account, until mined", target: "100 a second, 3.25 billed", distances: near, blocks: paymentBlocks, heavy: true,
		job:      job{Work: payout, Calls: 2000, Deadline: 3 * time.Minute},
		describe: describeRate, meets: meetsRate(100, 3.25),
	},
	{
		name: "The same on PostgreSQL", target: "100 a second, 3.25 billed", distances: near, blocks: paymentBlocks, heavy: true,
		job:      job{Work: payout, Calls: 2000, Deadline: 3 * time.Minute, Postgres: true},
		describe: describeRate, meets: meetsRate(100, 3.25),
	},
	{
		name: "The same on PostgreSQL with 1,000,000 finished entries", target: "100 a second, 3.25 billed", distances: near, blocks: paymentBlocks, heavy: true,
		job:      job{Work: payout, Calls: 2000, Deadline: 3 * time.Minute, Postgres: true, Finished: 1_000_000},
		describe: describeRate, meets: meetsRate(100, 3.25),
	},
	{
		name: "An outbox whose payments from 8 accounts await finality, a block every 250 ms", target: "30 billed a minute", distances: near, blocks: 250 * time.Millisecond,
		job:      job{Work: finality, Calls: 8, Deadline: time.Minute},
		before:   func(w *world) { w.holdFinality() },
		describe: func(r result) string { return fmt.Sprintf("%d billed in a minute", r.billed) },
		meets:    func(ours, _ result) bool { return ours.allGood() && ours.billed <= 30 },
	},
}

// payee is a different address for each payment, so that no two estimates are the same.
func payee(i int) common.Address { return common.BigToAddress(big.NewInt(int64(i) + 1<<32)) }

func runPayments(ctx context.Context, j job, trusted *x509.Certificate, started func()) ([]call, error) {
	cfg := ledgerconn.ChainConfig{URLs: j.URLs, Options: []provider.Option{provider.WithTLS(trusting(trusted))}}
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": cfg}})
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	var accounts []ledgerconn.Account
	for _, key := range j.Keys {
		accounts = append(accounts, signer.Key(crypto.ToECDSAUnsafe(key)))
	}
	d := driver{job: j}
	if j.Work != pay {
		return d.useOutbox(ctx, conn, accounts, started)
	}
	chain, _ := conn.Chain("dev")
	send := func(ctx context.Context, i int) (uint64, error) {
		_, err := chain.Ledger.Send(ctx, accounts[0], ledgerconn.Tx{To: payee(i), Value: common.Big1, Gas: j.Gas})
		return 0, err
	}
	d.loop(ctx, j.Warm, j.WarmGap, send)
	time.Sleep(j.WarmGap)
	started()
	return d.loop(ctx, j.Calls, j.Gap, send), nil
}

// openOutbox returns a new outbox, and a function that deletes its store.
func (d driver) openOutbox(ctx context.Context, conn *ledgerconn.Conn, cfg outbox.Config) (box *outbox.Outbox, remove func(), err error) {
	if !d.Postgres {
		dir, err := os.MkdirTemp("", "rpcrotor-wan-")
		if err != nil {
			return nil, func() {}, err
		}
		box, err := outbox.Open(filepath.Join(dir, "outbox"), conn, cfg)
		return box, func() { _ = os.RemoveAll(dir) }, err
	}
	server, err := pgtest.Start()
	if err != nil {
		return nil, func() {}, err
	}
	url, err := history.Database(ctx, server, d.Finished)
	if err != nil {
		return nil, server.Close, err
	}
	replica, err := postgres.Open(ctx, url, conn, cfg)
	if err != nil {
		return nil, server.Close, err
	}
	time.Sleep(time.Second) // in which it takes its leases
	return replica.Outbox, server.Close, nil
}

func (d driver) useOutbox(ctx context.Context, conn *ledgerconn.Conn, accounts []ledgerconn.Account, started func()) ([]call, error) {
	box, remove, err := d.openOutbox(ctx, conn, outbox.Config{Accounts: accounts, Resend: outbox.ResendSameBytes, Raise: outbox.RaiseAfter(time.Minute)})
	defer remove()
	if errors.Is(err, pgtest.ErrMissing) {
		return nil, errors.ErrUnsupported
	} else if err != nil {
		return nil, err
	}
	defer box.Close(ctx)
	if d.Work == payout {
		accounts = accounts[:1]
		started()
	}
	calls := d.loop(ctx, d.Calls, 0, func(ctx context.Context, i int) (uint64, error) {
		key := fmt.Sprint(i)
		if _, err := box.Submit(key, outbox.Intent{Chain: "dev", From: accounts[i%len(accounts)].Address, To: payee(i), Value: common.Big1}); err != nil {
			return 0, err
		}
		e, err := box.Wait(ctx, key)
		if err == nil && e.State != outbox.Mined {
			err = fmt.Errorf("it is %s", e.State)
		}
		return 0, err
	})
	if d.Work == finality {
		time.Sleep(settle)
		started()
		time.Sleep(d.Deadline)
		for i := range calls {
			e, err := box.Get(fmt.Sprint(i))
			calls[i].OK = calls[i].OK && err == nil && !e.Final // or it has not been waiting
		}
	}
	return calls, nil
}
