package wire

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// An endpoint gets so many connections at most, and writeReserve more that only a write may cause.
	maxHTTP1, maxHTTP2, writeReserve = 512, 16, 4
	// streamsPerDial is what an HTTP/2 connection is expected to carry.
	streamsPerDial = 100
	// untriedStreams is what one is given of writes until it has answered. It has yet to
	// say how many streams it takes, and a write that it refuses is not sent again.
	untriedStreams = 8
	// deadAfter is how long requests may go without a byte in reply before their connections are taken to be dead.
	deadAfter = time.Second
)

var errBusy = errors.New("every connection to it stayed busy")

// pool is the HTTP connections to one endpoint. It stands in for net/http's pool, which
// dials once for each request of a burst, and cannot say whether a connection is fit for a write.
type pool struct {
	dial  func() (*pooled, error)
	conns *conns

	// mu guards the rest, and the fields of each pooled. No method of a ClientConn that runs its state hook is called under it.
	mu          sync.Mutex
	open        []*pooled
	free        []*pooled // those that may take another request; the last is tried first
	waiters     []*waiter // writes first, and then oldest first
	dialing     int
	draining    int       // connections that are retired, and still have requests
	multiplexed bool      // the latest connection spoke HTTP/2, or the first one might
	unanswered  time.Time // when a request was sent that nothing has come for
	standby     standby
}

// pooled is one connection of a pool.
type pooled struct {
	client      *http.ClientConn
	conn        *conn
	multiplexed bool

	requests  int
	idleSince time.Time
	answered  bool
	listed    bool // in pool.free
	retired   bool // it takes no more requests, and is closed after its last
}

// lease is the right to make one request on a connection.
type lease struct {
	*pooled
	start time.Time
	idled time.Duration // how long the connection had been without a request
}

type waiter struct {
	write bool
	done  chan struct{} // closed once lease or err is set
	lease lease
	err   error
}

// take returns a connection with room for a request, which the caller must release.
func (p *pool) take(ctx context.Context, write bool) (lease, error) {
	p.mu.Lock()
	p.standby.usedAt = time.Now()
	if write || len(p.waiters) == 0 {
		if l, ok := p.lease(write); ok {
			p.mu.Unlock()
			return l, nil
		}
	}
	w := &waiter{write: write, done: make(chan struct{})}
	at := len(p.waiters)
	if write {
		at = p.waitingWrites()
	}
	p.waiters = slices.Insert(p.waiters, at, w)
	p.serveWaiters()
	p.mu.Unlock()

	select {
	case <-w.done:
		return w.lease, w.err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	at = slices.Index(p.waiters, w)
	if at < 0 { // it was served meanwhile
		return w.lease, w.err
	}
	p.waiters = slices.Delete(p.waiters, at, at+1)
	if len(p.open) >= p.limit() || p.draining > p.limit() {
		return lease{}, errBusy
	}
	return lease{}, ctx.Err()
}

func (p *pool) waitingWrites() (count int) {
	for count < len(p.waiters) && p.waiters[count].write {
		count++
	}
	return count
}

// lease finds a free connection. The caller holds mu.
func (p *pool) lease(write bool) (lease, bool) {
	if !write && p.onlyReserveIsLeft() {
		return lease{}, false
	}
	for len(p.free) > 0 {
		c, now := p.free[len(p.free)-1], time.Now()
		l := lease{pooled: c, start: now}
		if c.requests == 0 {
			l.idled = now.Sub(c.idleSince)
		}
		// A write on a connection that the server is closing would count as sent, though it never arrived.
		if write && c.requests == 0 && !c.retired && (l.idled >= p.standby.safeIdle(c) || !nothingToRead(c.conn.Conn)) {
			p.retire(c)
		}
		usable := !c.retired && c.hasRoom() && (!write || c.answered || c.requests < untriedStreams)
		if usable {
			c.requests++
			c.conn.idle.Store(false)
		}
		if !usable || !c.multiplexed {
			c.listed, p.free = false, p.free[:len(p.free)-1]
		}
		if usable {
			return l, true
		}
	}
	return lease{}, false
}

// onlyReserveIsLeft reports that the HTTP/1 connections which are not in use are those for writes. The caller holds mu.
func (p *pool) onlyReserveIsLeft() bool {
	if p.multiplexed || len(p.open) <= maxHTTP1 {
		return false
	}
	inUse := 0
	for _, c := range p.open {
		inUse += c.requests
	}
	return inUse >= maxHTTP1
}

// hasRoom counts the requests that have a lease and have yet to start, which net/http does not know of.
func (c *pooled) hasRoom() bool {
	// In the other order, a request that starts between the two reads would be counted in both.
	inFlight := c.client.InFlight()
	available := c.client.Available()
	return available > 0 && c.requests < available+inFlight
}

// release ends a lease. Answered says that a whole reply came.
func (p *pool) release(l lease, answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.requests--
	if l.retired && l.requests == 0 {
		p.draining--
	}
	l.idleSince, l.answered = time.Now(), l.answered || answered
	if !answered {
		p.noteSilence(l)
	}
	if l.retired || !l.multiplexed && l.client.Available() == 0 {
		p.retire(l.pooled)
	} else {
		l.conn.idle.Store(l.requests == 0)
		p.list(l.pooled)
	}
	p.serveWaiters()
}

// noteSilence retires the connections that may have died unnoticed, as all do when a NAT forgets
// them. Their other requests go on, because the endpoint may only be slow. The caller holds mu.
func (p *pool) noteSilence(l lease) {
	if l.conn.heardSince(l.start) {
		return
	}
	if l.conn.heardSince(p.unanswered) || l.start.Before(p.unanswered) {
		p.unanswered = l.start
	}
	if time.Since(p.unanswered) < deadAfter {
		return
	}
	for _, c := range slices.Clone(p.open) {
		if !c.conn.heardSince(p.unanswered) {
			p.retire(c)
		}
	}
	p.unanswered = time.Time{}
}

// list offers a connection to the next request. The caller holds mu.
func (p *pool) list(c *pooled) {
	if !c.listed && !c.retired {
		c.listed, p.free = true, append(p.free, c)
	}
}

// retire closes a connection, or has that done after its last request. The caller holds mu.
func (p *pool) retire(c *pooled) {
	if !c.retired {
		c.retired = true
		p.draining += min(c.requests, 1)
		p.open = slices.DeleteFunc(p.open, func(other *pooled) bool { return other == c })
	}
	if c.requests > 0 {
		return
	}
	if c.client.Err() == nil && nothingToRead(c.conn.Conn) {
		c.conn.idle.Store(false) // the close is our own, so it is no sign of another server
	}
	_ = c.conn.Close() // net/http sees that, and lets go of the rest
}

// changed is net/http's state hook. It runs when a connection has room again, and when it has ended.
func (p *pool) changed(c *pooled) {
	ended := c.client.Err() != nil
	if !ended && !c.multiplexed {
		return // release lists it
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !ended {
		p.list(c)
	} else if !c.retired {
		if c.requests == 0 {
			p.standby.closedAfter(time.Since(c.idleSince))
		}
		p.retire(c)
		p.scheduleUpkeep()
	}
	p.serveWaiters()
}

func (p *pool) limit() int {
	if p.multiplexed {
		return maxHTTP2
	}
	return maxHTTP1
}

// serveWaiters gives out the free connections, and dials as many as the rest of the waiters need. The caller holds mu.
func (p *pool) serveWaiters() {
	for len(p.waiters) > 0 {
		l, ok := p.lease(p.waiters[0].write)
		if !ok {
			break
		}
		p.answerFirst(l, nil)
	}
	wanted := len(p.waiters)
	if p.multiplexed {
		wanted = (wanted + streamsPerDial - 1) / streamsPerDial
	}
	limit := p.limit()
	if writes := p.waitingWrites(); writes > 0 {
		limit = min(max(limit, len(p.open))+writes, limit+writeReserve)
	}
	// Connections that seem dead are replaced while their requests go on, but no more than once over.
	limit -= max(p.draining-p.limit(), 0)
	for p.dialing < wanted && p.dialing+len(p.open) < limit {
		p.startDial()
	}
}

// answerFirst ends the wait of the first waiter. The caller holds mu.
func (p *pool) answerFirst(l lease, err error) {
	w := p.waiters[0]
	p.waiters = p.waiters[1:]
	w.lease, w.err = l, err
	close(w.done)
}

// startDial makes a connection for whoever needs one next, so no single caller's context ends it. The caller holds mu.
func (p *pool) startDial() {
	p.dialing++
	go func() {
		c, err := p.dial()
		p.mu.Lock()
		p.dialing--
		p.standby.recordDial(err)
		if err == nil {
			p.add(c)
		} else {
			p.failWaiters(err)
		}
		p.serveWaiters()
		p.mu.Unlock()
		if err == nil {
			c.client.SetStateHook(func(*http.ClientConn) { p.changed(c) })
		}
	}()
}

// add gives a new connection its first request without the checks of lease, as TLS may still be reading its greetings. The caller holds mu.
func (p *pool) add(c *pooled) {
	c.idleSince = time.Now()
	p.open, p.multiplexed = append(p.open, c), c.multiplexed
	if len(p.waiters) > 0 && (p.waiters[0].write || !p.onlyReserveIsLeft()) {
		c.requests++
		p.answerFirst(lease{pooled: c, start: c.idleSince}, nil)
	}
	if c.multiplexed || c.requests == 0 {
		c.conn.idle.Store(c.requests == 0)
		p.list(c)
	}
	p.scheduleUpkeep()
}

// failWaiters gives a dial's error to the waiters that it was made for, or to all if there is no other hope. The caller holds mu.
func (p *pool) failWaiters(err error) {
	count := 1
	if p.multiplexed {
		count = streamsPerDial
	}
	if len(p.open) == 0 && p.dialing == 0 {
		count = len(p.waiters)
	}
	for range min(count, len(p.waiters)) {
		p.answerFirst(lease{}, err)
	}
}
