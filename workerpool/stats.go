package workerpool

import "time"

// Stats is a snapshot of a Pool.
type Stats struct {
	Workers, Running, Queued int
	Waited                   time.Duration // by all tasks so far, for a worker
	Lanes                    []LaneStats
}

// LaneStats is a snapshot of one Lane.
type LaneStats struct {
	Name            string
	Running, Queued int
	Started         uint64 // tasks that got a worker
	Refused         uint64 // tasks that got a FullError
	Waited          time.Duration
}

// Stats returns a snapshot.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := Stats{Workers: p.cfg.Workers, Running: p.running}
	for _, l := range p.lanes {
		lane := l.stats
		lane.Queued = l.queue.Len()
		s.Queued, s.Waited, s.Lanes = s.Queued+lane.Queued, s.Waited+lane.Waited, append(s.Lanes, lane)
	}
	return s
}
