package rotation_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/rotation"
)

type (
	endpoint = rotation.Endpoint[string]
	call     = rotation.Call[string]
)

var (
	limits = rotation.Limits{Light: 10 * time.Second, Heavy: time.Minute}
	read   = call{Kind: "read", Mode: rotation.Repeat}
)

// hang is a class for scripts: the attempt waits until its context ends.
const hang rotation.Class = "hang"

// fixture is a Rotor whose endpoints are named a, b and so on, and give the classes of a script.
type fixture struct {
	*rotation.Rotor[string]
	t *testing.T

	mu     sync.Mutex
	script map[string]rotation.Class // OK if absent
	tried  string
	hook   func(rotation.Event)
}

func newFixture(t *testing.T, endpoints ...endpoint) *fixture {
	f := &fixture{t: t, hook: func(rotation.Event) {}}
	for i := range endpoints {
		e := &endpoints[i]
		e.Name = string(rune('a' + i))
		e.Target, e.Timeout = e.Name, limits
	}
	var err error
	f.Rotor, err = rotation.New(rotation.Config[string]{
		MaxRetries: 4,
		Timeout:    rotation.Limits{Light: time.Minute, Heavy: time.Minute},
		Probe:      f.verdict,
		Hook:       func(_ context.Context, e rotation.Event) { f.hook(e) },
	}, endpoints)
	expect.OK(t, err)
	t.Cleanup(f.Close)
	return f
}

func three() []endpoint { return make([]endpoint, 3) }

func (f *fixture) set(script map[string]rotation.Class) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.script = script
}

func (f *fixture) verdict(ctx context.Context, name string) rotation.Verdict {
	f.mu.Lock()
	class, scripted := f.script[name]
	f.mu.Unlock()
	switch {
	case !scripted:
		return rotation.Verdict{Class: rotation.OK}
	case class == hang:
		<-ctx.Done()
		return rotation.Verdict{Class: rotation.Timeout, Err: ctx.Err()}
	}
	return rotation.Verdict{Class: class, Err: errors.New(string(class)), NotSent: class == rotation.Connection}
}

// do returns the endpoints that a call tried, in order, and after a colon the one whose value it returned.
func (f *fixture) do(c call) (string, error) {
	f.tried = ""
	from, err := rotation.Do(f.t.Context(), f.Rotor, c, func(ctx context.Context, name string) (string, rotation.Verdict) {
		f.mu.Lock()
		f.tried += name
		f.mu.Unlock()
		return name, f.verdict(ctx, name)
	})
	return f.tried + ":" + from, err
}

func (f *fixture) state(name string) rotation.State {
	synctest.Wait()
	status, _ := f.Status(name)
	return status.State
}

func TestTheClassOfAnAttemptDecidesWhatComesNext(t *testing.T) {
	for _, tc := range []struct {
		class       rotation.Class
		read, write string
		state       rotation.State // of a, after the read
	}{
		{rotation.Answer, "a:a", "a:a", rotation.Healthy},
		{rotation.Missing, "ac:c", "a:a", rotation.Healthy},
		{rotation.Server, "ab:b", "a:a", rotation.Healthy},
		{rotation.Connection, "ab:b", "ab:b", rotation.Cooling},
		{rotation.RateLimit, "ab:b", "a:a", rotation.Cooling},
		{rotation.WrongChain, "ab:b", "a:a", rotation.Barred},
		{rotation.Pruned, "ab:b", "a:a", rotation.Healthy},
		{rotation.Resized, "aaaaa:", "a:a", rotation.Healthy},
	} {
		synctest.Test(t, func(t *testing.T) {
			name := string(tc.class)
			f := newFixture(t, three()...)
			f.set(map[string]rotation.Class{"a": tc.class})
			start := time.Now()
			got, _ := f.do(read)
			expect.Equal(t, "attempts of a read after "+name, got, tc.read)
			expect.Equal(t, "time that it waited after "+name, time.Since(start), 0)
			expect.Equal(t, "state after "+name, f.state("a"), tc.state)

			f = newFixture(t, three()...)
			f.set(map[string]rotation.Class{"a": tc.class})
			got, _ = f.do(call{Kind: "write", Mode: rotation.Once})
			expect.Equal(t, "attempts of a write after "+name, got, tc.write)
		})
	}
}

func TestSelectionCriteria(t *testing.T) {
	ranks := func(r map[string]rotation.Rank) call {
		return call{Mode: rotation.Repeat, Rank: func(name string) rotation.Rank { return r[name] }}
	}
	for name, tc := range map[string]struct {
		endpoints []endpoint
		call      call
		want      string
	}{
		"list order":            {three(), read, "abc"},
		"tiers":                 {[]endpoint{{Tier: 2}, {Tier: 1}, {}}, read, "cba"},
		"failure domains":       {[]endpoint{{Domain: "x"}, {Domain: "x"}, {Domain: "y"}}, read, "acb"},
		"a tier over a domain":  {[]endpoint{{Domain: "x"}, {Domain: "x"}, {Domain: "y", Tier: 1}}, read, "abc"},
		"a rank over a tier":    {[]endpoint{{}, {}, {Tier: 1}}, ranks(map[string]rotation.Rank{"c": rotation.Preferred}), "cab"},
		"a last resort":         {three(), ranks(map[string]rotation.Rank{"a": rotation.LastResort}), "bca"},
		"one that is ruled out": {three(), ranks(map[string]rotation.Rank{"b": rotation.Ineligible}), "ac"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, tc.endpoints...)
			f.set(map[string]rotation.Class{"a": rotation.TooLarge, "b": rotation.TooLarge, "c": rotation.TooLarge})
			got, _ := f.do(tc.call)
			expect.Equal(t, "order of attempts with "+name, got, tc.want+":")
		})
	}
}

func TestACallGivesUpAfterItsAttemptsAndListsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, endpoint{})
		f.set(map[string]rotation.Class{"a": rotation.Server})
		start := time.Now()
		_, err := f.do(read)
		expect.Says(t, err, "read gave up after 3 of 3 attempts", "a server")
		expect.Between(t, "backoffs of up to 0.2 and 0.4 s", time.Since(start), 400*time.Millisecond, 600*time.Millisecond)
	})
}

func TestOnlyModeHedgeRunsASecondAttemptBesideALateOne(t *testing.T) {
	for mode, want := range map[rotation.Mode]time.Duration{rotation.Hedge: time.Second, rotation.Repeat: limits.Light} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, three()...)
			f.set(map[string]rotation.Class{"a": hang})
			start := time.Now()
			got, _ := f.do(call{Kind: "read", Mode: mode})
			expect.Equal(t, "attempts while a hangs", got, "ab:b")
			expect.Equal(t, "time to the answer", time.Since(start), want)
		})
	}
}

func TestThreeFailuresCoolAnEndpointDownAndAProbeReadmitsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, three()...)
		f.set(map[string]rotation.Class{"a": rotation.Server})
		var calls []string
		next := func() {
			got, _ := f.do(read)
			calls = append(calls, got)
			synctest.Wait()
		}
		for range 4 {
			next()
		}
		f.set(nil)
		<-time.After(time.Second)
		next() // starts the probe, and is not risked on a
		next()
		expect.Equal(t, "attempts of six calls", strings.Join(calls, " "), "ab:b ab:b ab:b b:b b:b a:a")
	})
}

func TestACallWaitsOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, endpoint{})
		f.set(map[string]rotation.Class{"a": rotation.Connection})
		_, err := f.do(call{Mode: rotation.Repeat, FailFast: true})
		expect.Is(t, err, rotation.ErrUnavailable)

		time.AfterFunc(5*time.Second, func() { f.set(nil) })
		start := time.Now()
		got, _ := f.do(read)
		expect.Equal(t, "attempts of a call that waited", got, "a:a")
		expect.Between(t, "its wait, with the endpoint back after 5 s", time.Since(start), 5*time.Second, 5500*time.Millisecond)
		expect.Equal(t, "outage afterwards", f.Outage(), nil)
	})
}

func TestAHookMayUseTheRotorAndSeesChangesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, three()...)
		var changed []string
		f.hook = func(e rotation.Event) {
			if e.Type != rotation.StateChanged {
				return
			}
			if e.Endpoint == "a" { // causes another change from inside the hook
				f.Report("b", time.Now(), rotation.Verdict{Class: rotation.Auth})
			}
			status, _ := f.Status(e.Endpoint)
			changed = append(changed, status.Name+" "+string(status.State))
		}
		f.Report("a", time.Now(), rotation.Verdict{Class: rotation.Auth})
		expect.Equal(t, "changes that the hook saw", strings.Join(changed, ", "), "a cooling, b cooling")
	})
}

func TestRequestsOutsideDoShareTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, endpoint{RateLimit: 1})
		start := time.Now()
		for range 3 {
			expect.OK(t, f.Borrow(t.Context(), "a"))
		}
		expect.Equal(t, "time of three borrowed requests", time.Since(start), 0)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect.Says(t, f.Wait(ctx, "a"), "RateLimit")
		expect.OK(t, f.Wait(t.Context(), "a"))
		expect.Equal(t, "time of the fourth request, at one a second", time.Since(start), 3*time.Second)

		_, err := f.do(read)
		expect.OK(t, err)
		expect.Between(t, "time of a call after those", time.Since(start), 4*time.Second, 4200*time.Millisecond)
	})
}

func TestAWritePassesOverAnEndpointThatHasJustThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, three()...)
		for range 10 { // from which its rate is learnt, so that a throttle does not take it out of service
			_, _ = f.do(read)
		}
		f.set(map[string]rotation.Class{"a": rotation.RateLimit})
		_, _ = f.do(read)
		expect.Equal(t, "the state of a", f.state("a"), rotation.Healthy)
		got, _ := f.do(call{Kind: "write", Mode: rotation.Once})
		expect.Equal(t, "the attempts of a write", got, "b:b")
	})
}
