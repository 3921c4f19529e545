package main

import (
	"context"
	"math/big"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const (
	chainID     = providertest.ChainID
	firstBlock  = 100_000
	logSpan     = 3
	balancerLag = 2
	maxStale    = 4
)

// setup is the shape of a run. Every duration is that of the 20 ms run, scaled with the latency.
type setup struct {
	latency   time.Duration
	endpoints int
}

func (s setup) scale(d time.Duration) time.Duration {
	return time.Duration(float64(d) * s.latency.Seconds() / 0.020)
}

// gap gives 100 calls a second, or more if the fault would otherwise meet too few for a 99th percentile.
func (s setup) gap() time.Duration { return min(10*time.Millisecond, s.scale(10*time.Millisecond)) }

// tally adds up the runs of one client in one scenario.
type tally struct {
	healthy, faulty []time.Duration // how long calls took
	good            int
	upstream, asked int           // requests and calls while load is measured
	recovery        time.Duration // the longest time from the return to the first answer
	repeats         int
}

// stage is the endpoints of one run.
type stage struct {
	setup
	fronts []*providertest.Endpoint
	start  atomic.Pointer[time.Time]
	frozen []atomic.Uint64
}

func (st *stage) headAt(d time.Duration) uint64 {
	return firstBlock + uint64(d/st.scale(500*time.Millisecond))
}

func (st *stage) head() uint64 {
	if start := st.start.Load(); start != nil {
		return st.headAt(time.Since(*start))
	}
	return firstBlock
}

func (st *stage) open(sc scenario) error {
	st.frozen = make([]atomic.Uint64, st.endpoints)
	for i := range st.endpoints {
		node, offset := fakenode.New(), uint64(0)
		if sc.special == otherChain && i == 0 {
			node.Chain.Store(5)
			offset = 1e6
		}
		node.LogPerBlock = true
		lagging := fakenode.New()
		front, err := providertest.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if sc.special == balanced && rand.N(3) == 0 {
				lagging.Head.Store(st.head() - balancerLag)
				lagging.ServeHTTP(w, r)
				return
			}
			node.Head.Store(st.head() + offset)
			if st.frozen[i].Load() != 0 {
				node.Head.Store(st.frozen[i].Load())
			}
			node.ServeHTTP(w, r)
		}))
		if err != nil {
			return err
		}
		st.fronts = append(st.fronts, front)
	}
	st.heal()
	if sc.fromStart {
		st.strike(sc, 0)
	}
	return nil
}

func (st *stage) heal() {
	for _, front := range st.fronts {
		front.Set(providertest.Slow(st.latency))
	}
}

func (st *stage) requests() (sum int) {
	for _, front := range st.fronts {
		sum += front.Calls()
	}
	return sum
}

func (st *stage) strike(sc scenario, seed uint64) {
	favoured := slices.MaxFunc(st.fronts, func(a, b *providertest.Endpoint) int { return a.Calls() - b.Calls() })
	for i, front := range st.fronts {
		switch {
		case front != favoured && !sc.everyone:
		case sc.special == frozenHead:
			st.frozen[i].Store(st.head())
		case sc.fault != nil: // an error takes as long as an answer
			front.Set(providertest.Slow(st.latency), sc.fault(st.scale, seed+uint64(i)))
		}
	}
}

// run plays one scenario to one client, and adds it to the tally.
func (s setup) run(ctx context.Context, c client, sc scenario, seed uint64, sum *tally) error {
	st := &stage{setup: s}
	defer func() {
		for _, front := range st.fronts {
			front.Close()
		}
	}()
	if err := st.open(sc); err != nil {
		return err
	}
	warm, end := s.scale(2*time.Second), s.scale(8*time.Second)
	measured := end
	if sc.special == outage {
		measured = s.scale(5 * time.Second)
	}
	j := job{Work: sc.work, Calls: int(end / s.gap()), Gap: s.gap(), Deadline: s.scale(5 * time.Second)}
	for _, front := range st.fronts {
		j.URLs = append(j.URLs, front.URL)
	}
	if sc.work == sendPayment {
		j.Writes = payments(j.Calls)
	}

	var script sync.WaitGroup
	calls, err := c(ctx, j, func() {
		start := time.Now()
		st.start.Store(&start)
		script.Go(func() {
			time.Sleep(time.Until(start.Add(warm)))
			if !sc.fromStart {
				st.strike(sc, seed)
			}
			before := st.requests()
			time.Sleep(time.Until(start.Add(measured)))
			sum.upstream += st.requests() - before
			if sc.special == outage {
				st.heal()
			}
		})
	})
	script.Wait()
	if err != nil {
		return err
	}

	recovery := j.Deadline
	for i, call := range calls {
		switch {
		case call.Start < warm/2 && !sc.fromStart: // connections are still being made
		case call.Start < warm-s.latency && !sc.fromStart:
			sum.healthy = append(sum.healthy, call.End-call.Start)
		default:
			sum.faulty = append(sum.faulty, call.End-call.Start)
			if call.OK && call.End-call.Start <= j.Deadline && st.right(sc.work, i, call) {
				sum.good++
			}
		}
		if call.Start >= warm && call.Start < measured {
			sum.asked++
		}
		if call.OK && call.End >= measured {
			recovery = min(recovery, call.End-measured)
		}
	}
	if sc.fromStart {
		sum.healthy = append(sum.healthy, s.latency)
	}
	sum.recovery = max(sum.recovery, recovery)
	sum.repeats += st.repeats()
	return nil
}

// right reports that logs are whole, or that a balance is the call's own, from this chain, and fresh when it came back.
func (st *stage) right(w work, i int, c call) bool {
	if w == sendPayment {
		return true
	}
	if first := uint64(i); w == readLogs {
		return slices.Equal(c.LogBlocks, []uint64{first, first + 1, first + 2})
	}
	balance, head := c.Balance.ToInt(), st.headAt(c.End)
	block := new(big.Int).And(balance, new(big.Int).SetUint64(1<<64-1)).Uint64()
	return new(big.Int).Rsh(balance, 64).Int64() == int64(i+1) && block <= head+1 && block+maxStale >= head && block >= c.Head
}

func (st *stage) repeats() (n int) {
	seen := map[common.Hash]bool{}
	for _, front := range st.fronts {
		for _, hash := range front.Writes() {
			if seen[hash] {
				n++
			}
			seen[hash] = true
		}
	}
	return n
}

func payments(n int) []hexutil.Bytes {
	payer := providertest.Account{Key: crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("payer")))}
	raw := make([]hexutil.Bytes, n)
	for i := range raw {
		raw[i], _ = payer.Transfer(uint64(i), common.Address{1}, common.Big1).MarshalBinary()
	}
	return raw
}
