package rotation_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestAWeakHedgeWaitsForTheEarlierAttempt(t *testing.T) {
	const (
		hedgeDelay = time.Second // a tenth of the attempt's timeout
		slow       = 5 * time.Second
	)
	var (
		strong    = rotation.Verdict{Class: rotation.OK}
		weak      = rotation.Verdict{Class: rotation.OK, Weak: true}
		weakError = rotation.Verdict{Class: rotation.Answer, Err: errors.New("out of gas"), Weak: true}
		failure   = rotation.Verdict{Class: rotation.Server, Err: errors.New("bad gateway")}
	)
	for name, tc := range map[string]struct {
		first, hedge rotation.Verdict
		winner       string
		took         time.Duration
	}{
		"a strong hedge wins at once":       {strong, strong, "b", hedgeDelay},
		"a weak result loses":               {strong, weak, "a", slow},
		"a weak error loses":                {strong, weakError, "a", slow},
		"the earlier of two weak ones wins": {weak, weak, "a", slow},
		"a weak result beats a failure":     {failure, weak, "b", slow},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, three()...)
				start := time.Now()
				winner, err := rotation.Do(t.Context(), f.Rotor, call{Kind: "read", Mode: rotation.Hedge}, func(ctx context.Context, name string) (string, rotation.Verdict) {
					if name == "c" {
						t.Error("a third attempt began, want none once the hedge has answered")
					}
					if name != "a" {
						return name, tc.hedge
					}
					select {
					case <-time.After(slow):
						return name, tc.first
					case <-ctx.Done():
						return name, rotation.Verdict{Class: rotation.Timeout, Err: ctx.Err()}
					}
				})
				expect.OK(t, err)
				expect.Equal(t, "winner", winner, tc.winner)
				expect.Equal(t, "time", time.Since(start), tc.took)
			})
		})
	}
}

func TestAThoroughCallAsksOnAfterASecondNull(t *testing.T) {
	for name, tc := range map[string]struct {
		thorough bool
		last     endpoint
		asked    int
	}{
		"not thorough":                 {false, endpoint{}, 2},
		"thorough":                     {true, endpoint{}, 3},
		"thorough, a costlier tier":    {true, endpoint{Tier: 1}, 2},
		"thorough, a costlier archive": {true, endpoint{Tier: 1, Archive: true}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, endpoint{}, endpoint{}, tc.last)
				f.set(map[string]rotation.Class{"a": rotation.Missing, "b": rotation.Missing, "c": rotation.Missing})
				_, err := f.do(call{Kind: "read", Mode: rotation.Repeat, Thorough: tc.thorough})
				expect.Says(t, err, string(rotation.Missing))
				expect.Equal(t, "endpoints asked", len(f.tried), tc.asked)
			})
		})
	}
}

func TestASecondOpinionIsGivenTheTimeThatABurstCosts(t *testing.T) {
	for name, tc := range map[string]struct {
		otherCalls int
		want       string
	}{"alone": {0, "a"}, "in a burst": {5000, "b"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, endpoint{}, endpoint{})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				for range tc.otherCalls {
					go func() {
						_, _ = rotation.Do(ctx, f.Rotor, read, func(ctx context.Context, _ string) (string, rotation.Verdict) {
							<-ctx.Done()
							return "", rotation.Verdict{Class: rotation.Canceled, Err: ctx.Err()}
						})
					}()
				}
				synctest.Wait()
				got, _ := rotation.Do(ctx, f.Rotor, read, func(ctx context.Context, name string) (string, rotation.Verdict) {
					if name == "a" {
						return name, rotation.Verdict{Class: rotation.Missing}
					}
					select {
					case <-time.After(700 * time.Millisecond):
						return name, rotation.Verdict{Class: rotation.OK}
					case <-ctx.Done():
						return name, rotation.Verdict{Class: rotation.Timeout, Err: ctx.Err()}
					}
				})
				expect.Equal(t, "whose answer stands", got, tc.want)
			})
		})
	}
}

func TestRetriesPastABalancersLaggingNodeSpareTheBudget(t *testing.T) {
	for name, tc := range map[string]struct {
		class    rotation.Class
		balanced bool
		failures int
		paid     int
	}{
		"four lagging nodes":         {rotation.Behind, true, 4, 0},
		"six lagging nodes":          {rotation.Behind, true, 6, 2},
		"a lone node that lags":      {rotation.Behind, false, 4, 4},
		"a balancer's wrong answers": {rotation.Invalid, true, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// A longer list allows a call more attempts.
				endpoints := make([]endpoint, 4)
				for i, name := range []string{"a", "b", "c", "d"} {
					endpoints[i] = endpoint{Name: name, Target: name, Timeout: limits}
				}
				rotor, err := rotation.New(rotation.Config[string]{
					MaxRetries: 8,
					Timeout:    rotation.Limits{Light: time.Minute, Heavy: time.Minute},
					Probe:      func(context.Context, string) rotation.Verdict { return rotation.Verdict{Class: rotation.OK} },
				}, endpoints)
				expect.OK(t, err)
				defer rotor.Close()
				onlyA := read
				onlyA.Rank = func(name string) rotation.Rank {
					if name == "a" {
						return rotation.Neutral
					}
					return rotation.Ineligible
				}
				full := rotor.Spare()
				attempts, paid := 0, 0
				_, err = rotation.Do(t.Context(), rotor, onlyA, func(context.Context, string) (string, rotation.Verdict) {
					attempts++
					if rotor.Spare() < full {
						paid++
					}
					if attempts > tc.failures {
						return "", rotation.Verdict{Class: rotation.OK}
					}
					return "", rotation.Verdict{Class: tc.class, Err: errors.New("it failed"), Balanced: tc.balanced}
				})
				expect.OK(t, err)
				expect.Equal(t, "retries paid from the budget", paid, tc.paid)
			})
		})
	}
}
