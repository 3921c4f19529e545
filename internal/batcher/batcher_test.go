package batcher_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/batcher"
	"github.com/rpcrotor/rpcrotor/internal/expect"
)

// doubler answers each number with its double after a second, and records what it was sent.
type doubler struct {
	batcher.Batcher[int, int]

	mu                 sync.Mutex
	sizes              []int
	trials, mostTrials int // batches over the proven size that are under way
	canceled           int // batches
}

func newDoubler(proven, worthTrying int) *doubler {
	d := new(doubler)
	d.Sizes = func() (int, int) { return proven, worthTrying }
	d.Send = func(ctx context.Context, requests []int) []int {
		trial := 0
		if len(requests) > proven {
			trial = 1
		}
		d.mu.Lock()
		d.sizes = append(d.sizes, len(requests))
		d.trials += trial
		d.mostTrials = max(d.mostTrials, d.trials)
		d.mu.Unlock()
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.trials -= trial
		if ctx.Err() != nil && len(requests) > 1 {
			d.canceled++
		}
		var answers []int
		for _, n := range requests {
			answers = append(answers, 2*n)
		}
		return answers
	}
	return d
}

// bursts runs 20 bursts of 100 callers. Which of them meet in a batch is up to the scheduler.
func bursts(caller func(i int)) {
	var callers sync.WaitGroup
	for range 20 {
		for i := range 100 {
			callers.Go(func() { caller(i) })
		}
		callers.Wait()
		synctest.Wait()
	}
}

func TestALoneRequestIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		answer, _ := newDoubler(10, 10).Do(t.Context(), 21)
		expect.Equal(t, "answer", answer, 42)
		expect.Equal(t, "time, where a send takes 1 s", time.Since(start), time.Second)
	})
}

func TestEachCallerGetsItsOwnAnswerFromBatchesOfBoundedSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(4, 8)
		bursts(func(i int) {
			answer, _ := d.Do(t.Context(), i)
			expect.Equal(t, "the double of a caller's number", answer, 2*i)
		})
		expect.Between(t, "the largest batch, where 4 is proven and 8 worth trying", slices.Max(d.sizes), 5, 8)
		expect.Equal(t, "trials at one time", d.mostTrials, 1)
	})
}

func TestACallerWhoLeavesDoesNotEndTheOthersBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(100, 100)
		bursts(func(i int) {
			limit := []time.Duration{time.Second / 10, time.Minute}[i%2]
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			start := time.Now()
			d.Do(ctx, i)
			want := min(limit, time.Second)
			expect.Between(t, "the wait of a caller with a limit of "+limit.String(), time.Since(start), want, want+time.Millisecond)
		})
	})
}

func TestABatchEndsWhenAllItsCallersHaveLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(100, 100)
		bursts(func(i int) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second/10)
			defer cancel()
			d.Do(ctx, i)
		})
		shared := len(slices.DeleteFunc(d.sizes, func(size int) bool { return size == 1 }))
		expect.Between(t, "batches of several", shared, 1, 1000)
		expect.Equal(t, "those that were canceled", d.canceled, shared)
	})
}
