package heads_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
)

// fixture is a Tracker over endpoints whose heads a test sets.
type fixture struct {
	*heads.Tracker
	sources []*heads.Source
	heads   []atomic.Uint64
	checks  atomic.Int64
}

func newFixture(t *testing.T, endpoints int) *fixture {
	f := &fixture{heads: make([]atomic.Uint64, endpoints)}
	for i := range endpoints {
		f.sources = append(f.sources, &heads.Source{
			FetchHead: func(context.Context) (uint64, error) {
				f.checks.Add(1)
				return f.heads[i].Load(), nil
			},
			FetchTime: func(context.Context) time.Time { return time.Now() },
		})
	}
	group := background.NewGroup()
	t.Cleanup(group.Wait)
	t.Cleanup(group.Stop)
	f.Tracker = heads.New(group, func() []*heads.Source { return append([]*heads.Source(nil), f.sources...) })
	return f
}

// round lets a second pass, compares the given heads, and returns which endpoints are then suspect.
func (f *fixture) round(numbers ...uint64) string {
	<-time.After(time.Second)
	for i, n := range numbers {
		f.heads[i].Store(n)
	}
	f.Compare()
	synctest.Wait()
	var suspects []int
	for i, s := range f.sources {
		if s.Suspect() {
			suspects = append(suspects, i)
		}
	}
	return fmt.Sprint(suspects)
}

func TestRoundsFindTheEndpointThatLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3)
		expect.Equal(t, "suspects when one is a block behind", f.round(100, 100, 99), "[]")
		expect.Equal(t, "suspects when it is two behind", f.round(101, 101, 99), "[2]")
		expect.Equal(t, "suspects when it has caught up", f.round(102, 102, 102), "[]")
		expect.Equal(t, "tip", f.Tip(), 102)
		expect.Equal(t, "pace, with a block a second", f.Pace(), time.Second)
	})
}

func TestAnImpossibleHeadMovesNeitherTipNorFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3)
		f.round(100, 100, 100)
		expect.Equal(t, "suspects when one leaps a million blocks", f.round(1_000_100, 101, 101), "[0]")
		f.RecordServed(f.sources[0], 1_000_100)
		expect.Equal(t, "tip", f.Tip(), 101)
		expect.Equal(t, "floor", f.Floor(), 0)
	})
}

func TestTheFloorHoldsUntilTheChainRollsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2)
		f.round(100, 100)
		f.RecordServed(f.sources[0], 100)
		expect.Equal(t, "block 100 meets a floor of 100", f.MeetsFloor(t.Context(), f.sources[1], 100, 100), true)
		expect.Equal(t, "block 99 meets it", f.MeetsFloor(t.Context(), f.sources[1], 99, 100), false)

		f.round(90, 90)
		expect.Equal(t, "floor after one lower report from each", f.Floor(), 100)
		f.round(90, 90)
		f.round(90, 90)
		expect.Equal(t, "floor after three", f.Floor(), 90)
	})
}

func TestOnlyCallsStartRounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 5)
		<-time.After(time.Hour)
		expect.Equal(t, "checks in an idle hour", f.checks.Load(), 0)

		expect.Equal(t, "the first call after it waits for a round", f.Begin(true).Round != nil, true)
		synctest.Wait()
		expect.Equal(t, "checks of that round, among five endpoints", f.checks.Load(), 3)
		expect.Equal(t, "the next call waits for a round", f.Begin(true).Round != nil, false)

		for range 10_000 {
			<-time.After(time.Millisecond)
			f.Begin(true)
		}
		expect.Between(t, "checks for 10,000 calls in 10 s", f.checks.Load(), 30, 400)
	})
}
