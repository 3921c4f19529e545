package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
)

// report is what the agent saw.
type report struct {
	Reads, Wrong int64
	GaveUp       map[string]int // reads, by cause
	Payments     int
	Sends        map[common.Hash]int // that its outbox recorded
	Logs         digest
	Removed      int
	Samples      [3][]int // KiB of heap, goroutines, descriptors
}

// digest is a set of logs in constant space.
type digest struct {
	Count int
	Sum   common.Hash
}

func (d *digest) apply(l types.Log) {
	for i, b := range crypto.Keccak256(fmt.Append(nil, l.BlockHash, l.Index, l.Topics)) {
		d.Sum[i] ^= b
	}
	if d.Count++; l.Removed {
		d.Count -= 2
	}
}

func (r *report) sample() {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	descriptors, err := os.ReadDir("/dev/fd")
	if err != nil {
		return
	}
	for i, n := range []int{int(m.HeapAlloc >> 10), runtime.NumGoroutine(), len(descriptors)} {
		r.Samples[i] = append(r.Samples[i], n)
	}
}

// thirds gives the median of a series' first and last thirds.
func thirds(series []int) (first, last int) {
	n := (len(series) + 2) / 3
	return slices.Sorted(slices.Values(series[:n]))[n/2], slices.Sorted(slices.Values(series[len(series)-n:]))[n/2]
}

// flat allows for idle connections, whose number follows the latest faults.
func (r report) flat() bool {
	for i, slack := range []int{8 << 10, 600, 300} {
		if len(r.Samples[i]) < 3 {
			return false
		} else if first, last := thirds(r.Samples[i]); last > first+slack {
			return false
		}
	}
	return true
}
