package heads

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// A round asks the best endpoint, the next, and one of the rest in turn.
	roundSize = 3
	// callsPerRound holds a busy client's rounds to under 4% of its calls.
	callsPerRound = 80
	// firstRounds is how many rounds a quiet client makes, whether or not it needs them for freshness.
	firstRounds = 3
	// roundLimit is the longest that a round waits for a second report.
	roundLimit = time.Second
	// staleBlocks is the lag that counts at once. One block is ordinary, unless it lasts.
	staleBlocks = 2
)

// Round compares the heads of a few endpoints at one moment.
type Round struct {
	done   chan struct{}
	faulty []*Source

	// These are set if it only checks the age of one endpoint's newest block.
	only  *Source
	fresh bool
	full  func() *Round // starts the comparison that settles any doubt
}

// Passes waits for the round, and reports that it found no fault with s.
// A nil Round clears every endpoint.
func (r *Round) Passes(ctx context.Context, s *Source) bool {
	if r == nil {
		return true
	}
	if r.only != nil && r.only != s {
		return r.full().Passes(ctx, s)
	}
	select {
	case <-r.done:
	case <-ctx.Done():
		return false
	}
	if r.only != nil {
		return r.fresh || r.full().Passes(ctx, s)
	}
	return !slices.Contains(r.faulty, s) || !s.Suspect()
}

// Baseline is what the answers to one call are held against.
type Baseline struct {
	// Floor is the highest block that the caller may have seen when the call began.
	Floor uint64
	// Round, if set, is a comparison of heads that the answers must wait for.
	Round *Round
	// Taken is false only in the zero Baseline.
	Taken bool
}

// Begin counts a call, and returns its Baseline. Only a call that reads the head of the chain waits for a round.
func (t *Tracker) Begin(followsHead bool) Baseline {
	b := Baseline{Floor: t.Floor(), Taken: true}
	if round := t.tick(); followsHead {
		b.Round = round
	}
	return b
}

// tick counts a call, and starts a round when one is due. After a quiet spell
// any endpoint may have fallen behind, so it then returns the round, for answers to wait for.
func (t *Tracker) tick() *Round {
	calls := t.calls.Add(1)
	now, pace := time.Since(t.epoch), t.Pace()
	sinceRound := now - time.Duration(t.roundAt.Load())
	sinceFresh := min(sinceRound, now-time.Duration(t.freshAt.Load()))
	quietAfter := min(max(2*pace, time.Second), 15*time.Second)
	quiet := sinceFresh >= quietAfter && (calls < callsPerRound || sinceFresh >= 2*quietAfter)
	awaited := t.awaited.Load()
	if quiet && awaited == nil {
		if t.clockWorks.Load() || t.tryClock.Swap(false) {
			awaited = t.beginAgeCheck()
		}
		if awaited == nil {
			return t.begin(true)
		}
	}
	// The first few rounds also measure which endpoint is nearest.
	learning := quiet && t.rounds.Load() < firstRounds
	if learning || calls >= callsPerRound && sinceRound >= min(max(pace/2, 50*time.Millisecond), quietAfter) {
		t.begin(false)
	}
	return cmp.Or(awaited, t.awaited.Load())
}

// Recheck starts a round on the news that an endpoint is behind, unless one has just run.
func (t *Tracker) Recheck() {
	if time.Since(t.epoch)-time.Duration(t.roundAt.Load()) >= min(max(t.Pace(), 250*time.Millisecond), 2*time.Second) {
		t.begin(false)
	}
}

// Compare starts a round, or returns the one under way.
func (t *Tracker) Compare() *Round { return t.begin(false) }

func (t *Tracker) begin(await bool) *Round {
	peers := t.peers()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.round != nil {
		if await {
			t.awaited.Store(t.round)
		}
		return t.round
	}
	// Deferred, so that a concurrent call which finds that no round is due also finds t.awaited set.
	defer func() {
		t.calls.Store(0)
		t.roundAt.Store(int64(time.Since(t.epoch)))
	}()
	if len(peers) < 2 {
		return nil
	}
	if len(peers) > roundSize {
		t.turn++
		peers[roundSize-1] = peers[roundSize-1+t.turn%(len(peers)-roundSize+1)]
		peers = peers[:roundSize]
	}
	// An endpoint whose last check is still unanswered would only hold the round up.
	peers = slices.DeleteFunc(peers, func(s *Source) bool { return s.check != nil })
	checks := make(chan *Check, len(peers))
	for _, s := range peers {
		t.check(s, checks)
	}
	r := &Round{done: make(chan struct{})}
	if !t.group.Go(func() { t.finish(r, t.collect(checks, len(peers))) }) {
		return nil
	}
	t.round = r
	if await {
		t.awaited.Store(r)
	}
	return r
}

// collect returns the reports, highest first. Once two have come, it waits for the
// third only as long again as those took.
func (t *Tracker) collect(checks <-chan *Check, n int) (reports []report) {
	start := time.Now()
	limit := time.NewTimer(roundLimit)
	defer limit.Stop()
	for late := false; n > 0 && !late; n-- {
		select {
		case c := <-checks:
			if c.err != nil {
				continue
			}
			reports = append(reports, c.report)
			if len(reports) == 2 {
				limit.Reset(min(time.Since(start)+25*time.Millisecond, roundLimit-time.Since(start)))
			}
		case <-limit.C:
			late = true
		case <-t.group.Context().Done():
			late = true
		}
	}
	slices.SortFunc(reports, func(a, b report) int { return cmp.Compare(b.number, a.number) })
	return reports
}

func (t *Tracker) finish(r *Round, reports []report) {
	reports = t.withoutFalseHead(r, reports)
	// A huge lead is true if the runner-up's block is old by the clock, and the leader's is not.
	leadConfirmed := false
	if len(reports) > 1 && t.hugeLead(reports[1].number, reports[0].number) {
		ctx, cancel := context.WithTimeout(t.group.Context(), roundLimit)
		leadConfirmed = t.isOld(ctx, reports[1].source) && !t.isOld(ctx, reports[0].source)
		cancel()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(reports) > 1 {
		t.classify(r, reports, leadConfirmed)
	} else if len(reports) == 1 && t.Tip() == 0 {
		t.advance(reports[0].number, time.Now())
	}
	t.round = nil
	t.awaited.CompareAndSwap(r, nil)
	t.rounds.Add(1)
	t.retryClock()
	close(r.done)
}

// withoutFalseHead drops the leader of a first round if it cannot show its block. Later, [Tracker.Believes] has asked for that.
func (t *Tracker) withoutFalseHead(r *Round, reports []report) []report {
	if t.Tip() != 0 || len(reports) < 2 || reports[0].number <= reports[1].number+headSlack {
		return reports
	}
	ctx, cancel := context.WithTimeout(t.group.Context(), roundLimit)
	defer cancel()
	leader := reports[0].source
	if leader.shows(ctx, reports[0].number) {
		return reports
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	leader.head.Store(reports[1].number)
	leader.implausible.Store(true)
	r.faulty = append(r.faulty, leader)
	return reports[1:]
}

// classify marks each endpoint that reported as fresh, stale or implausible. The caller holds mu.
func (t *Tracker) classify(r *Round, reports []report, leadConfirmed bool) {
	now := time.Now()
	best, falseLead := t.reference(reports, leadConfirmed, now)
	t.advance(best.number, now)
	if falseLead {
		t.lower(best.number)
	}
	for i, rep := range reports {
		s := rep.source
		if i > 0 && near(reports[i-1], rep) || i+1 < len(reports) && near(rep, reports[i+1]) {
			s.confirmed = rep
		}
		if i > 0 {
			s.leadSince = time.Time{}
		}
		lag := best.number - min(rep.number, best.number)
		if pace := t.Pace(); pace > 0 && best.at.After(rep.at) {
			lag -= min(lag, uint64(best.at.Sub(rep.at)/pace)) // blocks made between the two answers
		}
		if lag == 0 {
			s.lagSince = time.Time{}
		} else if s.lagSince.IsZero() || s.movedAt.After(s.lagSince) {
			s.lagSince = now
		}
		lasting := lag > 0 && now.Sub(s.lagSince) >= min(max(t.Pace(), time.Second), 4*time.Second)
		s.stale.Store(lag >= staleBlocks || lasting || s.stale.Load() && rep.number < t.floor.Load())
		s.implausible.Store(i == 0 && falseLead)
		if s.Suspect() {
			r.faulty = append(r.faulty, s)
		}
	}
}

// hugeLead reports a lead so long that, were it true, the runner-up's block would be old by the clock.
func (t *Tracker) hugeLead(second, top uint64) bool {
	return impossible(second, top, 0) || top-second > 16 && float64(top-second)*float64(t.Pace()) > float64(2*oldAfter)
}

// near reports two heads that are close enough to confirm each other.
func near(high, low report) bool { return high.number-low.number < staleBlocks }

// reference picks the report that the others are measured against. One endpoint
// alone in the lead is not believed over two that agree and keep moving, and its
// lead is false if it got there faster than any chain could. The caller holds mu.
func (t *Tracker) reference(reports []report, leadConfirmed bool, now time.Time) (best report, falseLead bool) {
	top, second := reports[0], reports[1]
	leader := top.source
	if near(top, second) || leadConfirmed {
		leader.leadSince = time.Time{}
		return top, false
	}
	if leader.leadSince.IsZero() {
		leader.leadSince = now
	}
	outnumbered := len(reports) > 2 && near(second, reports[2])
	if base := leader.confirmed; base.source != nil {
		falseLead = impossible(max(base.number, second.number), top.number, now.Sub(base.at))
	} else {
		falseLead = outnumbered && impossible(second.number, top.number, now.Sub(leader.leadSince))
	}
	moved := second.source.movedAt
	if pace, base := t.Pace(), leader.confirmed; outnumbered && pace > 0 && base.source != nil {
		const slack, speedUp = 16, 8
		falseLead = falseLead || top.number-second.number > slack+speedUp*uint64(now.Sub(base.at)/pace)
	}
	moving := moved.After(leader.leadSince) && now.Sub(moved) < max(3*t.Pace(), time.Second)
	if falseLead || outnumbered && moving {
		return second, falseLead || t.hugeLead(second.number, top.number)
	}
	return top, false
}
