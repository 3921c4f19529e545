// Command faults measures rpcrotor beside ethclient and viem while endpoints fail.
// It exits with status 1 if rpcrotor misses a target. docs/benchmarks.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/bench/internal/viem"
)

func main() {
	var s setup
	flag.DurationVar(&s.latency, "latency", 20*time.Millisecond, "of a healthy endpoint; all other times scale with it")
	flag.IntVar(&s.endpoints, "endpoints", 3, "how many endpoints")
	rounds := flag.Int("rounds", 3, "runs of each row, whose calls are pooled")
	seed := flag.Uint64("seed", 1, "of the random faults")
	peers := flag.Bool("peers", true, "also measure ethclient and, if Node is there, viem")
	only := flag.String("only", "", "run only the rows whose name holds this text")
	flag.Parse()
	rows := slices.DeleteFunc(scenarios, func(sc scenario) bool { return !strings.Contains(sc.name, *only) })
	if err := s.table(context.Background(), rows, *rounds, *seed, *peers); err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(1)
	}
}

func (s setup) table(ctx context.Context, rows []scenario, rounds int, seed uint64, peers bool) error {
	if s.latency < time.Millisecond || s.endpoints < 2 || rounds < 1 || len(rows) == 0 {
		return errors.New("it needs a latency of 1ms or more, two endpoints, one round and one row")
	}
	names, clients := []string{"rpcrotor"}, []client{rpcrotor}
	if peers {
		names, clients = append(names, "ethclient"), append(clients, plainEthclient)
		if run, err := installViem(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "leaving out viem:", err)
		} else {
			names, clients = append(names, viem.Version), append(clients, run)
		}
	}
	tallies := make([][]tally, len(rows))
	for i := range tallies {
		tallies[i] = make([]tally, len(clients))
	}
	for c, run := range clients {
		fmt.Fprintln(os.Stderr, "measuring", names[c])
		// Rows run side by side, as far as the machine's own jitter stays small beside the latency.
		var group errgroup.Group
		group.SetLimit(max(int(s.latency/(4*time.Millisecond)), 1))
		if names[c] == viem.Version {
			group.SetLimit(1) // Node processes would slow each other
		}
		for r, sc := range rows {
			group.Go(func() (err error) {
				for round := uint64(0); round < uint64(rounds) && err == nil; round++ {
					err = s.run(ctx, run, sc, seed<<20+round<<10, &tallies[r][c])
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}

	fmt.Printf("%d endpoints of %v, %.0f calls a second, %d rounds\n", s.endpoints, s.latency, 1/s.gap().Seconds(), rounds)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprintf(w, "| Fault\t| %s\t| Target\t|\n", strings.Join(names, "\t| "))
	var missed error
	for r, sc := range rows {
		fmt.Fprintf(w, "| %s\t", sc.name)
		for _, t := range tallies[r] {
			fmt.Fprintf(w, "| %s\t", t.describe(sc))
		}
		verdict := "met"
		if !tallies[r][0].meets(sc, s) {
			verdict, missed = "MISSED", errors.New("a target was missed")
		}
		fmt.Fprintf(w, "| %s\t|\n", verdict)
	}
	return errors.Join(w.Flush(), missed)
}

func quantile(times []time.Duration, percent int) time.Duration {
	slices.Sort(times)
	return times[(len(times)*percent+99)/100-1]
}

func (t tally) p99() float64 {
	return float64(quantile(t.faulty, 99)) / float64(quantile(t.healthy, 50))
}
func (t tally) load() float64 { return float64(t.upstream) / float64(t.asked) }

func (t tally) meets(sc scenario, s setup) bool {
	return float64(len(t.faulty)-t.good) <= sc.mayMiss*float64(len(t.faulty)) && t.repeats == 0 && (sc.p99 == 0 || t.p99() <= sc.p99) && (sc.load == 0 || t.load() <= sc.load) &&
		(sc.special != outage || t.recovery <= s.scale(time.Second))
}

func (t tally) describe(sc scenario) string {
	good := fmt.Sprintf("%d%% good", 100*t.good/len(t.faulty)) // rounded down: 100% means all
	switch {
	case sc.special == outage:
		return fmt.Sprintf("%s, load %.2f, back in %.2f s", good, t.load(), t.recovery.Seconds())
	case sc.work == sendPayment:
		return fmt.Sprintf("%s, %d sent again", good, t.repeats)
	case sc.special != ordinary || t.good*100 < len(t.faulty)*99:
		return good
	}
	return fmt.Sprintf("%s, p99 %.1fx, load %.2f", good, t.p99(), t.load())
}
