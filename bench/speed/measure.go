package main

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// cost is what one turn measured.
type cost struct{ rate, cpu, kib float64 }

// calls numbers every call of the run, so that no two ask the same.
var calls atomic.Uint64

// measure returns each client's median turn, and the median ratio of neighbouring turns.
func (r row) measure(urls []string) (theirs, ours cost, ratio float64, err error) {
	ctx := context.Background()
	var (
		sides  [2]*side
		turns  [2][]cost
		ratios []float64
	)
	for i, dial := range []func(context.Context, []string) (*side, func(), error){dialEthclient, dialOurs} {
		var stop func()
		sides[i], stop, err = dial(ctx, urls)
		if err != nil {
			return theirs, ours, 0, err
		}
		defer stop()
		_, err = r.turn(ctx, sides[i]) // to warm up
		if err != nil {
			return theirs, ours, 0, err
		}
	}
	for round := range *rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			c, err := r.turn(ctx, sides[i])
			if err != nil {
				return theirs, ours, 0, err
			}
			turns[i] = append(turns[i], c)
		}
		ratios = append(ratios, turns[1][round].rate/turns[0][round].rate)
	}
	for _, t := range turns {
		slices.SortFunc(t, func(a, b cost) int { return cmp.Compare(a.rate, b.rate) })
	}
	slices.Sort(ratios)
	middle := *rounds / 2
	return turns[0][middle], turns[1][middle], ratios[middle], nil
}

func (r row) turn(ctx context.Context, s *side) (cost, error) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	first, cpu, start := calls.Load(), cpuTime(), time.Now()
	for more := true; more; more = time.Since(start) < *turn {
		var callers errgroup.Group
		for range r.callers {
			callers.Go(func() (err error) {
				for more := true; more && err == nil; more = !r.burst && time.Since(start) < *turn {
					err = r.job(ctx, s, calls.Add(1))
				}
				return err
			})
		}
		if err := callers.Wait(); err != nil {
			return cost{}, err
		}
	}
	took, cpu, n := time.Since(start), cpuTime()-cpu, float64(calls.Load()-first)
	runtime.ReadMemStats(&after)
	return cost{n / took.Seconds(), float64(cpu.Microseconds()) / n, float64(after.TotalAlloc-before.TotalAlloc) / 1024 / n}, nil
}
