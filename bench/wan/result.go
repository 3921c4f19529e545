package main

import (
	"math"
	"slices"
	"time"
)

// result is one client's run of one row. Its counts begin when the client had warmed up.
type result struct {
	calls       []call
	roundTrip   float64 // in milliseconds
	started     time.Time
	billed      int
	throttled   int64
	connections int64 // from the start, warming up included
	world       *world
}

func quantile(values []float64, percent int) float64 {
	if len(values) == 0 {
		return math.Inf(1)
	}
	slices.Sort(values)
	return values[(len(values)*percent+99)/100-1]
}

// times lists how long the good calls took.
func (r result) times() (times []float64) {
	for _, c := range r.calls {
		if c.OK {
			times = append(times, c.End-c.Start)
		}
	}
	return times
}

func (r result) mean() (mean float64) {
	times := r.times()
	for _, t := range times {
		mean += t / float64(len(times))
	}
	return mean
}

func (r result) allGood() bool { return len(r.times()) == len(r.calls) }

// goodPercent is rounded down, so that 100 means all.
func (r result) goodPercent() int { return 100 * len(r.times()) / len(r.calls) }

func (r result) billedEach() float64 { return float64(r.billed) / float64(len(r.calls)) }

// elapsed is the time from the start of the first call to the end of the last.
func (r result) elapsed() float64 {
	first, last := math.Inf(1), 0.0
	for _, c := range r.calls {
		first, last = min(first, c.Start), max(last, c.End)
	}
	return last - first
}

// staleness is the most blocks by which a read of the counter was behind when it began.
func (r result) staleness() (most int64) {
	for _, c := range r.calls {
		if c.OK {
			most = max(most, int64(r.world.headAt(timeOf(c.Start)))-firstBlock-int64(c.Value))
		}
	}
	return most
}

// sameBlock reports that the debts of all positions are those of one block.
func (r result) sameBlock() bool {
	for i, c := range r.calls {
		if c.Value != r.calls[0].Value+uint64(i) {
			return false
		}
	}
	return r.calls[0].Value >= firstBlock
}

// recovery is the time until the first call after which all were good, in seconds.
func (r result) recovery() float64 {
	back := math.Inf(1)
	for _, c := range slices.Backward(r.calls) {
		if !c.OK {
			break
		}
		back = c.End
	}
	return (back - millis(r.started)) / 1000
}

// delivery describes the logs of the blocks that were mined while subscriptions were measured, but for the last 2 s.
func (r result) delivery() (billedEach, delay float64, whole bool) {
	first, last := r.world.headAt(r.started), r.world.headAt(r.started.Add(subscribedFor-2*time.Second))
	var delays []float64
	for _, c := range r.calls {
		if at, ok := r.world.minedAt.Load(c.Value); ok && c.Value > first && c.Value <= last {
			delays = append(delays, c.End-millis(at.(time.Time)))
		}
	}
	blocks := r.world.headAt(r.started.Add(subscribedFor)) - first
	return float64(r.billed) / float64(blocks), quantile(delays, 50), len(delays) == subscriptions*int(last-first)
}
