package rotation

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	latencyWindow = 128
	// minHedgeDelay keeps a pause of the scheduler or the collector from looking like a slow endpoint.
	minHedgeDelay = 5 * time.Millisecond
)

// latencies learns, for one kind of call, when an attempt is late enough to hedge.
type latencies struct {
	count   atomic.Uint64
	samples [latencyWindow]atomic.Int64
	late    atomic.Int64 // 0 until there is a sample
}

func (l *latencies) add(took time.Duration) {
	n := l.count.Add(1)
	l.samples[(n-1)%latencyWindow].Store(int64(took))
	// Sort rarely, except while the estimate is young or is being overrun.
	if n > latencyWindow && n%latencyWindow != 0 && int64(took) < l.late.Load() {
		return
	}
	var window [latencyWindow]time.Duration
	sorted := window[:min(n, latencyWindow)]
	for i := range sorted {
		sorted[i] = time.Duration(l.samples[i].Load())
	}
	slices.Sort(sorted)
	// The 95th percentile hedges one call in twenty where latency is spread
	// out; the margin over the median hedges none where it is steady.
	late := max(sorted[len(sorted)*95/100], sorted[len(sorted)/2]*3/2, minHedgeDelay)
	if len(sorted) < 20 {
		late = max(2*late, minColdHedgeDelay)
	}
	l.late.Store(int64(late))
}

// latenciesOf is only called for hedged reads, whose kinds the program fixes.
func (r *Rotor[E]) latenciesOf(kind string) *latencies {
	l, ok := r.kinds.Load(kind)
	if !ok {
		l, _ = r.kinds.LoadOrStore(kind, new(latencies))
	}
	return l.(*latencies)
}

// markedlySlower compares the round trips of two endpoints. The margin keeps
// list order among endpoints that are all fast.
func markedlySlower(a, b time.Duration) bool {
	return a > b*3/2+20*time.Millisecond
}
