package rotation

import (
	"maps"
	"math/bits"
	"time"
)

// State is an endpoint's health.
//
//	           loses races                     fails
//	Slow <-------------------> Healthy ---------------------> Cooling
//	          a quick trial     ^   ^                          |   ^
//	                            |   |   passes       time is up|   |fails
//	Barred ---------------------+   +----------- Trial <-------+   |
//	         a trial, every 5 min                  +---------------+
//
// Any state becomes Barred on a WrongChain verdict.
type State string

// The states of an endpoint.
const (
	Healthy State = "healthy" // takes calls
	Slow    State = "slow"    // takes calls only when no healthy endpoint can
	Cooling State = "cooling" // takes no calls until its cooldown ends
	Trial   State = "trial"   // one read is deciding whether it takes calls
	Barred  State = "barred"  // serves the wrong thing
)

const (
	persistence   = 3 // failures, or lost races, in a row
	firstCooldown = 600 * time.Millisecond
	maxWaitHint   = time.Minute
	maxSlowSpell  = 30 * time.Second
	// steadyAfter is how long an endpoint must stay healthy before its
	// cooldowns start small again. One that flaps keeps doubling them.
	steadyAfter = 30 * time.Second
	lackMemory  = 5 * time.Minute
	maxLacks    = 256
)

// health is a value: each transition returns a new one, so readers need no lock.
type health struct {
	state   State
	verdict Verdict   // why it is not healthy
	since   time.Time // when it last entered or left service
	until   time.Time // when its next trial is due
	level   int       // cooldowns in a row

	probation bool   // readmitted, and no call has succeeded yet
	strikes   int    // different calls that failed in a row
	byCheck   bool   // the last strike came from a check
	recent    uint16 // the last 16 calls, a set bit for each failure
	silent    bool   // its latest attempt timed out or lost a race
	losses    int    // races lost in a row

	lacks map[string]time.Time // kinds of call to avoid, and until when
}

func (h *health) usable() bool { return h.state == Healthy || h.state == Slow }

// denied reports a failure that waiting will not mend.
func (h *health) denied() bool { return !h.usable() && h.verdict.Class.policy().blame == deny }

func (h *health) throttled() bool { return !h.usable() && h.verdict.Class == RateLimit }

// scouted reports a trial of an endpoint that has not itself failed.
func (h *health) scouted() bool { return h.state == Trial && h.verdict.Class == "" }

// spotless reports that a success would change nothing.
func (h *health) spotless() bool {
	return h.state == Healthy && !h.probation && h.strikes == 0 && h.recent == 0 && h.losses == 0
}

func (h *health) due(now time.Time) bool {
	return h.state != Healthy && h.state != Trial && !now.Before(h.until)
}

func (h health) succeeded() health {
	h.probation, h.silent, h.strikes, h.losses = false, false, 0, 0
	h.recent <<= 1
	return h
}

func (h health) struck(now time.Time, v Verdict, byCheck bool) health {
	h.strikes++
	h.byCheck, h.silent = byCheck, v.Class == Timeout
	if !byCheck {
		h.recent = h.recent<<1 | 1
	}
	if h.probation || h.strikes >= persistence || bits.OnesCount16(h.recent) > 8 {
		return h.benched(now, v)
	}
	return h
}

func (h health) benched(now time.Time, v Verdict) health {
	// A throttle that let a call through has started a new window.
	if h.usable() && !h.probation && (v.Class == RateLimit || now.Sub(h.since) > steadyAfter) {
		h.level = 0
	}
	if h.usable() || h.scouted() {
		h.since, h.until = now, now
	}
	p := v.Class.policy()
	switch {
	case p.blame == deny:
		h.until = now.Add(p.cap)
	case !now.Before(h.until): // an early probe, in an outage, does not lengthen the cooldown
		h.until = now.Add(jitter(doubled(firstCooldown, h.level, p.cap)))
		h.level++
	}
	if asked := now.Add(min(v.Wait, maxWaitHint)); asked.After(h.until) {
		h.until = asked
	}
	h.verdict = v
	h.state = Cooling
	if v.Class == WrongChain {
		h.state = Barred
	}
	return h
}

func (h health) lostRace(now time.Time) health {
	h.losses++
	h.silent = true
	if h.state == Healthy && h.losses >= persistence {
		return h.slowed(now)
	}
	return h
}

func (h health) slowed(now time.Time) health {
	if h.state == Healthy && now.Sub(h.since) > steadyAfter {
		h.level = 0
	}
	if h.state != Slow {
		h.since = now
	}
	h.state, h.verdict = Slow, Verdict{Class: Timeout, Err: errSlow}
	h.until = now.Add(jitter(doubled(firstCooldown, h.level, maxSlowSpell)))
	h.level++
	return h
}

// onTrial keeps a second trial from starting. Slow and Barred endpoints keep
// their state meanwhile, as it still says how to treat them.
func (h health) onTrial(now time.Time) health {
	switch h.state {
	case Slow:
		return h.slowed(now)
	case Barred:
		return h.benched(now, h.verdict)
	default:
		h.state = Trial
		return h
	}
}

// undecided ends a trial that showed nothing.
func (h health) undecided(now time.Time) health {
	switch {
	case h.scouted():
		h.state = Healthy
	case h.state == Trial:
		h.state = Cooling
		if again := now.Add(firstBackoff); again.After(h.until) {
			h.until = again
		}
	}
	return h
}

func (h health) readmitted(now time.Time) health {
	if h.scouted() {
		return h.undecided(now)
	}
	return health{state: Healthy, since: now, level: h.level, probation: !h.usable(), lacks: h.lacks}
}

func (h health) lacking(now time.Time, kind string) health {
	lacks := map[string]time.Time{}
	if len(h.lacks) < maxLacks {
		maps.Copy(lacks, h.lacks)
	}
	lacks[kind] = now.Add(lackMemory)
	h.lacks = lacks
	return h
}
