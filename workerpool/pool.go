package workerpool

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Config sizes a Pool. A zero field keeps its default.
type Config struct {
	Workers int // tasks that run at once; 32
	Queue   int // tasks that may wait in each lane; 1,024
}

// maxWait bounds the wait of a queued task whose context has no deadline.
const maxWait = 30 * time.Second

// ErrClosed is the error of a task that came too late for a closed Pool.
var ErrClosed = errors.New("the pool is closed")

// Pool is safe for concurrent use.
type Pool struct {
	cfg     Config
	aborted context.Context // ends when Close runs out of time
	abort   context.CancelFunc
	drained chan struct{}

	mu      sync.Mutex
	lanes   []*Lane
	running int // tasks, those of stalled lanes included
	closed  bool
}

// Lane is one queue of a Pool.
type Lane struct {
	pool *Pool
	room *semaphore.Weighted // places in the queue

	// Guarded by Pool.mu.
	queue   list.List // of *waiter
	stats   LaneStats
	stalled bool
}

type waiter struct {
	since   time.Time
	granted chan struct{}
}

// New returns a Pool. It starts no goroutine.
func New(cfg Config) (*Pool, error) {
	switch {
	case cfg.Workers < 0:
		return nil, fmt.Errorf("workerpool: Workers is %d: it must not be negative", cfg.Workers)
	case cfg.Queue < 0:
		return nil, fmt.Errorf("workerpool: Queue is %d: it must not be negative", cfg.Queue)
	}
	p := &Pool{
		cfg:     Config{cmp.Or(cfg.Workers, 32), cmp.Or(cfg.Queue, 1024)},
		drained: make(chan struct{}),
	}
	p.aborted, p.abort = context.WithCancel(context.Background())
	return p, nil
}

// Lane returns the lane of that name, making it if need be. Make every lane
// before the work starts: only a lane that exists has a reserve.
func (p *Pool) Lane(name string) *Lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		if l.stats.Name == name {
			return l
		}
	}
	l := &Lane{pool: p, room: semaphore.NewWeighted(int64(p.cfg.Queue)), stats: LaneStats{Name: name}}
	p.lanes = append(p.lanes, l)
	return l
}

// Close refuses new tasks, and waits for those running and queued. If ctx ends
// first, it fails the queued ones, cancels the contexts of the running ones, and
// returns the context's error without waiting for them.
func (p *Pool) Close(ctx context.Context) error {
	p.mu.Lock()
	if !p.closed {
		p.closed = true
		if p.running == 0 {
			close(p.drained)
		}
	}
	p.mu.Unlock()
	defer p.abort()
	select {
	case <-p.drained:
		return nil
	case <-ctx.Done():
	}
	if running := p.Stats().Running; running > 0 {
		return fmt.Errorf("workerpool: closed with %d tasks still running: %w", running, ctx.Err())
	}
	return nil
}

// SetStalled says whether the lane's tasks are only waiting for something that is down.
// While they are, they hold no worker, and the lane runs at most Workers of them.
func (l *Lane) SetStalled(stalled bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.stalled = stalled
	l.pool.grant()
}

// mayStart reports whether l can start a task now. The caller holds mu.
func (p *Pool) mayStart(l *Lane) bool {
	if l.stalled {
		return l.stats.Running < p.cfg.Workers
	}
	reserve := max(p.cfg.Workers/(2*len(p.lanes)), 1)
	if l.stats.Running < reserve && p.running < p.cfg.Workers {
		return true
	}
	free, kept := p.cfg.Workers, 0
	for _, other := range p.lanes {
		if !other.stalled {
			free -= other.stats.Running
			kept += max(reserve-other.stats.Running, 0)
		}
	}
	if l.stats.Running < reserve {
		return free > 0
	}
	return free > min(kept, p.cfg.Workers/2)
}

// start gives l a worker. The caller holds mu.
func (p *Pool) start(l *Lane) {
	p.running++
	l.stats.Running++
	l.stats.Started++
}

// release takes back a worker of l, and hands out what is free.
func (p *Pool) release(l *Lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	l.stats.Running--
	p.grant()
	if p.closed && p.running == 0 {
		close(p.drained)
	}
}

// grant starts the waiting tasks that may start. The caller holds mu.
func (p *Pool) grant() {
	for next := p.neediest(); next != nil; next = p.neediest() {
		w := next.queue.Remove(next.queue.Front()).(*waiter)
		next.stats.Waited += time.Since(w.since)
		p.start(next)
		close(w.granted)
	}
}

// neediest is the waiting lane with the fewest workers, and then the oldest task. The caller holds mu.
func (p *Pool) neediest() (best *Lane) {
	for _, l := range p.lanes {
		if l.queue.Len() == 0 || !p.mayStart(l) {
			continue
		}
		if best == nil || cmp.Or(l.stats.Running-best.stats.Running, l.oldest().Compare(best.oldest())) < 0 {
			best = l
		}
	}
	return best
}

func (l *Lane) oldest() time.Time { return l.queue.Front().Value.(*waiter).since }
