package workerpool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/workerpool"
)

func Example() {
	pool, _ := workerpool.New(workerpool.Config{Workers: 4})
	defer pool.Close(context.Background())
	sum, err := workerpool.Do(context.Background(), pool.Lane("sums"), func(context.Context) (int, error) { return 1 + 2, nil })
	fmt.Println(sum, err)
	// Output: 3 <nil>
}

func withPool(t *testing.T, cfg workerpool.Config, f func(*testing.T, *workerpool.Pool)) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := workerpool.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		f(t, pool)
	})
}

// work takes so long, unless it is canceled.
func work(ctx context.Context, lane *workerpool.Lane, d time.Duration) error {
	_, err := workerpool.Do(ctx, lane, func(ctx context.Context) (struct{}, error) {
		select {
		case <-time.After(d):
			return struct{}{}, nil
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	})
	return err
}

func fill(ctx context.Context, lane *workerpool.Lane, tasks int, d time.Duration) {
	for range tasks {
		go func() { _ = work(ctx, lane, d) }()
	}
	synctest.Wait()
}

func TestFullQueueIsATypedErrorAtOnceOrAtTheDeadline(t *testing.T) {
	withPool(t, workerpool.Config{Workers: 2, Queue: 3}, func(t *testing.T, pool *workerpool.Pool) {
		lane, start := pool.Lane("a"), time.Now()
		fill(t.Context(), lane, 5, time.Hour)
		if s := pool.Stats(); s.Running != 2 || s.Queued != 3 {
			t.Errorf("stats: %+v", s)
		}
		patient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for i, ctx := range []context.Context{t.Context(), patient} {
			full, ok := errors.AsType[*workerpool.FullError](work(ctx, lane, 0))
			if !ok || full.Lane != "a" || time.Since(start) != time.Duration(i)*time.Second {
				t.Errorf("got %v after %v", full, time.Since(start))
			}
		}
		<-time.After(time.Minute)
		if s := pool.Stats(); s.Queued != 0 || s.Lanes[0].Refused != 5 || s.Waited != 91*time.Second {
			t.Errorf("tasks with no deadline should leave the queue after 30 s: %+v", s)
		}
	})
}

func TestTaskCanceledWhileQueuedDoesNotRun(t *testing.T) {
	withPool(t, workerpool.Config{Workers: 1}, func(t *testing.T, pool *workerpool.Pool) {
		lane := pool.Lane("a")
		fill(t.Context(), lane, 1, 2*time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		for range 2 { // queued, and then with a worker free
			_, err := workerpool.Do(ctx, lane, func(context.Context) (int, error) { panic("it ran") })
			if !errors.Is(err, context.Canceled) {
				t.Error(err)
			}
			<-time.After(5 * time.Second)
		}
	})
}

func TestPanicBecomesAnErrorAndFreesItsWorker(t *testing.T) {
	withPool(t, workerpool.Config{Workers: 1}, func(t *testing.T, pool *workerpool.Pool) {
		_, err := workerpool.Do(t.Context(), pool.Lane("a"), func(context.Context) (int, error) { panic("boom") })
		if p, ok := errors.AsType[*workerpool.PanicError](err); !ok || p.Value != "boom" || !strings.Contains(string(p.Stack), "pool_test.go") {
			t.Error(err)
		}
		if err := work(t.Context(), pool.Lane("a"), 0); err != nil {
			t.Error(err)
		}
	})
}

func TestStuckLanesCannotTakeEveryWorker(t *testing.T) {
	for _, stuck := range []int{1, 2, 7, 15} {
		withPool(t, workerpool.Config{}, func(t *testing.T, pool *workerpool.Pool) {
			healthy := pool.Lane("healthy")
			for i := range stuck {
				pool.Lane(fmt.Sprint(i))
			}
			for i := range stuck {
				fill(t.Context(), pool.Lane(fmt.Sprint(i)), 100, time.Hour)
			}
			start := time.Now()
			if err := work(t.Context(), healthy, 0); err != nil || time.Since(start) > 0 {
				t.Errorf("with %d stuck lanes: %v after %v", stuck, err, time.Since(start))
			}
		})
	}
}

func TestBusyLanesShareEvenly(t *testing.T) {
	withPool(t, workerpool.Config{}, func(t *testing.T, pool *workerpool.Pool) {
		early, late := pool.Lane("early"), pool.Lane("late")
		fill(t.Context(), early, 1000, time.Second)
		fill(t.Context(), late, 200, time.Second)
		<-time.After(2500 * time.Millisecond)
		if lanes := pool.Stats().Lanes; lanes[0].Running != 16 || lanes[1].Running != 16 {
			t.Errorf("%+v", lanes)
		}
	})
}

func TestCloseDrainsWithinItsDeadline(t *testing.T) {
	for _, tc := range []struct {
		each, took time.Duration
		started    uint64
	}{{time.Second, 3 * time.Second, 3}, {time.Hour, 10 * time.Second, 1}} {
		withPool(t, workerpool.Config{Workers: 1}, func(t *testing.T, pool *workerpool.Pool) {
			lane, start := pool.Lane("a"), time.Now()
			fill(context.Background(), lane, 3, tc.each)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			err := pool.Close(ctx)
			synctest.Wait()
			s := pool.Stats()
			if (err == nil) != (tc.started == 3) || time.Since(start) != tc.took || s.Running+s.Queued != 0 {
				t.Errorf("%v after %v: %+v", err, time.Since(start), s)
			}
			if err := work(t.Context(), lane, 0); !errors.Is(err, workerpool.ErrClosed) {
				t.Error(err)
			}
		})
	}
}

func TestWorkersAreNeverExceededOrLost(t *testing.T) {
	withPool(t, workerpool.Config{Workers: 5, Queue: 8}, func(t *testing.T, pool *workerpool.Pool) {
		random := rand.New(rand.NewPCG(1, 1))
		millis := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Millisecond }
		var (
			running atomic.Int64
			tasks   sync.WaitGroup
		)
		for range 5000 {
			lane, after, patience, length := pool.Lane(fmt.Sprint(random.IntN(7))), millis(1000), millis(20), millis(5)
			tasks.Go(func() {
				<-time.After(after)
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, _ = workerpool.Do(ctx, lane, func(context.Context) (int64, error) {
					if running.Add(1) > 5 {
						t.Error("more than five tasks ran at once")
					}
					<-time.After(length)
					return running.Add(-1), nil
				})
			})
		}
		tasks.Wait()
		if s := pool.Stats(); s.Running != 0 || s.Queued != 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestStalledLanesHoldNoWorker(t *testing.T) {
	withPool(t, workerpool.Config{Workers: 4}, func(t *testing.T, pool *workerpool.Pool) {
		sound, start := pool.Lane("sound"), time.Now()
		for i := range 10 {
			dead := pool.Lane(fmt.Sprint("dead ", i))
			fill(t.Context(), dead, 6, time.Hour)
			dead.SetStalled(true)
		}
		synctest.Wait()
		if s := pool.Stats(); s.Running != 10*4 || s.Queued != 10*2 {
			t.Errorf("ten stalled lanes run %d tasks and queue %d, want four and two each", s.Running, s.Queued)
		}
		var tasks sync.WaitGroup
		for range 4 {
			tasks.Go(func() { _ = work(t.Context(), sound, time.Second) })
		}
		tasks.Wait()
		if took := time.Since(start); took != time.Second {
			t.Errorf("four tasks of a second took %v beside stalled lanes, want all four workers and 1s", took)
		}
	})
}
