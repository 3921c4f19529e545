// Command wan measures rpcrotor beside ethclient and viem as users run them: on real nodes, over TLS, far away, and
// billed for every call. It exits with status 1 if rpcrotor misses a target. docs/benchmarks.md gives the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/bench/internal/viem"
)

var (
	roundTrip = flag.Duration("rtt", 60*time.Millisecond, "the round trip to the nearest endpoint")
	only      = flag.String("only", "", "run the rows that match this expression")
	withViem  = flag.Bool("viem", true, "also measure viem, if Node is there")
)

func main() {
	flag.Parse()
	if err := compare(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "wan:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context) error {
	pick, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	picked := slices.DeleteFunc(slices.Concat(rows, paymentRows), func(r row) bool { return !pick.MatchString(r.name) })
	if len(picked) == 0 || *roundTrip < time.Millisecond {
		return errors.New("it needs a round trip of 1ms or more, and one row")
	}
	names, clients := []string{"rpcrotor", "ethclient"}, []client{rpcrotor, plainEthclient}
	if *withViem {
		if run, err := installViem(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "leaving out viem:", err)
		} else {
			names, clients = append(names, viem.Version), append(clients, run)
		}
	}
	results := make([][]result, len(picked))
	for i := range results {
		results[i] = make([]result, len(clients))
	}
	for c, run := range clients {
		fmt.Fprintln(os.Stderr, "measuring", names[c])
		for _, heavy := range []bool{false, true} {
			var group errgroup.Group
			if heavy {
				group.SetLimit(1)
			}
			for i, r := range picked {
				if r.heavy == heavy {
					group.Go(func() (err error) {
						results[i][c], err = r.run(ctx, run)
						return err
					})
				}
			}
			if err := group.Wait(); err != nil {
				return err
			}
		}
	}
	return report(picked, names, results)
}

func report(picked []row, names []string, results [][]result) (missed error) {
	fmt.Printf("A round trip of %v\n\n| Job | %s | Target |\n|%s\n", *roundTrip, strings.Join(names, " | "), strings.Repeat("---|", len(names)+2))
	for i, r := range picked {
		cells := []string{r.name}
		for _, each := range results[i] {
			if each.world == nil {
				cells = append(cells, "cannot")
			} else {
				cells = append(cells, r.describe(each))
			}
		}
		verdict := "met"
		if results[i][0].world == nil {
			verdict = "not measured"
		} else if !r.meets(results[i][0], results[i][1]) {
			verdict, missed = "MISSED", errors.New("a target was missed")
		}
		fmt.Printf("| %s | %s: %s |\n", strings.Join(cells, " | "), r.target, verdict)
	}
	return missed
}

// run returns the zero result if the client cannot do the row's job.
func (r row) run(ctx context.Context, c client) (result, error) {
	var roundTrips []time.Duration
	for _, distance := range r.distances {
		roundTrips = append(roundTrips, time.Duration(distance*float64(*roundTrip)))
	}
	w, err := newWorld(ctx, roundTrips)
	if err != nil {
		return result{}, err
	}
	defer w.close()
	j, err := r.jobIn(ctx, w)
	if err != nil {
		return result{}, err
	}
	w.mine(ctx, r.blocks)
	if r.before != nil {
		r.before(w)
	}
	res := result{world: w, roundTrip: roundTrip.Seconds() * 1000}
	res.calls, err = c(ctx, j, w.certificate(), func() {
		res.started, res.billed, res.throttled = time.Now(), -w.billed(), -w.throttled.Load()
		if r.atStart != nil {
			r.atStart(w)
		}
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return result{}, nil
	} else if err != nil {
		return result{}, fmt.Errorf("%s: %w", r.name, err)
	}
	res.billed += w.billed()
	res.throttled += w.throttled.Load()
	res.connections = w.connections()
	return res, nil
}

func (r row) jobIn(ctx context.Context, w *world) (job, error) {
	j := r.job
	j.URLs, j.Contract, j.Counter = w.urls(cmp.Or(r.scheme, "https")), w.contract, counter
	if j.Work == contract {
		j.Inputs = debts(j.Calls)
	}
	for i := 0; j.Work == send && i < j.Calls+j.Warm; i++ {
		nonce := (i + j.Warm) % (j.Calls + j.Warm) // the calls that warm up have the last indexes
		raw, _ := w.chain.Accounts[1].Transfer(uint64(nonce), common.Address{1}, common.Big1).MarshalBinary()
		j.Writes = append(j.Writes, raw)
	}
	for _, account := range w.chain.Accounts[1:] {
		j.Keys = append(j.Keys, crypto.FromECDSA(account.Key))
	}
	header, err := w.chain.Truth.HeaderByNumber(ctx, nil)
	if err != nil {
		return j, err
	}
	j.Block = header.Hash()
	return j, nil
}
