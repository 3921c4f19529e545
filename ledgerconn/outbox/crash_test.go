//go:build unix

package outbox_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var kills = flag.Int("kills", 40, "how many times the crash test kills its agent")

// child runs one test of this program in another process.
func child(t *testing.T, test string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$")
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	return cmd
}

var crashConfig = withPool(testAccount(0), testAccount(1), pauper)

// crashPayment takes turns between one account and the pool, and between one endpoint and a broadcast.
func crashPayment(i int) outbox.Intent {
	intent := payment(i)
	if i%2 == 0 {
		intent = fromPool(i)
	}
	intent.Broadcast = i/16%2 == 0
	return intent
}

// agent submits one payment after another, and prints each that is acknowledged.
// Like a real one, it begins by repeating the last few, of which it cannot be sure.
func agent(t *testing.T, path string) {
	next, _ := strconv.Atoi(os.Getenv("NEXT"))
	box := open(t, path, connect(t, ledgerconn.ChainConfig{URLs: []string{os.Getenv("URLS")}}), crashConfig)
	fmt.Println(-1)
	for i := max(next-2, 0); i < next+8; i++ {
		_, err := box.Submit(keyOf(i), crashPayment(i))
		expect.OK(t, err)
		fmt.Println(i)
		<-time.After(20 * time.Millisecond)
	}
	<-time.After(time.Minute)
}

// For the full run: go test ./ledgerconn/outbox -run TestKills -kills 500 -v
func TestKillsLoseAndRepeatNothing(t *testing.T) {
	if path := os.Getenv("OUTBOX"); path != "" {
		agent(t, path)
		return
	}
	r := &rig{t: t, nodes: providertest.New(t, 3), path: tempFile(t)}
	r.nodes.MineEvery(60 * time.Millisecond)
	random := rand.New(rand.NewPCG(*seed, 8))
	lossy, slow := providertest.LoseWriteReplies(), providertest.Slow(5*time.Millisecond)
	faults := [][]providertest.Fault{
		nil, {slow}, {slow}, {lossy}, {slow, lossy}, {providertest.Down()}, {providertest.RateLimit()}, {providertest.Lag()},
		{providertest.Sometimes(0.3, *seed, onSends(502, ""))},
		{providertest.ForwardThenRefuse()}, {providertest.PruneIndex()}, {providertest.ForwardThenRefuse(), providertest.PruneIndex()},
		{providertest.LoadBalance(*seed, r.nodes.Endpoints...)}, {providertest.LoadBalance(*seed+1, r.nodes.Endpoints...)},
	}
	acknowledged, caught := 0, map[outbox.State]int{}
	for range *kills {
		for _, e := range r.nodes.Endpoints {
			e.Set(faults[random.IntN(len(faults))]...)
		}
		if random.IntN(20) == 0 {
			r.nodes.DropPending()
		}
		cmd := child(t, t.Name(), "OUTBOX="+r.path, "URLS="+r.nodes.URLs(), fmt.Sprint("NEXT=", acknowledged))
		out, _ := cmd.StdoutPipe()
		expect.OK(t, cmd.Start())
		life := time.Duration(random.Int64N(int64(25 * time.Millisecond << random.IntN(6))))
		for lines := bufio.NewScanner(out); lines.Scan(); {
			i, err := strconv.Atoi(lines.Text())
			if err != nil {
				t.Fatalf("the agent said: %s", lines.Text())
			} else if i < 0 {
				time.AfterFunc(life, func() { _ = cmd.Process.Kill() })
			}
			acknowledged = max(acknowledged, i+1)
		}
		expect.Says(t, cmd.Wait(), "killed")
		for e, err := range outbox.Read(r.path) { // the first is the oldest in flight, if any is
			expect.OK(t, err)
			if e.State != outbox.Pending {
				caught[e.State]++
				break
			}
		}
	}

	r.setAll()
	r.restart(crashConfig)
	if _, err := r.Get(keyOf(acknowledged)); err == nil { // saved, and killed before it could say so
		acknowledged++
	}
	for i := range acknowledged {
		r.reaches(i, outbox.Mined)
	}
	for i := range acknowledged {
		expectPaidOnce(t, r.nodes, i)
	}
	used := 0
	for _, account := range crashConfig.Accounts {
		nonce, err := r.nodes.Truth.NonceAt(t.Context(), account.Address, nil)
		expect.OK(t, err)
		used += int(nonce)
	}
	expect.Equal(t, "the nonces that were used", used, acknowledged)
	expect.Between(t, "kills that left an entry in doubt", caught[outbox.InDoubt], 1, *kills)
	t.Logf("%d payments, %d kills, of which %d left an entry in doubt", acknowledged, *kills, caught[outbox.InDoubt])
}

// A limit on the size of files stands in for the disk. It holds for a whole process.
func TestAFullDiskLosesNothing(t *testing.T) {
	path := os.Getenv("OUTBOX")
	if path == "" {
		path = tempFile(t)
		if out, err := child(t, t.Name(), "OUTBOX="+path).Output(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		info, err := os.Stat(path)
		expect.OK(t, err)
		expect.Equal(t, "mode", info.Mode().Perm(), 0o600)
		return
	}
	var limit syscall.Rlimit
	expect.OK(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	expect.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 128 << 10, Max: limit.Max}))
	conn := offline(t)
	box := open(t, path, conn, usual())
	var err error
	saved := -1
	for ; err == nil && saved < 10_000; saved++ {
		_, err = box.Submit(keyOf(saved+1), payment(saved+1))
	}
	expect.Is(t, err, outbox.ErrDiskFull)
	_, err = box.Submit(keyOf(0), payment(0))
	expect.OK(t, err)

	expect.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	fill(t, box, saved, 1, 1)
	expect.OK(t, box.Close(context.Background()))
	expect.Equal(t, "queued", open(t, path, conn, usual()).Status()[0].Queued, saved+1)
}
