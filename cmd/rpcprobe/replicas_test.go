//go:build unix

package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
	"github.com/rpcrotor/rpcrotor/internal/servetest"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var intents = flag.Int("intents", 500, "how many payments the replicas make under faults")

func TestThePythonExamplePaysOnce(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("python3 is not installed")
	}
	nodes, dir := providertest.New(t, 1), t.TempDir()
	nodes.MineEvery(50 * time.Millisecond)
	payer := nodes.Accounts[0]
	config, err := servetest.WriteConfig(dir, nodes.URLs(), "agent.db", payer.Key)
	expect.OK(t, err)
	var log bytes.Buffer
	server, err := servetest.Start("rpcprobe", config, &log)
	expect.OK(t, err)
	defer server.Kill()
	pay := func(token, wei string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "python3", "-I", "-S", "../../examples/python/pay.py", server.URL, "invoice 17/b", payer.Address.Hex(), payee(0).Hex(), wei)
		cmd.Env = append(os.Environ(), "RPCPROBE_TOKEN="+token, "no_proxy=127.0.0.1")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, c := range []struct{ token, wei, says string }{
		{"wrong", "5", "refused with 401"}, {servetest.Token, "5", "mined 0x"}, {servetest.Token, "5", "mined 0x"}, {servetest.Token, "6", "refused with 409"},
	} {
		out, err := pay(c.token, c.wei)
		if !strings.HasPrefix(out, c.says) || (err == nil) != (c.says == "mined 0x") {
			t.Errorf("paying %s wei with the token %q printed %q, with the error %v; expected %q", c.wei, c.token, out, err, c.says)
		}
	}
	balance, err := nodes.Truth.BalanceAt(t.Context(), payee(0), nil)
	expect.OK(t, err)
	expect.Equal(t, "what was paid", balance.Int64(), 5)

	server.Kill()
	stored, err := os.ReadFile(filepath.Join(dir, "agent.db"))
	expect.OK(t, err)
	key := crypto.FromECDSA(payer.Key)
	for _, form := range [][]byte{key, fmt.Appendf(nil, "%x", key)} {
		expect.Equal(t, "the key is in the store or the log", bytes.Contains(stored, form) || bytes.Contains(log.Bytes(), form), false)
	}
}

func payee(i int) common.Address { return common.BigToAddress(big.NewInt(int64(0x10000 + i))) }

// cluster is three processes on one database.
type cluster struct {
	*testing.T
	config   string
	replicas [3]atomic.Pointer[servetest.Server]
}

func (c *cluster) start(i int) {
	server, err := servetest.Start("rpcprobe", c.config, nil)
	expect.OK(c, err)
	c.replicas[i].Store(server)
	c.Cleanup(server.Kill)
}

// insist repeats a request with each replica in turn, as a client behind a load balancer would.
func (c *cluster) insist(turn int, request, body string, into any) (err error) {
	for limit := time.Now().Add(3 * time.Minute); time.Now().Before(limit); turn++ {
		ctx, cancel := context.WithTimeout(c.Context(), 2*time.Second)
		err = c.replicas[turn%3].Load().Do(ctx, request, body, into)
		cancel()
		if err == nil {
			return nil
		}
		<-time.After(50 * time.Millisecond)
	}
	return err
}

// takeOver returns how long it takes until every account is with another process than the given one, as that of a witness sees it.
func (c *cluster) takeOver(from, witness int) time.Duration {
	start, process := time.Now(), fmt.Sprintf(":%d:", c.replicas[from].Load().Process.Pid)
	orphaned := func(a payments.Account) bool { return a.Replica == "" || strings.Contains(a.Replica, process) }
	for ; time.Since(start) < time.Minute; <-time.After(250 * time.Millisecond) {
		var all payments.Accounts
		if c.replicas[witness].Load().Do(c.Context(), "GET accounts", "", &all) == nil && !slices.ContainsFunc(all.Accounts, orphaned) {
			return time.Since(start)
		}
	}
	c.Fatal("after a minute, the other replicas have not taken over")
	return 0
}

// fund returns ten accounts that have money.
func fund(t *testing.T, nodes *providertest.Chain) (keys []*ecdsa.PrivateKey) {
	for i := range uint64(10) {
		key := crypto.ToECDSAUnsafe(crypto.Keccak256(fmt.Append(nil, "payer ", i)))
		keys = append(keys, key)
		expect.OK(t, nodes.Truth.SendTransaction(t.Context(), nodes.Accounts[0].Transfer(i, crypto.PubkeyToAddress(key.PublicKey), big.NewInt(5e18))))
	}
	nodes.Mine()
	return keys
}

// For the full run: go test ./cmd/rpcprobe -run TestReplicas -intents 5000 -timeout 20m -v
func TestReplicasPayEachIntentOnceUnderFaults(t *testing.T) {
	database, nodes := pgtest.New(t), providertest.New(t, 3)
	keys := fund(t, nodes)
	nodes.MineEvery(250 * time.Millisecond)
	config, err := servetest.WriteConfig(t.TempDir(), nodes.URLs(), database.Database(t), keys...)
	expect.OK(t, err)
	c := &cluster{T: t, config: config}
	for i := range c.replicas {
		c.start(i)
	}

	// The intents are spread over rounds, each of which has a kill, a freeze and a crash of the database.
	rounds := max(*intents/1000, 1)
	pace := rate.NewLimiter(rate.Every(time.Duration(rounds)*30*time.Second/time.Duration(*intents)), 16)
	var (
		clients errgroup.Group
		next    atomic.Int64
	)
	for range 16 {
		clients.Go(func() (err error) {
			for i := int(next.Add(1)) - 1; i < *intents && err == nil; i = int(next.Add(1)) - 1 {
				body := fmt.Sprintf(`{"from":"%s","to":"%s","value":"%d"}`, crypto.PubkeyToAddress(keys[i%10].PublicKey), payee(i), i+1)
				err = cmp.Or(pace.Wait(t.Context()), c.insist(i, fmt.Sprint("PUT outbox/", i), body, nil))
			}
			return err
		})
	}
	faults := []providertest.Fault{
		providertest.LoseWriteReplies(), providertest.Down(), providertest.ForwardThenRefuse(), providertest.RateLimit(),
		providertest.Lag(), providertest.PruneIndex(), providertest.LoadBalance(1, nodes.Endpoints...),
	}
	random := rand.New(rand.NewPCG(1, 2))
	breakEndpoints := func() {
		sound := random.IntN(3)
		for i, e := range nodes.Endpoints {
			e.Heal()
			if i != sound {
				e.Set(faults[random.IntN(len(faults))])
			}
		}
		<-time.After(3 * time.Second)
	}
	var slowest time.Duration
	for round := range rounds {
		killed, frozen := round%3, (round+1)%3
		breakEndpoints()
		c.replicas[killed].Load().Kill()
		slowest = max(slowest, c.takeOver(killed, frozen))
		c.start(killed)

		breakEndpoints()
		expect.OK(t, c.replicas[frozen].Load().Process.Signal(syscall.SIGSTOP))
		slowest = max(slowest, c.takeOver(frozen, killed))
		expect.OK(t, c.replicas[frozen].Load().Process.Signal(syscall.SIGCONT))

		breakEndpoints()
		expect.OK(t, database.Crash())
		<-time.After(time.Second)
		expect.Says(t, c.replicas[killed].Load().Do(t.Context(), "GET healthz", "", nil), "503")
		expect.OK(t, database.Resume())
		expect.OK(t, c.insist(killed, "GET healthz", "", nil))
	}
	expect.OK(t, clients.Wait())
	for _, e := range nodes.Endpoints {
		e.Heal()
	}

	for i := range *intents {
		var e payments.Entry
		expect.OK(t, c.insist(i, fmt.Sprintf("GET outbox/%d/wait?timeout=1", i), "", &e))
		expect.Equal(t, fmt.Sprintf("the state of intent %d (%s)", i, e.Reason), e.State, outbox.Mined)
	}
	for i := range *intents {
		balance, err := nodes.Truth.BalanceAt(t.Context(), payee(i), nil)
		expect.OK(t, err)
		expect.Equal(t, fmt.Sprint("what intent ", i, " paid"), balance.Int64(), int64(i+1))
	}
	used := 0
	for _, key := range keys {
		nonce, err := nodes.Truth.NonceAt(t.Context(), crypto.PubkeyToAddress(key.PublicKey), nil)
		expect.OK(t, err)
		used += int(nonce)
	}
	expect.Equal(t, "the nonces that were used", used, *intents)
	t.Logf("%d intents were each paid once, through %d kills, freezes and database crashes; the slowest takeover took %.1f s", *intents, rounds, slowest.Seconds())
}
