package node

import (
	"math/bits"
	"sync"
)

// RangeKind is a kind of read of logs. An endpoint earns trust for each by itself, as each fails for its own reasons.
type RangeKind uint8

// The kinds of range.
const (
	RecentRange RangeKind = iota // the index may be late
	OldRange                     // the node may have pruned it
	LargeRange                   // the reply may be cut short
	rangeKinds
)

const (
	// An endpoint is trusted at so many points. A reply that is confirmed earns fullCredit, or one point if it is empty.
	trustedAt  = 12
	fullCredit = 4
	// caughtAt is where an endpoint starts again once it has been caught.
	caughtAt = -5 * fullCredit
	// repliesPerCall is how many replies of a trusted endpoint go unchecked for each call that a check costs.
	repliesPerCall = 16
	// A count of logs is cleared of being a cap by so many checks, and below minCap none is suspected.
	capChecks = 3
	minCap    = 20
)

// LogTrust is how far an endpoint's lists of logs are believed. It is safe for concurrent use.
type LogTrust struct {
	mu    sync.Mutex
	kinds [rangeKinds]struct {
		points    int
		untilNext int // replies before the next sample
	}
	longest int // the most logs in one reply
	cleared int // checks that have found a reply of that length to be whole
	cap     int // the length at which a reply was found to be cut short, or 0
}

// Due counts a reply, and reports whether it is to be checked.
func (t *LogTrust) Due(kind RangeKind) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := &t.kinds[kind]
	k.untilNext--
	if k.points >= trustedAt && k.untilNext > 0 {
		return false
	}
	k.untilNext = repliesPerCall
	return true
}

// Confirmed records a check that found nothing wrong, and cost so many calls. It is strong if it could have found logs to be missing.
func (t *LogTrust) Confirmed(kind RangeKind, strong bool, calls int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := &t.kinds[kind]
	credit := 1
	if strong {
		credit = fullCredit
	} else if k.points < 0 { // empty lists cannot make up for one that was wrong
		credit = 0
	}
	k.points = min(k.points+credit, trustedAt)
	k.untilNext = repliesPerCall * max(calls, 1)
}

// Caught takes the endpoint's trust away.
func (t *LogTrust) Caught(kind RangeKind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kinds[kind].points = caughtAt
}

// OnProbation reports an endpoint that has been caught, and has not made up for it.
func (t *LogTrust) OnProbation(kind RangeKind) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.kinds[kind].points < 0
}

// MayBeCap notes the length of a reply, and reports whether the endpoint may cut replies
// off there. That is so if none has been longer, and the number is round or has come before.
func (t *LogTrust) MayBeCap(count int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case count < minCap:
		return false
	case count > t.longest:
		t.longest, t.cleared = count, 0
		return count%50 == 0 || bits.OnesCount(uint(count)) == 1
	}
	return count == t.longest && t.cleared < capChecks
}

// CutsAt reports whether the endpoint has been caught cutting replies off at that length.
func (t *LogTrust) CutsAt(count int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return count >= minCap && count == t.cap
}

// CapChecked records whether a reply of that length was cut short.
func (t *LogTrust) CapChecked(count int, cutShort bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cutShort {
		t.cap = count
	} else if count == t.longest {
		t.cleared++
	}
}
