// Command submits measures how many payments a second rpcprobe serve takes over HTTP, on each store.
// It builds rpcprobe, so run it inside the module. It exits with status 1 if a target is missed.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/bench/internal/history"
	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/internal/servetest"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const (
	callers = 64
	target  = 2000
)

var (
	submits  = flag.Int("n", 30_000, "the submissions of each row")
	finished = flag.Int("finished", 1_000_000, "the finished entries of the last row's database")
	sending  = flag.Bool("sending", false, "let the server pay meanwhile, through a node in this process")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "submits:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (missed error) {
	dir, err := os.MkdirTemp("", "submits")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "rpcprobe")
	if said, err := exec.Command("go", "build", "-o", program, "github.com/rpcrotor/rpcrotor/cmd/rpcprobe").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	database, err := pgtest.Start()
	if err != nil {
		return err
	}
	defer database.Close()

	fmt.Println("| Store | Submissions a second | Median | p99 |\n|---|---|---|---|")
	for _, row := range []struct {
		name  string
		store func() (string, error)
	}{
		{"A file", func() (string, error) { return "agent.db", nil }},
		{"PostgreSQL", database.CreateDatabase},
		{fmt.Sprintf("PostgreSQL with %d finished entries", *finished), func() (string, error) { return history.Database(ctx, database, *finished) }},
	} {
		store, err := row.store()
		if err != nil {
			return err
		}
		rate, took, err := measure(ctx, program, store)
		if err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		fmt.Printf("| %s | %.0f | %v | %v |\n", row.name, rate, took[len(took)/2].Round(time.Millisecond), took[len(took)*99/100].Round(time.Millisecond))
		if rate < target {
			missed = errors.New("the target of 2,000 a second was missed")
		}
	}
	return missed
}

// measure returns the rate, and the time of each submission in order.
func measure(ctx context.Context, program, store string) (float64, []time.Duration, error) {
	nodes, err := providertest.Start(1)
	if err != nil {
		return 0, nil, err
	}
	defer nodes.Close()
	defer nodes.MineEvery(2 * time.Second)()
	config, err := servetest.WriteConfig(filepath.Dir(program), nodes.URLs(), store, nodes.Accounts[0].Key)
	if err != nil {
		return 0, nil, err
	}
	server, err := servetest.Start(program, config, nil)
	if err != nil {
		return 0, nil, err
	}
	defer server.Kill()
	if !*sending {
		if err := server.Do(ctx, "POST pause", "{}", nil); err != nil {
			return 0, nil, err
		}
	}

	var (
		all  errgroup.Group
		next atomic.Int64
	)
	payer, took, start := nodes.Accounts[0].Address.Hex(), make([]time.Duration, *submits), time.Now()
	for range callers {
		all.Go(func() (err error) {
			for i := next.Add(1); i <= int64(*submits) && err == nil; i = next.Add(1) {
				began := time.Now()
				err = submit(ctx, server, payer, i)
				took[i-1] = time.Since(began)
			}
			return err
		})
	}
	err = all.Wait()
	slices.Sort(took)
	return float64(*submits) / time.Since(start).Seconds(), took, err
}

// submit uses a random key, as real ones come in no order, and checks the reply.
func submit(ctx context.Context, server *servetest.Server, payer string, i int64) error {
	var entry struct{ Key, State string }
	key := strings.ToLower(rand.Text())
	err := server.Do(ctx, "PUT outbox/"+key, fmt.Sprintf(`{"from":%q,"to":"%#040x","value":"1"}`, payer, i+1<<32), &entry)
	if err == nil && (entry.Key != key || entry.State != "queued") {
		err = fmt.Errorf("the reply for %s was %v", key, entry)
	}
	return err
}
