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
	maxStrikes    = 3 // failures, or lost races, in a row
	firstCooldown = 600 * time.Millisecond
	maxWaitHint   = time.Minute
	maxSlowTime   = 30 * time.Second
	// steadyAfter is how long an endpoint must stay healthy before its
	// cooldowns start small again. One that flaps keeps doubling them.
	steadyAfter     = 30 * time.Second
	avoidFor        = 5 * time.Minute
	maxAvoidedKinds = 256
)

// health is the record of one endpoint. It is never changed: each transition returns a new one, so readers need no lock.
type health struct {
	state     State
	verdict   Verdict   // why it is not healthy
	since     time.Time // when it last entered or left service
	until     time.Time // when its next trial is due
	cooldowns int       // in a row; each is twice as long as the last

	probation    bool   // readmitted, and no call has succeeded yet
	strikes      int    // different calls that failed in a row
	byCheck      bool   // the last strike came from a check
	recent       uint16 // the last 16 calls, a set bit for each failure
	unresponsive bool   // its latest attempt timed out or lost a race
	lostRaces    int    // races lost in a row

	avoided map[string]time.Time // kinds of call to avoid, and until when
}

// usable reports an endpoint that is in service.
func (h *health) usable() bool { return h.state == Healthy || h.state == Slow }

// denied reports an endpoint that is out of service for a reason that waiting will not mend, such as a refused key.
func (h *health) denied() bool { return !h.usable() && h.verdict.Class.policy().effect == deny }

func (h *health) throttled() bool { return !h.usable() && h.verdict.Class == RateLimit }

// precautionary reports the trial of an endpoint that has not itself failed. See probeHealthy.
func (h *health) precautionary() bool { return h.state == Trial && h.verdict.Class == "" }

// faultless reports that a success would change nothing.
func (h *health) faultless() bool {
	return h.state == Healthy && !h.probation && h.strikes == 0 && h.recent == 0 && h.lostRaces == 0
}

func (h *health) trialDue(now time.Time) bool {
	return h.state != Healthy && h.state != Trial && !now.Before(h.until)
}

func (h health) withSuccess() health {
	h.probation, h.unresponsive, h.strikes, h.lostRaces = false, false, 0, 0
	h.recent <<= 1
	return h
}

func (h health) withStrike(now time.Time, v Verdict, byCheck bool) health {
	h.strikes++
	h.byCheck, h.unresponsive = byCheck, v.Class == Timeout
	if !byCheck {
		h.recent = h.recent<<1 | 1
	}
	if h.probation || h.strikes >= maxStrikes || bits.OnesCount16(h.recent) > 8 {
		return h.coolingDown(now, v)
	}
	return h
}

func (h health) coolingDown(now time.Time, v Verdict) health {
	// Cooldowns start small again after a steady time, or when a throttle has let a call through, as its window has then reset.
	if h.usable() && !h.probation && (v.Class == RateLimit || now.Sub(h.since) > steadyAfter) {
		h.cooldowns = 0
	}
	if h.usable() || h.precautionary() {
		h.since, h.until = now, now
	}
	p := v.Class.policy()
	switch {
	case p.effect == deny:
		h.until = now.Add(p.maxCooldown)
	case !now.Before(h.until): // an early probe, in an outage, does not lengthen the cooldown
		h.until = now.Add(jitter(doubled(firstCooldown, h.cooldowns, p.maxCooldown)))
		h.cooldowns++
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

func (h health) withLostRace(now time.Time) health {
	h.lostRaces++
	h.unresponsive = true
	if h.state == Healthy && h.lostRaces >= maxStrikes {
		return h.slowed(now)
	}
	return h
}

func (h health) slowed(now time.Time) health {
	if h.state == Healthy && now.Sub(h.since) > steadyAfter {
		h.cooldowns = 0
	}
	if h.state != Slow {
		h.since = now
	}
	h.state, h.verdict = Slow, Verdict{Class: Timeout, Err: errSlow}
	h.until = now.Add(jitter(doubled(firstCooldown, h.cooldowns, maxSlowTime)))
	h.cooldowns++
	return h
}

// onTrial keeps a second trial from starting. Slow and Barred endpoints keep
// their state meanwhile, as it still says how to treat them.
func (h health) onTrial(now time.Time) health {
	switch h.state {
	case Slow:
		return h.slowed(now)
	case Barred:
		return h.coolingDown(now, h.verdict)
	default:
		h.state = Trial
		return h
	}
}

// trialInconclusive ends a trial that neither passed nor failed.
func (h health) trialInconclusive(now time.Time) health {
	switch {
	case h.precautionary():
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
	if h.precautionary() {
		return h.trialInconclusive(now)
	}
	return health{state: Healthy, since: now, cooldowns: h.cooldowns, probation: !h.usable(), avoided: h.avoided}
}

func (h health) avoiding(now time.Time, kind string) health {
	avoided := map[string]time.Time{}
	if len(h.avoided) < maxAvoidedKinds {
		maps.Copy(avoided, h.avoided)
	}
	avoided[kind] = now.Add(avoidFor)
	h.avoided = avoided
	return h
}
