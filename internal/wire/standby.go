package wire

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file keeps one connection of a pool fit for a write, so that a rare send does not wait for a handshake.

const (
	// idleTimeout is how long a connection is kept without use, unless it is the last.
	idleTimeout = 90 * time.Second
	// standbyFor is how long after its last request a pool keeps a connection ready.
	standbyFor = 15 * time.Minute
	// maxUnpingedIdle is how long an HTTP/1 connection is fit for a write. No ping shows that it is still alive.
	maxUnpingedIdle = 30 * time.Second
	// minSafeIdle is below the shortest keep-alive timeouts in common use, which are 2 s and up.
	minSafeIdle = time.Second
	// minUpkeepGap bounds the handshakes that are made only to be ready.
	minUpkeepGap = 2 * time.Second
	// maxRedialPause bounds the pause between them while they fail.
	maxRedialPause = time.Minute
	// pingAfter is the silence after which an HTTP/2 connection or a WebSocket is pinged.
	pingAfter = 5 * time.Second
	// A server's keep-alive timeout is learnt anew after so long, as a restart looks like a short one.
	relearnAfter = time.Hour
)

// standby is what a pool knows of how long its connections last. It is guarded by pool.mu.
type standby struct {
	always    bool // ignore standbyFor
	usedAt    time.Time
	keepAlive time.Duration // the idle time after which the server closes a connection; 0 if unknown
	learntAt  time.Time
	// A close after suspected, at suspectedAt, may have been a restart. It takes a later one like it to show a timeout.
	suspected   time.Duration
	suspectedAt time.Time
	// After a dial has failed, the next that is made only to be ready waits for redialPause, until redialAt.
	redialPause time.Duration
	redialAt    time.Time
	timer       *time.Timer
}

func (s *standby) recordDial(err error) {
	s.redialPause = min(max(2*s.redialPause, minUpkeepGap), maxRedialPause)
	if err == nil {
		s.redialPause = 0
	}
	s.redialAt = time.Now().Add(s.redialPause)
}

// safeIdle is how long a connection may have been idle and still carry a write.
func (s *standby) safeIdle(c *pooled) time.Duration {
	limit := maxUnpingedIdle
	if c.multiplexed {
		limit = standbyFor
	}
	if s.keepAlive > 0 && time.Since(s.learntAt) < relearnAfter {
		return min(limit, max(s.keepAlive*9/10-time.Second/2, minSafeIdle))
	}
	return limit
}

// closedAfter records that the server has closed a connection which was idle for so long.
func (s *standby) closedAfter(idle time.Duration) {
	if idle <= minSafeIdle {
		return
	}
	alike := (idle - s.suspected).Abs() < idle/2
	switch {
	case !alike:
		s.suspected, s.suspectedAt = idle, time.Now()
	case time.Since(s.suspectedAt) > idle/2: // so not in the same restart
		s.keepAlive, s.learntAt = min(idle, s.suspected), time.Now()
	}
}

// learnKeepAlive reads a header such as "Keep-Alive: timeout=5, max=100".
func (p *pool) learnKeepAlive(header http.Header) {
	_, rest, found := strings.Cut(header.Get("Keep-Alive"), "timeout=")
	if !found {
		return
	}
	digits, _, _ := strings.Cut(rest, ",")
	if seconds, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 16); err == nil && seconds > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.standby.keepAlive, p.standby.learntAt = time.Duration(seconds)*time.Second, time.Now()
	}
}

func (p *pool) closedAfter(idle time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.standby.closedAfter(idle)
}

// scheduleUpkeep makes sure that upkeep runs soon. The caller holds mu.
func (p *pool) scheduleUpkeep() {
	if p.standby.timer == nil && p.conns.ctx.Err() == nil {
		p.standby.timer = time.AfterFunc(minUpkeepGap, p.upkeep)
	}
}

// upkeep closes the connections that are not needed, and dials a new one before the last grows too old for a write.
func (p *pool) upkeep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.standby.timer = nil
	wanted := p.conns.ctx.Err() == nil && (p.standby.always || time.Since(p.standby.usedAt) < standbyFor)
	lasts := func(c *pooled) bool {
		return c.requests > 0 || time.Since(c.idleSince)+minUpkeepGap < p.standby.safeIdle(c)
	}
	ready := slices.IndexFunc(p.open, lasts)
	for i, c := range slices.Clone(p.open) {
		idle := time.Since(c.idleSince)
		// One that the server is about to close is closed from here, so that no read meets that close.
		expired := idle >= idleTimeout && (i != ready || !wanted) || p.standby.keepAlive > 0 && idle >= p.standby.safeIdle(c)
		if c.requests == 0 && expired {
			p.retire(c)
		}
	}
	if wanted && ready < 0 && p.dialing == 0 && !time.Now().Before(p.standby.redialAt) {
		p.startDial()
	}
	if len(p.open) > 0 || wanted {
		p.scheduleUpkeep()
	}
}

func (p *pool) stopUpkeep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.standby.timer != nil {
		p.standby.timer.Stop()
	}
}
