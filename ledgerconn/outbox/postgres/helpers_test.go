package postgres_test

import (
	"bytes"
	"context"
	"fmt"
	"math/big"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// world is a real chain and a real database.
type world struct {
	*testing.T
	nodes  *providertest.Chain
	server *pgtest.Server
	url    string
	chain  string // the name that new replicas give it
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	server := pgtest.New(t)
	return &world{T: t, chain: "dev", server: server, url: server.Database(t), nodes: providertest.New(t, 1)}
}

// replica is an outbox that counts its signatures.
type replica struct {
	*postgres.Outbox
	signatures *atomic.Int64
}

func (w *world) conn() *ledgerconn.Conn {
	conn, err := ledgerconn.Open(w.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{w.chain: {URLs: []string{w.nodes.URLs()}}}})
	expect.OK(w, err)
	w.Cleanup(func() { _ = conn.Close(w.Context()) })
	return conn
}

func (w *world) config(accounts int, signatures *atomic.Int64) outbox.Config {
	cfg := outbox.Config{Resend: outbox.ResendSameBytes, Raise: outbox.NeverRaise}
	for _, a := range w.nodes.Accounts[:accounts] {
		sign := func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
			signatures.Add(1)
			return a.Sign(from, tx)
		}
		cfg.Accounts = append(cfg.Accounts, ledgerconn.Account{Address: a.Address, Signer: sign})
	}
	return cfg
}

func (w *world) open(url string, cfg outbox.Config) replica {
	box, err := postgres.Open(w.Context(), url, w.conn(), cfg)
	expect.OK(w, err)
	w.Cleanup(func() { _ = box.Close(w.Context()) })
	return replica{Outbox: box}
}

func (w *world) start(url string, accounts int) replica {
	signatures := new(atomic.Int64)
	r := w.open(url, w.config(accounts, signatures))
	r.signatures = signatures
	return r
}

// patience bounds a wait. An entry of a pool can rest for over a minute before it moves.
const patience = 3 * time.Minute

// until polls, as real servers run on the real clock.
func (w *world) until(what string, holds func() bool) {
	w.Helper()
	for limit := time.Now().Add(patience); !holds(); <-time.After(20 * time.Millisecond) {
		if time.Now().After(limit) {
			w.Fatalf("after %v it is still not so that %s", patience, what)
		}
	}
}

// holders counts the accounts of each replica. Those that have none are under the empty name.
func (r replica) holders() map[string]int {
	counts := map[string]int{}
	for _, a := range r.Accounts() {
		counts[a.Replica]++
	}
	return counts
}

func (w *world) startSending(url string, accounts int) replica {
	r := w.start(url, accounts)
	w.until("every account has a sender", func() bool { return r.holders()[""] == 0 })
	return r
}

func recipient(i int) common.Address { return common.BigToAddress(big.NewInt(int64(0x10000 + i))) }
func keyOf(i int) string             { return fmt.Sprint("payment ", i) }

func (w *world) payment(i, account int) outbox.Intent {
	return outbox.Intent{Chain: "dev", From: w.nodes.Accounts[account].Address, To: recipient(i), Value: big.NewInt(int64(i + 1))}
}

func (w *world) submit(r replica, i, account int) {
	w.Helper()
	_, err := r.Submit(keyOf(i), w.payment(i, account))
	expect.OK(w, err)
}

func (w *world) reaches(r replica, i int, wanted func(outbox.Entry) bool) {
	w.Helper()
	w.until(keyOf(i)+" is as expected", func() bool {
		e, err := r.Get(keyOf(i))
		return err == nil && wanted(e)
	})
}

func pending(e outbox.Entry) bool { return e.State == outbox.Pending }

func (w *world) balance(i int) int64 {
	balance, err := w.nodes.Truth.BalanceAt(w.Context(), recipient(i), nil)
	expect.OK(w, err)
	return balance.Int64()
}

func (w *world) expectPaidOnce(r replica, i int) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), patience)
	defer cancel()
	e, err := r.Wait(ctx, keyOf(i))
	if err != nil || e.State != outbox.Mined {
		w.Fatalf("%s is %s (%s), with the error %v; expected mined", keyOf(i), e.State, e.Reason, err)
	}
	expect.Equal(w, "what "+keyOf(i)+" paid", w.balance(i), int64(i+1))
}

// link stands between a replica and the database.
type link struct {
	url string
	// cut drops all that passes. A send whose bytes hold loseReplyTo is passed on, and its connection is closed at the reply.
	cut         atomic.Bool
	loseReplyTo atomic.Pointer[string]
}

func (w *world) link() *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(w, err)
	w.Cleanup(func() { _ = listener.Close() })
	l := &link{url: strings.Replace(w.url, w.server.Address(), listener.Addr().String(), 1)}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(client, w.server.Address())
		}
	}()
	return l
}

func (l *link) relay(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var losing atomic.Bool
	go forward(server, client, func(data []byte) bool {
		if mark := l.loseReplyTo.Load(); mark != nil && bytes.Contains(data, []byte(*mark)) && l.loseReplyTo.CompareAndSwap(mark, nil) {
			losing.Store(true)
		}
		return !l.cut.Load()
	})
	forward(client, server, func([]byte) bool { return !losing.Load() })
}

// forward copies until passes says no, and then closes the destination.
func forward(to, from net.Conn, passes func([]byte) bool) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !passes(buffer[:n]) {
			return
		}
		_, _ = to.Write(buffer[:n])
	}
}
